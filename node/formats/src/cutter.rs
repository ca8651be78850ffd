//! Cuts a file into batches of whole records.
//!
//! Where a batch ends depends only on the bytes from its start, the file's head and the settings. So a cutter
//! that resumes at a mark makes the batches that the first one would have made.

use std::io::{self, Read, Seek};

use bytes::Bytes;
use quayside_protocol::internal::{Batch, Mark};
use xxhash_rust::xxh3::xxh3_128;

use crate::batch::Layout;
use crate::csv::{self, is_blank, is_line_end};
use crate::encoding::Charset;
use crate::format::{self, Opened};
use crate::frames::{Fault, Framer, Input, Nesting};
use crate::settings::Settings;
use crate::unpack::unpack;
use crate::window::Window;

pub const RECORD_BYTES_MAX: usize = 16 << 20;
pub(crate) const BATCH_RECORDS_MAX: u64 = 16_384;
/// Read beyond a batch's size, for the record that crosses it.
const OVERHANG_BYTES: usize = 16 << 10;
/// Raise this with any change to where batches end, so that a half-done load is not resumed across it.
const CUTS_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the bytes before the mark are not those that were read")]
    Replaced,
    /// The text does not name the file.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> ReadError {
        // Only the system's errors may pass. The others come from unpacking what was read.
        if error.raw_os_error().is_some() {
            ReadError::Io(error)
        } else {
            ReadError::Invalid(error.to_string())
        }
    }
}

impl From<String> for ReadError {
    fn from(reason: String) -> ReadError {
        ReadError::Invalid(reason)
    }
}

#[derive(Debug, PartialEq)]
pub struct Piece {
    /// `None` only at the end of a file, when no record is left.
    pub batch: Option<Batch>,
    pub to: Mark,
    pub last: bool,
}

pub struct Cutter {
    window: Window,
    name: String,
    layout: Layout,
    format: Opened,
    nesting: Nesting,
    notes: Vec<String>,
    batch_bytes: usize,
    line: u64,
    ordinal: u64,
}

/// The whole records at the front of the window.
#[derive(Default)]
struct Stretch {
    bytes: usize,
    /// For CSV, whose batches are the file's own bytes, it only counts.
    framer: Framer,
}

impl Cutter {
    /// `file` is at its start, also when resuming `from` a mark.
    pub fn open(
        file: impl Read + Seek + Send + 'static,
        name: &str,
        settings: &Settings,
        from: Option<&Mark>,
    ) -> Result<Cutter, ReadError> {
        let (mut window, head) = format::read_head(unpack(file, name, settings)?, settings)?;
        // Another file under the same name is reported as that, whatever is wrong with it.
        let last_bytes = from.map(|mark| window.skip_to(mark)).transpose()?;
        let head = head?;

        let mut cutter = Cutter {
            window,
            name: name.to_owned(),
            format: head.layout.shape.open()?,
            layout: head.layout,
            nesting: head.nesting,
            notes: head.notes,
            batch_bytes: settings.batch_bytes(),
            line: from.map_or(1, |mark| mark.line),
            ordinal: from.map_or(0, |mark| mark.ordinal),
        };
        let header_bytes_left = (head.data_start.offset as u64).saturating_sub(cutter.window.offset) as usize;
        if header_bytes_left > 0 {
            cutter.window.consume(header_bytes_left);
            cutter.line = head.data_start.line;
        } else if let Some((mark, last_bytes)) = from.zip(last_bytes).filter(|_| cutter.window.offset > 0) {
            cutter.nesting = serde_json::from_slice(&mark.nesting).unwrap_or_default();
            cutter.rejoin(last_bytes, head.data_start.offset as u64)?;
        }
        Ok(cutter)
    }

    /// Deals with a mark that was made at the end of a file which has since grown.
    fn rejoin(&mut self, last_bytes: [u8; 2], data_offset: u64) -> io::Result<()> {
        let charset = match &self.format {
            Opened::Csv(shape) => shape.charset,
            Opened::Framed(reader) if reader.is_by_lines() => Charset::UTF_8,
            Opened::Framed(_) => return Ok(()),
        };
        let unit_bytes = charset.unit_bytes();
        self.window.fill(unit_bytes)?;
        let before = charset.units(&last_bytes[2 - unit_bytes..])[0];
        let after = self.window.bytes.get(..unit_bytes).map(|unit| charset.units(unit)[0]);
        if before == b'\r' && after == Some(b'\n') {
            self.window.consume(unit_bytes);
        }
        self.layout.starts_mid_line = !is_line_end(before) && self.window.offset > data_offset;
        Ok(())
    }

    /// What was guessed about the file or left as text, each with the setting that decides.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Cutters of one file that agree in this make the same batches.
    pub fn signature(&self) -> String {
        format!("{CUTS_VERSION}-{}-{:032x}", self.batch_bytes, xxh3_128(&self.layout.encode()))
    }

    /// What the file's lines are called in a message: a binary file has records.
    pub fn unit(&self) -> &'static str {
        match &self.format {
            Opened::Csv(_) => "line",
            Opened::Framed(reader) => reader.unit(),
        }
    }

    /// A batch with the file's tables and columns, and no records.
    pub fn header(&self) -> Batch {
        Batch { source: self.name.clone(), layout: self.layout.encode(), ..Batch::default() }
    }

    pub fn cut(&mut self, run: u64, compress: bool) -> Result<Piece, ReadError> {
        loop {
            let Stretch { bytes, framer } = self.next_stretch()?;
            let batch = (framer.records > 0).then(|| {
                let own_bytes = matches!(self.format, Opened::Csv(_)).then(|| &self.window.bytes[..bytes]);
                let data = match own_bytes {
                    _ if compress => {
                        lz4_flex::block::compress_prepend_size(own_bytes.unwrap_or(&framer.data))
                    }
                    Some(own_bytes) => own_bytes.to_vec(),
                    None => framer.data,
                };
                let (ordinal, first_line, records) = (self.ordinal, self.line, framer.records);
                Batch {
                    run,
                    ordinal,
                    first_line,
                    records,
                    data: data.into(),
                    compressed: compress,
                    ..self.header()
                }
            });
            self.window.consume(bytes);
            self.layout.starts_mid_line = false;
            self.line += framer.lines;
            self.ordinal += u64::from(batch.is_some());
            self.window.fill(1)?;
            let last = self.window.bytes.is_empty() && self.nesting.unclosed().is_none();
            if batch.is_some() || last {
                return Ok(Piece { batch, to: self.mark(), last });
            }
        }
    }

    fn mark(&self) -> Mark {
        let nesting = match &self.nesting {
            Nesting::Nothing => Bytes::new(),
            nesting => serde_json::to_vec(nesting).expect("a nesting has no maps").into(),
        };
        let (offset, fingerprint) = (self.window.offset, self.window.fingerprint());
        Mark { offset, fingerprint, line: self.line, ordinal: self.ordinal, nesting }
    }

    /// The records before a fault make a batch first, so what lands does not depend on the batch size.
    fn next_stretch(&mut self) -> Result<Stretch, ReadError> {
        let mut stretch = Stretch::default();
        let mut wanted = self.batch_bytes + OVERHANG_BYTES;
        let fault = loop {
            self.window.fill(wanted)?;
            match self.extend(&mut stretch, wanted) {
                Ok(true) => return Ok(stretch),
                Ok(false) => {}
                Err(fault) => break fault,
            }
            let open_bytes = wanted - stretch.bytes;
            if open_bytes >= RECORD_BYTES_MAX {
                let advice = match &self.format {
                    Opened::Csv(_) => "look for an unclosed quote there, or set quote=none",
                    Opened::Framed(reader) => reader.advice(),
                };
                break format!("the record is longer than {} MiB; {advice}", RECORD_BYTES_MAX >> 20).into();
            }
            wanted = stretch.bytes + (open_bytes.max(OVERHANG_BYTES) * 4).min(RECORD_BYTES_MAX);
        };
        if stretch.bytes > 0 {
            return Ok(stretch);
        }
        Err(format!("{} {}: {}", self.unit(), self.line + fault.lines, fault.reason).into())
    }

    /// Adds the records within the window's first `visible` bytes. Returns whether the batch is done.
    fn extend(&mut self, stretch: &mut Stretch, visible: usize) -> Result<bool, Fault> {
        let input = self.window.first(visible);
        let reader = match &self.format {
            Opened::Csv(shape) => return Ok(stretch.extend_csv(shape, input, self.batch_bytes)),
            Opened::Framed(reader) => reader,
        };
        stretch.framer.data.reserve(input.bytes.len() - stretch.bytes);
        while stretch.has_room(self.batch_bytes) {
            let rest = Input { bytes: &input.bytes[stretch.bytes..], ..input };
            if rest.bytes.is_empty() {
                let unclosed = self.nesting.unclosed().filter(|_| rest.complete);
                return unclosed.map_or(Ok(rest.complete), |reason| Err(reason.into()));
            }
            let Some(bytes) = stretch.framer.step(&**reader, rest, &mut self.nesting)? else {
                return Ok(false);
            };
            stretch.bytes += bytes;
        }
        Ok(true)
    }
}

impl Stretch {
    fn has_room(&self, batch_bytes: usize) -> bool {
        self.bytes < batch_bytes && self.framer.records < BATCH_RECORDS_MAX
    }

    fn extend_csv(&mut self, shape: &csv::Shape, input: Input, batch_bytes: usize) -> bool {
        let Input { bytes, complete } = input;
        let end = if complete { bytes.len() } else { bytes.len() - bytes.len() % shape.charset.unit_bytes() };
        let (start, bytes) = (self.bytes, &bytes[self.bytes..end]);
        let units = shape.charset.units(bytes);
        let mut position = 0;
        while self.has_room(batch_bytes) {
            if position == units.len() {
                return complete;
            }
            let Some(extent) = shape.dialect.scan(&units, position, complete, &mut ()) else { return false };
            self.framer.records += u64::from(!is_blank(&units[position..extent.end]));
            self.framer.lines += shape.lines_of(extent);
            self.bytes = start + shape.charset.byte_range(position..extent.next, bytes).end;
            position = extent.next;
        }
        true
    }
}
