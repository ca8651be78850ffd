//! Cuts a file into batches of whole records.
//!
//! Where a batch ends depends only on the bytes from its start, the file's head and the settings. So a cutter
//! that resumes at a mark makes the batches that the first one would have made.

use std::io::{self, Read};

use bytes::Bytes;
use quayside_protocol::internal::{Batch, Mark};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::batch::{Format, Layout};
use crate::column::Column;
use crate::csv::{self, is_blank, is_line_end};
use crate::settings::Settings;

pub const RECORD_BYTES_MAX: usize = 16 << 20;
const BATCH_RECORDS_MAX: u64 = 16_384;
/// The layout is inferred from this much.
const HEAD_BYTES: usize = 1 << 20;
/// Read beyond a batch's size, for the record that crosses it.
const OVERHANG_BYTES: usize = 16 << 10;
/// Raise this with any change to where batches end, so that a half-done load is not resumed across it.
const CUTS_VERSION: u32 = 1;
const OTHER_FORMATS: [&str; 11] =
    ["json", "jsonl", "ndjson", "xml", "xls", "xlsx", "parquet", "pdf", "gz", "zst", "zip"];

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the bytes before the mark are not those that were read")]
    Replaced,
    /// The text does not name the file.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, PartialEq)]
pub struct Piece {
    /// `None` only at the end of a file, when no record is left.
    pub batch: Option<Batch>,
    pub to: Mark,
    pub last: bool,
}

pub struct Cutter<R> {
    window: Window<R>,
    name: String,
    layout: Layout,
    notes: Vec<String>,
    batch_bytes: usize,
    line: u64,
    ordinal: u64,
}

/// The whole records at the front of the window.
#[derive(Default)]
struct Stretch {
    bytes: usize,
    records: u64,
    lines: u64,
}

impl<R: Read> Cutter<R> {
    /// `reader` is at the start of the file, also when resuming `from` a mark.
    pub fn open(reader: R, name: &str, settings: &Settings, from: Option<&Mark>) -> Result<Self, ReadError> {
        let mut window = Window::new(reader);
        window.fill(HEAD_BYTES + 1)?;
        let head = check_format(name, settings).and_then(|()| {
            csv::read_head(&window.bytes[..window.bytes.len().min(HEAD_BYTES)], window.ended, settings)
        });
        // Another file under the same name is reported as that, whatever is wrong with it.
        let last_bytes = from.map(|mark| window.skip_to(mark)).transpose()?;
        let head = head.map_err(ReadError::Invalid)?;

        let mut cutter = Cutter {
            window,
            name: name.to_owned(),
            layout: head.layout,
            notes: head.notes,
            batch_bytes: settings.batch_bytes(),
            line: from.map_or(1, |mark| mark.line),
            ordinal: from.map_or(0, |mark| mark.ordinal),
        };
        let header_bytes_left = (head.data_start.offset as u64).saturating_sub(cutter.window.offset) as usize;
        if header_bytes_left > 0 {
            cutter.window.consume(header_bytes_left);
            cutter.line = head.data_start.line;
        } else if let Some(last_bytes) = last_bytes.filter(|_| cutter.window.offset > 0) {
            cutter.rejoin(last_bytes, head.data_start.offset as u64)?;
        }
        Ok(cutter)
    }

    /// Deals with a mark that was made at the end of a file which has since grown.
    fn rejoin(&mut self, last_bytes: [u8; 2], data_offset: u64) -> io::Result<()> {
        let Format::Csv(shape) = &self.layout.format;
        let unit_bytes = shape.charset.unit_bytes();
        self.window.fill(unit_bytes)?;
        let before = shape.charset.units(&last_bytes[2 - unit_bytes..])[0];
        let after = self.window.bytes.get(..unit_bytes).map(|unit| shape.charset.units(unit)[0]);
        if before == b'\r' && after == Some(b'\n') {
            self.window.consume(unit_bytes);
        }
        self.layout.starts_mid_line = !is_line_end(before) && self.window.offset > data_offset;
        Ok(())
    }

    /// Empty only for a file with no header and no records.
    pub fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    /// What was guessed about the file or left as text, each with the setting that decides.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Cutters of one file that agree in this make the same batches.
    pub fn signature(&self) -> String {
        format!("{CUTS_VERSION}-{}-{:032x}", self.batch_bytes, xxh3_128(&self.layout.encode()))
    }

    /// A batch with the file's columns and no records.
    pub fn header(&self) -> Batch {
        Batch { source: self.name.clone(), layout: self.layout.encode(), ..Batch::default() }
    }

    pub fn cut(&mut self, run: u64, compress: bool) -> Result<Piece, ReadError> {
        loop {
            let stretch = self.next_stretch()?;
            let data = &self.window.bytes[..stretch.bytes];
            let batch = (stretch.records > 0).then(|| Batch {
                run,
                source: self.name.clone(),
                ordinal: self.ordinal,
                first_line: self.line,
                records: stretch.records,
                layout: self.layout.encode(),
                data: if compress { lz4_flex::block::compress_prepend_size(data) } else { data.to_vec() }
                    .into(),
                compressed: compress,
            });
            self.window.consume(stretch.bytes);
            self.layout.starts_mid_line = false;
            self.line += stretch.lines;
            self.ordinal += u64::from(batch.is_some());
            self.window.fill(1)?;
            let last = self.window.bytes.is_empty();
            if batch.is_some() || last {
                let (offset, fingerprint) = (self.window.offset, self.window.fingerprint());
                return Ok(Piece {
                    batch,
                    to: Mark { offset, fingerprint, line: self.line, ordinal: self.ordinal },
                    last,
                });
            }
        }
    }

    fn next_stretch(&mut self) -> Result<Stretch, ReadError> {
        let mut stretch = Stretch::default();
        let mut wanted = self.batch_bytes + OVERHANG_BYTES;
        loop {
            self.window.fill(wanted)?;
            if self.extend(&mut stretch, wanted) {
                return Ok(stretch);
            }
            let open_bytes = wanted - stretch.bytes;
            if open_bytes < RECORD_BYTES_MAX {
                wanted = stretch.bytes + (open_bytes * 4).min(RECORD_BYTES_MAX);
            } else if stretch.bytes > 0 {
                return Ok(stretch);
            } else {
                return Err(ReadError::Invalid(format!(
                    "line {}: the record is longer than {} MiB; look for an unclosed quote there, \
                     or set quote=none",
                    self.line,
                    RECORD_BYTES_MAX >> 20
                )));
            }
        }
    }

    /// Adds the records within the window's first `visible` bytes. Returns whether the batch is done.
    fn extend(&self, stretch: &mut Stretch, visible: usize) -> bool {
        let Format::Csv(shape) = &self.layout.format;
        let complete = self.window.ended && self.window.bytes.len() <= visible;
        let end =
            if complete { self.window.bytes.len() } else { visible - visible % shape.charset.unit_bytes() };
        let (start, bytes) = (stretch.bytes, &self.window.bytes[stretch.bytes..end]);
        let units = shape.charset.units(bytes);
        let mut position = 0;
        while stretch.bytes < self.batch_bytes && stretch.records < BATCH_RECORDS_MAX {
            if position == units.len() {
                return complete;
            }
            let Some(extent) = shape.dialect.scan(&units, position, complete, &mut ()) else { return false };
            stretch.records += u64::from(!is_blank(&units[position..extent.end]));
            stretch.lines += extent.lines;
            stretch.bytes = start + shape.charset.byte_range(position..extent.next, bytes).end;
            position = extent.next;
        }
        true
    }
}

fn check_format(name: &str, settings: &Settings) -> Result<(), String> {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
    match extension.filter(|extension| !settings.format_given && OTHER_FORMATS.contains(&extension.as_str()))
    {
        Some(extension) => {
            Err(format!(".{extension} files are not supported; if this is CSV, set the format to csv"))
        }
        None => Ok(()),
    }
}

/// The bytes that were read and not yet cut, and a hash of all before them.
struct Window<R> {
    reader: R,
    bytes: Vec<u8>,
    /// Of `bytes` in the file.
    offset: u64,
    hasher: Xxh3,
    ended: bool,
}

impl<R: Read> Window<R> {
    fn new(reader: R) -> Window<R> {
        Window { reader, bytes: Vec::new(), offset: 0, hasher: Xxh3::new(), ended: false }
    }

    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        if !self.ended && self.bytes.len() < wanted {
            let missing = wanted - self.bytes.len();
            self.bytes.reserve(missing);
            self.ended = self.reader.by_ref().take(missing as u64).read_to_end(&mut self.bytes)? < missing;
        }
        Ok(())
    }

    fn consume(&mut self, count: usize) {
        self.hasher.update(&self.bytes[..count]);
        self.bytes.drain(..count);
        self.offset += count as u64;
    }

    fn fingerprint(&self) -> Bytes {
        Bytes::copy_from_slice(&self.hasher.digest128().to_be_bytes())
    }

    /// Returns the last two bytes before the mark.
    fn skip_to(&mut self, mark: &Mark) -> Result<[u8; 2], ReadError> {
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
