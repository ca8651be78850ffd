//! Which format a file has, and what its head says about its layout.

use std::io;

use serde::{Deserialize, Serialize};

use crate::batch::Layout;
use crate::column::Column;
use crate::cutter::BATCH_RECORDS_MAX;
use crate::encoding::Charset;
use crate::frames::{Framer, Input, Nesting, Reader};
use crate::inference::infer_columns;
use crate::settings::Settings;
use crate::unpack::Content;
use crate::window::Window;
use crate::{copybook, csv, fixed, json, lines, pattern, smf, syslog, xml};

const UNSUPPORTED_ENDINGS: [&str; 8] = ["xls", "ods", "parquet", "avro", "pdf", "bz2", "xz", "7z"];
const UTF_8_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Csv,
    Xlsx,
    Json,
    Xml,
    Fixed,
    Regex,
    Syslog,
    Smf,
    Copybook,
}

const FORMAT_NAMES: [(Format, &str); 9] = [
    (Format::Csv, "csv"),
    (Format::Xlsx, "xlsx"),
    (Format::Json, "json"),
    (Format::Xml, "xml"),
    (Format::Fixed, "fixed"),
    (Format::Regex, "regex"),
    (Format::Syslog, "syslog"),
    (Format::Smf, "smf"),
    (Format::Copybook, "copybook"),
];

impl Format {
    pub fn name(self) -> &'static str {
        FORMAT_NAMES.iter().find(|(format, _)| *format == self).expect("each format has a name").1
    }

    pub fn named(name: &str) -> Result<Format, String> {
        let found = FORMAT_NAMES.iter().find(|(_, known)| known.eq_ignore_ascii_case(name));
        found.map(|&(format, _)| format).ok_or_else(|| {
            let names = FORMAT_NAMES.map(|(_, name)| name).join(", ");
            format!("the format {name:?} is not supported; the formats are: {names}")
        })
    }

    /// Finds what is wrong with the settings whatever the file, such as a copybook's syntax.
    pub fn check(self, settings: &Settings) -> Result<(), String> {
        let nothing = Input { bytes: &[], complete: true };
        match self {
            Format::Csv | Format::Xlsx | Format::Json | Format::Xml => Ok(()),
            _ => self.read_head(nothing, None, settings)?.layout.shape.open().map(drop),
        }
    }

    /// `size` is that of the whole file, if it is known.
    fn read_head(self, head: Input, size: Option<u64>, settings: &Settings) -> Result<Head, String> {
        let text = || {
            let mark_bytes = if head.bytes.starts_with(UTF_8_MARK) { UTF_8_MARK.len() } else { 0 };
            let start =
                lines::skip(head, Point { offset: mark_bytes, line: 1 }, settings.skip_lines.unwrap_or(0));
            TextHead { input: Input { bytes: &head.bytes[start.offset..], ..head }, start, settings }
        };
        match self {
            Format::Csv | Format::Xlsx => csv::read_head(head, self == Format::Xlsx, settings),
            Format::Json => json::read_head(text()),
            Format::Xml => xml::read_head(text()),
            Format::Fixed => fixed::read_head(text()),
            Format::Regex => pattern::read_head(text()),
            Format::Syslog => syslog::read_head(text()),
            Format::Smf => smf::read_head(head, settings),
            Format::Copybook => copybook::read_head(head, size, settings),
        }
    }
}

/// All that a format needs to find a file's records and to read them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Shape {
    Csv(csv::Shape),
    Json(json::Shape),
    Xml(xml::Shape),
    Fixed(fixed::Shape),
    Regex(pattern::Shape),
    Syslog(syslog::Shape),
    Smf(smf::Shape),
    Copybook(copybook::Shape),
}

pub(crate) enum Opened {
    Csv(csv::Shape),
    Framed(Box<dyn Reader>),
}

impl Shape {
    pub fn open(&self) -> Result<Opened, String> {
        Ok(Opened::Framed(match self {
            Shape::Csv(shape) => return Ok(Opened::Csv(shape.clone())),
            Shape::Json(shape) => Box::new(shape.clone()),
            Shape::Xml(shape) => Box::new(shape.clone()),
            Shape::Fixed(shape) => Box::new(shape.clone()),
            Shape::Regex(shape) => Box::new(shape.open()?),
            Shape::Syslog(shape) => Box::new(shape.open()?),
            Shape::Smf(shape) => Box::new(shape.open()?),
            Shape::Copybook(shape) => Box::new(shape.open()?),
        }))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub offset: usize,
    pub line: u64,
}

pub(crate) struct Head {
    pub layout: Layout,
    /// Of the first record after any header.
    pub data_start: Point,
    /// What is open there.
    pub nesting: Nesting,
    /// What was guessed, and what stays open.
    pub notes: Vec<String>,
}

impl Head {
    pub fn at(data_start: Point, layout: Layout, notes: Vec<String>) -> Head {
        Head { layout, data_start, nesting: Nesting::Nothing, notes }
    }

    pub fn binary(shape: Shape, settings: &Settings, notes: Vec<String>) -> Head {
        Head::at(Point { offset: 0, line: 1 }, Layout::new(shape, Vec::new(), settings), notes)
    }
}

/// The head of a text file, in UTF-8, from where its records begin.
#[derive(Clone, Copy)]
pub(crate) struct TextHead<'a> {
    pub input: Input<'a>,
    pub start: Point,
    pub settings: &'a Settings,
}

impl TextHead<'_> {
    /// Reads the records in the head, to find the types of the columns, and any beyond these `names`.
    pub fn infer(self, shape: Shape, names: Vec<String>, nesting: Nesting) -> Result<Head, String> {
        let Opened::Framed(reader) = shape.open()? else { unreachable!("CSV has a head of its own") };
        let are_all = !names.is_empty();
        let mut layout = Layout::new(shape, names.into_iter().map(Column::text).collect(), self.settings);
        // A record that does not fit a declared type still tells of the other columns.
        let lenient = Layout { notation: layout.notation.without_types(), ..layout.clone() };
        let sample = Framer::sample(&*reader, self.input, nesting.clone(), BATCH_RECORDS_MAX);
        let rows = &sample.read(&*reader, &lenient).tables[0];
        let mut notes = Vec::new();
        match layout.notation.check_types(&rows.columns) {
            Err(problem) if are_all => return Err(problem),
            problem => notes.extend(problem.err().filter(|_| rows.count() > 0)),
        }
        layout.columns = infer_columns(rows, 0, &layout.notation, &mut notes);
        Ok(Head { nesting, ..Head::at(self.start, layout, notes) })
    }
}

/// The window is at the start of what the format reads.
pub(crate) fn read_head(content: Content, settings: &Settings) -> io::Result<(Window, Result<Head, String>)> {
    let Content { mut window, name, size, is_sheet, mut notes } = content;
    let format = if is_sheet { Ok(Format::Xlsx) } else { choose(&name, window.head().bytes, settings) };
    let format = match format.and_then(|format| settings.check_keys(format).map(|()| format)) {
        Ok(format) => format,
        Err(problem) => return Ok((window, Err(problem))),
    };
    let mut transcoded = false;
    if !matches!(format, Format::Csv | Format::Xlsx | Format::Smf | Format::Copybook) {
        let head = window.head().bytes;
        let given =
            settings.encoding.or_else(|| xml::declared_encoding(head).filter(|_| format == Format::Xml));
        let (charset, mark_bytes) = Charset::detect(head, given);
        notes.extend(charset.note().filter(|_| given.is_none() && mark_bytes == 0));
        if !charset.reads_utf8() {
            (window, transcoded) = (window.transcoded(charset.encoding())?, true);
        }
    }
    let head = format.read_head(window.head(), size, settings).map(|mut head| {
        head.layout.transcoded = transcoded;
        head.notes.splice(..0, notes);
        head
    });
    Ok((window, head))
}

fn choose(name: &str, head: &[u8], settings: &Settings) -> Result<Format, String> {
    let ending = name.rsplit_once('.').map_or(String::new(), |(_, ending)| ending.to_ascii_lowercase());
    match (settings.format, ending.as_str()) {
        (Some(Format::Xlsx), _) | (None, "xlsx" | "xlsm") => {
            Err("it is no .xlsx workbook, or has a password; if it is CSV, set the format to csv".to_owned())
        }
        (Some(format), _) => Ok(format),
        _ if smf::is_dump(head) => Ok(Format::Smf),
        _ if settings.get("layout_text").is_some() => Ok(Format::Fixed),
        (_, "json" | "jsonl" | "ndjson") => Ok(Format::Json),
        (_, "xml") => Ok(Format::Xml),
        (_, "smf") => Ok(Format::Smf),
        (_, "csv" | "tsv") => Ok(Format::Csv),
        _ if UNSUPPORTED_ENDINGS.contains(&ending.as_str()) => {
            Err(format!(".{ending} files are not supported; if this is CSV, set the format to csv"))
        }
        _ => Ok(guess_text(head, settings)),
    }
}

fn guess_text(head: &[u8], settings: &Settings) -> Format {
    let head = &head[..head.len().min(8 << 10)];
    let text = Charset::detect(head, settings.encoding).0.encoding().decode(head).0;
    let mut marks = text.chars().filter(|character| !character.is_whitespace());
    match (marks.next(), marks.next()) {
        (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']')) => Format::Json,
        (Some('<'), Some(next)) if next.is_alphabetic() || "?!_".contains(next) => Format::Xml,
        _ if syslog::is_log(&text) => Format::Syslog,
        _ => Format::Csv,
    }
}
