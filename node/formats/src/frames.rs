//! What all formats but CSV have in common.
//!
//! The cutter has a [`Reader`] find the file's records, and puts each in a frame with its length and line. So
//! whatever lies between records, such as block prefixes or an XML document's outer elements, stays behind, and
//! a parser needs no knowledge of what came before its batch.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::batch::Layout;
use crate::csv::Start;
use crate::lines::CONTINUED_LINE;
use crate::records::{Place, Records, Rows, Verdict};

/// The length, the lines since the batch began, and the tag.
const PREFIX_BYTES: usize = 12;
/// The tag of a record that the settings leave out. Its frame is empty.
const LEFT_OUT: u32 = u32::MAX;

pub(crate) trait Reader: Send {
    /// Takes one step from the front of `input`, and frames the records in it. `None` means that more must be
    /// seen. A step must not depend on how much is seen beyond it, and changes `nesting` only if it is taken.
    fn split(&self, input: Input, nesting: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault>;

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a>;

    /// Whether a line end, and nothing else, tells that a record is whole.
    fn is_by_lines(&self) -> bool {
        false
    }

    /// What the file's lines are called in a message.
    fn unit(&self) -> &'static str {
        "line"
    }

    /// What to look for where a record has no end.
    fn advice(&self) -> &'static str {
        "check the format"
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub bytes: &'a [u8],
    /// Whether the file ends with them.
    pub complete: bool,
}

pub(crate) struct Step {
    pub bytes: usize,
    pub lines: u64,
}

/// Why a file cannot be read on.
pub(crate) struct Fault {
    /// Between the step's start and the fault.
    pub lines: u64,
    pub reason: String,
}

impl<T: Into<String>> From<T> for Fault {
    fn from(reason: T) -> Fault {
        Fault { lines: 0, reason: reason.into() }
    }
}

/// What is open between two steps. A mark keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Nesting {
    #[default]
    Nothing,
    Block {
        bytes_left: usize,
    },
    Array,
    /// The part of the file that holds the records has ended.
    Past,
    /// Each element's name, and the namespaces that it declares, by prefix.
    Elements(Vec<(String, Vec<(String, String)>)>),
}

impl Nesting {
    /// Why the file cannot end here.
    pub fn unclosed(&self) -> Option<String> {
        let inside = match self {
            Nesting::Nothing | Nesting::Past => return None,
            Nesting::Block { .. } => "a block".to_owned(),
            Nesting::Array => "an array".to_owned(),
            Nesting::Elements(open) => format!("the element <{}>", open.last()?.0),
        };
        Some(format!("the file ends inside {inside}, so it was cut short"))
    }
}

/// The frames of a batch in the making.
#[derive(Default)]
pub(crate) struct Framer {
    pub data: Vec<u8>,
    pub records: u64,
    /// Before the present step.
    pub lines: u64,
}

impl Framer {
    pub fn push(&mut self, record: &[u8]) {
        self.push_tagged(record, 0, 0);
    }

    /// `lines` lie between the step's start and the record. The tag is the format's own.
    pub fn push_tagged(&mut self, record: &[u8], lines: u64, tag: u32) {
        let prefix = [record.len() as u32, (self.lines + lines) as u32, tag].map(u32::to_le_bytes);
        self.data.extend_from_slice(prefix.as_flattened());
        self.data.extend_from_slice(record);
        self.records += 1;
    }

    pub fn leave_out(&mut self, lines: u64) {
        self.push_tagged(&[], lines, LEFT_OUT);
    }

    /// Returns how many bytes the step took. Nothing changes unless it is taken.
    pub fn step(
        &mut self,
        reader: &dyn Reader,
        input: Input,
        nesting: &mut Nesting,
    ) -> Result<Option<usize>, Fault> {
        let (length, records) = (self.data.len(), self.records);
        let result = match reader.split(input, nesting, self) {
            Ok(Some(step)) => {
                self.lines += step.lines;
                return Ok(Some(step.bytes));
            }
            Ok(None) if input.complete => Err(format!(
                "the file ends inside this record; it was cut short, or else {}",
                reader.advice()
            )
            .into()),
            other => other.map(|_| None),
        };
        self.data.truncate(length);
        self.records = records;
        result
    }

    /// Frames up to `records_max` records from the front of a file's head, and stops at any fault.
    pub fn sample(reader: &dyn Reader, mut head: Input, mut nesting: Nesting, records_max: u64) -> Sample {
        let mut framer = Framer::default();
        let mut faulty = false;
        while !head.bytes.is_empty() && framer.records < records_max {
            match framer.step(reader, head, &mut nesting) {
                Ok(Some(bytes)) => head.bytes = &head.bytes[bytes..],
                stop => {
                    faulty = stop.is_err();
                    break;
                }
            }
        }
        Sample { data: framer.data.into(), faulty }
    }
}

pub(crate) struct Sample {
    data: Bytes,
    pub faulty: bool,
}

impl Sample {
    pub fn read<'a>(&'a self, reader: &dyn Reader, layout: &'a Layout) -> Records<'a> {
        reader.read(Frames { data: &self.data, start: Start { line: 1, mid_line: false }, count: 0, layout })
    }
}

/// A batch's frames.
#[derive(Clone, Copy)]
pub(crate) struct Frames<'a> {
    pub data: &'a Bytes,
    pub start: Start,
    /// How many are expected.
    pub count: usize,
    pub layout: &'a Layout,
}

impl<'a> Frames<'a> {
    /// Has `read` add each record's rows, given its bytes and its tag.
    #[inline]
    pub fn read(
        self,
        tables: Vec<Rows<'a>>,
        mut read: impl FnMut(&'a [u8], u32, &mut Records<'a>) -> Result<Verdict, String>,
    ) -> Records<'a> {
        let mut records = Records::new(tables, self.data);
        if let [only] = &mut records.tables[..] {
            only.cells.reserve(self.count, 2 * self.data.len());
        }
        let mut position = 0;
        while let Some(prefix) = self.data[position..].first_chunk::<PREFIX_BYTES>() {
            let [length, lines, tag] = [0, 1, 2].map(|word| u32::from_le_bytes(prefix.as_chunks().0[word]));
            let bytes = position + PREFIX_BYTES..position + PREFIX_BYTES + length as usize;
            // The caller finds that a damaged batch has too few records.
            let Some(record) = self.data.get(bytes.clone()) else { break };
            let verdict = match tag {
                LEFT_OUT => Ok(Verdict::Filtered),
                _ if self.start.mid_line && lines == 0 => Err(CONTINUED_LINE.to_owned()),
                _ => read(record, tag, &mut records),
            };
            position = bytes.end;
            records.end_record(Place { line: self.start.line + u64::from(lines), bytes }, verdict);
        }
        records
    }

    /// For records of text that make one row each. `read` adds its cells.
    #[inline]
    pub fn read_text(
        self,
        mut read: impl FnMut(&'a str, &mut Rows<'a>) -> Result<Verdict, String>,
    ) -> Records<'a> {
        let layout = self.layout;
        let declares = !layout.notation.types.is_empty();
        self.read(vec![Rows::new("", layout.columns.clone())], |record, _, records| {
            let text = simdutf8::basic::from_utf8(record).ok();
            // Bytes that the encoding lacks were replaced as the file was read.
            let text = text.filter(|text| !layout.transcoded || !text.contains(char::REPLACEMENT_CHARACTER));
            let text = text
                .ok_or("it has bytes that are no text; if the file has another encoding, set `encoding`")?;
            let rows = &mut records.tables[0];
            if let Verdict::Filtered = read(text, rows)? {
                return Ok(Verdict::Filtered);
            }
            if let Some(null) = &layout.notation.null {
                rows.cells.clear_word(rows.count(), null);
            }
            // A backslash or an ampersand may begin an escaped NUL.
            if declares || memchr::memchr3(0, b'\\', b'&', record).is_some() {
                rows.cells.check(rows.count(), &rows.columns)?;
            }
            records.end_row(0);
            Ok(Verdict::Kept)
        })
    }
}
