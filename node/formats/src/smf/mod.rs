//! Dumps of z/OS's System Management Facilities.

mod header;
mod layout;
mod values;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use self::header::{Header, RecordType};
use self::layout::Layouts;
use crate::column::{Column, Kind};
use crate::cutter::BATCH_RECORDS_MAX;
use crate::ebcdic::{Alphabet, CodePage, write_hex};
use crate::format::{self, Head};
use crate::frames::{Fault, Framer, Frames, Input, Nesting, Reader, Step};
use crate::moment::find_zone;
use crate::rdw::{Cursor, Prefixes, WORD_BYTES, starts_with_block};
use crate::records::{Records, Rows, Verdict};
use crate::settings::{Settings, wrong_value};

/// Of a dump's first record. ASCII in UTF-16 can spell any earlier date.
const YEAR_MIN: i16 = 1980;
const KEY: &str = "record_key";
const HEADERS: usize = 0;
const RAW: usize = 1;
const FIRST_SECTION: usize = 2;
/// Of records with one time, among which repeats are numbered.
const RUN_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    prefixes: Prefixes,
    code_page: CodePage,
    zone: Option<String>,
    /// Empty for all.
    selected: Vec<RecordType>,
    /// The user's, beside those that are built in.
    layouts: Option<String>,
}

pub(crate) struct Smf {
    prefixes: Prefixes,
    alphabet: Alphabet,
    zone: Option<TimeZone>,
    selected: Vec<RecordType>,
    layouts: Arc<Layouts>,
}

impl Shape {
    pub fn open(&self) -> Result<Smf, String> {
        Ok(Smf {
            prefixes: self.prefixes,
            alphabet: self.code_page.alphabet(),
            zone: self.zone.as_deref().map(find_zone).transpose()?,
            selected: self.selected.clone(),
            layouts: Layouts::with(self.layouts.as_deref())
                .map_err(|problem| format!("the layout: {problem}"))?,
        })
    }
}

/// Whether a header's time and date stand behind so many bytes of prefixes.
fn has_header_after(prefix_bytes: usize, head: &[u8]) -> bool {
    head.get(prefix_bytes + 2..).and_then(header::read_time).is_some_and(|time| time.year() >= YEAR_MIN)
}

pub(crate) fn is_dump(head: &[u8]) -> bool {
    [0, WORD_BYTES, 2 * WORD_BYTES].into_iter().any(|prefix_bytes| has_header_after(prefix_bytes, head))
}

pub(crate) fn read_head(head: Input, settings: &Settings) -> Result<Head, String> {
    let prefixes = match head.bytes {
        [] => Prefixes::Records,
        bytes if starts_with_block(bytes) => Prefixes::Blocks,
        bytes if has_header_after(WORD_BYTES, bytes) => Prefixes::Records,
        bytes if has_header_after(2 * WORD_BYTES, bytes) => Prefixes::Blocks,
        bytes if has_header_after(0, bytes) => {
            return Err(
                "its RDWs were stripped in transfer, so its records cannot be told apart; transfer it again \
                        in binary, with `quote site rdw`"
                    .to_owned(),
            );
        }
        _ => {
            return Err(
                "it does not begin with an SMF record; transfer it in binary, with its RDWs".to_owned()
            );
        }
    };
    let select =
        |item| RecordType::named(item).ok_or_else(|| wrong_value("types", item, "types such as 30,115.2"));
    let shape = Shape {
        prefixes,
        code_page: settings.code_page.unwrap_or(CodePage::Ebcdic(1047)),
        zone: settings.get("zone").map(str::to_owned),
        selected: settings.list("types").map(select).collect::<Result<_, _>>()?,
        layouts: settings.get("layout_text").map(str::to_owned),
    };
    Ok(Head::binary(format::Shape::Smf(shape), settings, Vec::new()))
}

impl Reader for Smf {
    /// A step is a run of records with one time. Two events can give the very same bytes, and both must land, so
    /// each repeat within a run is tagged with its number, which goes into its key.
    fn split(&self, input: Input, nesting: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault> {
        let (mut cursor, mut lines) = (Cursor::new(nesting), 0);
        let (mut record, mut run_time, mut repeats) = (Vec::new(), None, BTreeMap::new());
        while cursor.position < RUN_BYTES_MAX && lines < BATCH_RECORDS_MAX {
            record.clear();
            record.extend([0; WORD_BYTES]);
            let next = match cursor.read(self.prefixes, input.bytes, &mut record) {
                Ok(Some(next)) => next,
                Ok(None) if input.complete && lines > 0 => break,
                Ok(None) => return Ok(None),
                // The record before may be the one with the false length, so the run does not land.
                Err(reason) => return Err(Fault { lines, reason }),
            };
            let time = record.get(header::TIME).map(xxh3_64);
            if *run_time.get_or_insert(time) != time {
                break;
            }
            let length = u16::try_from(record.len()).map_err(|_| Fault {
                lines,
                reason: "its segments add up to more than 65535 bytes".to_owned(),
            })?;
            record[..2].copy_from_slice(&length.to_be_bytes());
            let is_left_out = |found: RecordType| !self.selected.iter().any(|wanted| wanted.includes(found));
            if !self.selected.is_empty() && RecordType::of(&record).is_some_and(is_left_out) {
                out.leave_out(lines);
            } else {
                out.push_tagged(
                    &record,
                    lines,
                    *repeats.entry(xxh3_64(&record)).and_modify(|n| *n += 1).or_insert(0),
                );
            }
            (cursor, lines) = (next, lines + 1);
        }
        *nesting = cursor.nesting();
        Ok(Some(Step { bytes: cursor.position, lines }))
    }

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a> {
        let mut key = String::new();
        frames.read(self.tables(), |record, repeat, records| {
            key.clear();
            write!(key, "{:032x}", xxh3_128_with_seed(record, repeat.into()))
                .expect("a String takes any text");
            self.read_record(record, &key, records).map(|()| Verdict::Kept)
        })
    }

    fn unit(&self) -> &'static str {
        "record"
    }

    fn advice(&self) -> &'static str {
        "its length is false"
    }
}

impl Smf {
    fn tables<'a>(&self) -> Vec<Rows<'a>> {
        let with_key = |columns: &[Column]| [&[Column::typed(KEY, Kind::Text)], columns].concat();
        let parts =
            |name: &str, columns: &[Column]| Rows { are_parts: true, ..Rows::new(name, with_key(columns)) };
        let mut columns = header::columns();
        let headers = Rows { keyed: true, ..Rows::new("", with_key(&columns)) };
        columns.push(Column::typed("bytes", Kind::Text));
        let sections = self.layouts.tables.iter().map(|table| parts(&table.name, &table.columns));
        [headers, parts("raw", &columns)].into_iter().chain(sections).collect()
    }

    fn read_record(&self, record: &[u8], key: &str, records: &mut Records) -> Result<(), String> {
        let header = Header::read(record)?;
        let sections = self.layouts.sections_of(header.record_type);
        for table in [HEADERS, RAW].into_iter().take(if sections.is_some() { 1 } else { 2 }) {
            let cells = &mut records.tables[table].cells;
            cells.push(key);
            header.push_cells(&self.alphabet, self.zone.as_ref(), cells);
            if table == RAW {
                cells.push_with(|out| write_hex(record, out));
            }
            records.end_row(table);
        }
        let mut triplets_end = record.len();
        for section in sections.unwrap_or_default() {
            let table = FIRST_SECTION + section.table;
            let name = &self.layouts.tables[section.table].name;
            let found = section.for_each(record, &mut triplets_end, |position, bytes| {
                let rows = &mut records.tables[table];
                rows.cells.push(key);
                rows.cells.push(itoa::Buffer::new().format(position));
                for (field, column) in section.fields.iter().zip(&rows.columns[2..]) {
                    // Older releases write shorter sections.
                    match field.as_ref().and_then(|field| Some((field.form, field.within(bytes)?))) {
                        None => rows.cells.push_span(0..0),
                        Some((form, bytes)) => rows
                            .cells
                            .push_with(|out| form.write(bytes, &self.alphabet, out))
                            .map_err(|problem| format!("{}: {problem}", column.name))?,
                    }
                }
                records.end_row(table);
                Ok(())
            });
            found.map_err(|problem| format!("section {name}: {problem}"))?;
        }
        Ok(())
    }
}
