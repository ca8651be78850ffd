//! Records that a COBOL copybook describes.

mod head;
mod picture;
mod plan;
mod syntax;
mod values;
mod walk;

use std::collections::BTreeMap;

pub(crate) use head::read_head;
use serde::{Deserialize, Serialize};
pub(crate) use values::{signed, write_packed};

use self::picture::{Field, Form};
use self::plan::{Plan, locate};
use self::values::Decoder;
use self::walk::{Out, Stop, Walk};
use crate::column::Column;
use crate::ebcdic::CodePage;
use crate::frames::{Fault, Framer, Frames, Input, Nesting, Reader, Step};
use crate::lines;
use crate::rdw::{Cursor, Prefixes};
use crate::records::{Records, Rows, Verdict};

/// In the place of a value of the selecting field: any other.
const OTHER: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Framing {
    Fixed,
    Prefixed(Prefixes),
    /// Nothing stands between records: their counts tell where they end.
    Counted,
    Lines,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    copybook: String,
    framing: Framing,
    record_bytes: Option<usize>,
    code_page: CodePage,
    trim: bool,
    ieee: bool,
    lists_are_full: bool,
    nulls_bad_numbers: bool,
    select: Option<String>,
    /// The items that each value of the selecting field chooses. A record for which there are none is filtered.
    choices: BTreeMap<String, Vec<String>>,
}

pub(crate) struct Copybook {
    shape: Shape,
    decoder: Decoder,
    /// Of the largest record.
    bytes: usize,
    varies: bool,
    /// With its offset.
    selector: Option<(usize, Field)>,
    /// With each one's table.
    plans: Vec<(String, Plan)>,
    /// Each value's plan.
    choices: BTreeMap<String, Option<usize>>,
}

impl Shape {
    pub fn open(&self) -> Result<Copybook, String> {
        let in_copybook = |problem| format!("the copybook: {problem}");
        let root = syntax::parse(&self.copybook).map_err(in_copybook)?;
        let selector = self.select.as_ref().map(|name| {
            locate(&root, name)
                .ok_or(format!("the setting `select`: the copybook has no field {name} at a fixed place"))
        });
        let selector = selector.transpose()?;
        let (mut plans, mut choices) = (Vec::<(String, Plan)>::new(), BTreeMap::new());
        for (value, chosen) in &self.choices {
            let table = if selector.is_some() {
                chosen.join("_").replace('-', "_").to_lowercase()
            } else {
                String::new()
            };
            let is_read = selector.is_none() || !chosen.is_empty();
            if is_read && plans.iter().all(|(known, _)| *known != table) {
                plans.push((table.clone(), Plan::new(&root, chosen).map_err(in_copybook)?));
            }
            let is_number = selector.is_some_and(|(_, field)| field.form != Form::Text);
            let value =
                value.parse::<i128>().ok().filter(|_| is_number).map_or(value.clone(), |it| it.to_string());
            choices.insert(value, plans.iter().position(|(known, _)| *known == table));
        }
        if plans.iter().any(|(_, plan)| plan.columns.is_empty()) || root.bytes == 0 {
            return Err(in_copybook("it has nothing but fillers".to_owned()));
        }
        let decoder = Decoder { alphabet: self.code_page.alphabet(), trim: self.trim, ieee: self.ieee };
        let (bytes, varies) = (root.bytes, root.has(&plan::varies) || plans.len() > 1);
        Ok(Copybook { shape: self.clone(), decoder, bytes, varies, selector, plans, choices })
    }
}

impl Copybook {
    fn record_bytes(&self) -> usize {
        self.shape.record_bytes.unwrap_or(self.bytes)
    }

    fn walk<'a>(&'a self) -> Walk<'a> {
        Walk {
            decoder: &self.decoder,
            record: &[],
            position: 0,
            counters: vec![None; self.plans.iter().map(|(_, plan)| plan.counters).max().unwrap_or(0)],
            lists_are_full: self.shape.lists_are_full,
            nulls_bad_numbers: self.shape.nulls_bad_numbers,
            is_line: self.shape.framing == Framing::Lines,
            scratch: String::new(),
        }
    }

    /// The index of the record's plan, unless it is filtered.
    fn choose(&self, record: &[u8], value: &mut String) -> Result<Option<usize>, Stop> {
        let (Some((offset, field)), Some(name)) = (&self.selector, &self.shape.select) else {
            return Ok(Some(0));
        };
        let bytes = record.get(*offset..offset + field.bytes).ok_or_else(|| Stop::Short(name.clone()))?;
        value.clear();
        self.decoder.write(field, bytes, value);
        let choice = self.choices.get(value.trim()).or_else(|| self.choices.get(OTHER));
        choice.copied().ok_or_else(|| {
            Stop::Wrong(format!("{name} is {:?}, for which there is no setting `when.VALUE`", value.trim()))
        })
    }

    /// `None` if more must be seen.
    fn counted_length(&self, data: &[u8]) -> Result<Option<usize>, String> {
        let mut walk = Walk { record: data, ..self.walk() };
        let walked = self.choose(data, &mut walk.scratch).and_then(|plan| {
            let plan = plan
                .ok_or(Stop::Wrong("with framing=counted, each `when.VALUE` must name an item".to_owned()))?;
            walk.nodes(&self.plans[plan].1.nodes, &mut Out::Nowhere)
        });
        match walked {
            Ok(()) if walk.position == 0 => Err("the record is empty".to_owned()),
            Ok(()) => Ok(Some(walk.position)),
            Err(Stop::Short(_)) => Ok(None),
            Err(Stop::Wrong(reason)) => Err(reason),
        }
    }

    fn tables<'a>(&self, frames: Frames) -> Vec<Rows<'a>> {
        let declare = |column: &Column| match frames.layout.notation.column(column.name.clone(), column.kind)
        {
            declared if declared.declared => declared,
            _ => column.clone(),
        };
        self.plans
            .iter()
            .map(|(table, plan)| Rows::new(table, plan.columns.iter().map(declare).collect()))
            .collect()
    }
}

impl Reader for Copybook {
    fn split(&self, input: Input, nesting: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault> {
        let length = match self.shape.framing {
            Framing::Lines => return Ok(lines::split(input, out)),
            Framing::Fixed => Some(self.record_bytes()),
            Framing::Counted => self.counted_length(input.bytes)?,
            Framing::Prefixed(prefixes) => {
                let mut record = Vec::new();
                let Some(next) = Cursor::new(nesting).read(prefixes, input.bytes, &mut record)? else {
                    return Ok(None);
                };
                out.push(&record);
                *nesting = next.nesting();
                return Ok(Some(Step { bytes: next.position, lines: 1 }));
            }
        };
        let Some(record) = length.and_then(|length| input.bytes.get(..length)) else { return Ok(None) };
        out.push(record);
        Ok(Some(Step { bytes: record.len(), lines: 1 }))
    }

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a> {
        let (mut walk, declares) = (self.walk(), !frames.layout.notation.types.is_empty());
        frames.read(self.tables(frames), |record, _, records| {
            let explain = |stop| match stop {
                Stop::Short(name) => format!("it has {} bytes, which end before {name} does", record.len()),
                Stop::Wrong(reason) => reason,
            };
            let Some(table) = self.choose(record, &mut walk.scratch).map_err(explain)? else {
                return Ok(Verdict::Filtered);
            };
            let surplus = record.get(self.record_bytes().max(self.bytes)..).unwrap_or_default();
            if !self.decoder.alphabet.trim(surplus).is_empty() {
                return Err(format!(
                    "it has {} bytes, but the copybook has only {}",
                    record.len(),
                    self.bytes
                ));
            }
            let rows = &mut records.tables[table];
            (walk.record, walk.position) = (record, 0);
            walk.nodes(&self.plans[table].1.nodes, &mut Out::Cells(&mut rows.cells)).map_err(explain)?;
            if declares {
                rows.cells.check(rows.count(), &rows.columns)?;
            }
            records.end_row(table);
            Ok(Verdict::Kept)
        })
    }

    fn is_by_lines(&self) -> bool {
        self.shape.framing == Framing::Lines
    }

    fn unit(&self) -> &'static str {
        "record"
    }

    fn advice(&self) -> &'static str {
        "a length is false: check the copybook and the setting `framing`"
    }
}
