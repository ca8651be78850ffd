//! The bytes of a file that were read and not yet cut, and a hash of all before them.

use std::io::{self, Cursor, Read};

use bytes::Bytes;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use quayside_protocol::internal::Mark;
use xxhash_rust::xxh3::Xxh3;

use crate::cutter::ReadError;
use crate::frames::Input;

/// The layout is inferred from this much.
const HEAD_BYTES: usize = 1 << 20;

pub(crate) type Source = Box<dyn Read + Send>;

pub(crate) struct Window {
    source: Source,
    pub bytes: Vec<u8>,
    /// Of `bytes` in the file.
    pub offset: u64,
    hasher: Xxh3,
    ended: bool,
}

impl Window {
    /// Reads the head.
    pub fn new(source: Source) -> io::Result<Window> {
        let mut window = Window { source, bytes: Vec::new(), offset: 0, hasher: Xxh3::new(), ended: false };
        window.fill(HEAD_BYTES + 1)?;
        Ok(window)
    }

    /// The same file from its start, as UTF-8.
    pub fn transcoded(self, from: &'static Encoding) -> io::Result<Window> {
        let whole = Cursor::new(self.bytes).chain(self.source);
        Window::new(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(from)).build(whole)))
    }

    pub fn head(&self) -> Input<'_> {
        self.first(HEAD_BYTES)
    }

    /// At most so many bytes, however many more happen to have been read.
    pub fn first(&self, count: usize) -> Input<'_> {
        Input {
            bytes: &self.bytes[..count.min(self.bytes.len())],
            complete: self.ended && self.bytes.len() < count,
        }
    }

    pub fn fill(&mut self, wanted: usize) -> io::Result<()> {
        if !self.ended && self.bytes.len() < wanted {
            let missing = wanted - self.bytes.len();
            self.bytes.reserve(missing);
            self.ended = self.source.by_ref().take(missing as u64).read_to_end(&mut self.bytes)? < missing;
        }
        Ok(())
    }

    pub fn consume(&mut self, count: usize) {
        self.hasher.update(&self.bytes[..count]);
        self.bytes.drain(..count);
        self.offset += count as u64;
    }

    pub fn fingerprint(&self) -> Bytes {
        Bytes::copy_from_slice(&self.hasher.digest128().to_be_bytes())
    }

    /// Returns the last two bytes before the mark.
    pub fn skip_to(&mut self, mark: &Mark) -> Result<[u8; 2], ReadError> {
        let mut last = [0; 2];
        while self.offset < mark.offset {
            self.fill(HEAD_BYTES)?;
            let count = (mark.offset - self.offset).min(self.bytes.len() as u64) as usize;
            last = match self.bytes[..count] {
                [] => return Err(ReadError::Replaced),
                [only] => [last[1], only],
                [.., second_last, very_last] => [second_last, very_last],
            };
            self.consume(count);
        }
        if self.fingerprint() == mark.fingerprint { Ok(last) } else { Err(ReadError::Replaced) }
    }
}
