//! Layout files: where a record's sections are, and which fields they have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::KEY;
use super::header::RecordType;
use super::values::{Form, unsigned};
use crate::column::{Column, Kind, fold_name};

const BUILT_IN: [&str; 6] = [
    include_str!("../../layouts/14-15.toml"),
    include_str!("../../layouts/30.toml"),
    include_str!("../../layouts/70.toml"),
    include_str!("../../layouts/80.toml"),
    include_str!("../../layouts/115.toml"),
    include_str!("../../layouts/116.toml"),
];
const TRIPLET_BYTES: usize = 8;
/// No real section is smaller, and the limit keeps a record's rows in proportion to its bytes.
const SECTION_BYTES_MIN: usize = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    section: Vec<Declared>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Declared {
    name: String,
    records: Vec<String>,
    triplet: Option<u16>,
    offset: Option<Quantity>,
    length: Option<Quantity>,
    count: Option<Quantity>,
    entries: Option<Entries>,
    /// Offset, length, form and name. Without them, it has those of the first section of its name.
    #[serde(default)]
    fields: Vec<(u16, u16, Form, String)>,
}

/// A number that is `plus` more than the one in so many `bytes` at an offset.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Quantity {
    at: u16,
    bytes: u8,
    /// Whether the offset is within the section itself, and not the record.
    own: bool,
    plus: u16,
}

impl Quantity {
    fn read(self, record: &[u8], section_start: usize) -> Result<usize, String> {
        let start = usize::from(self.at) + if self.own { section_start } else { 0 };
        let bytes = record.get(start..start + usize::from(self.bytes.min(4)));
        Ok(unsigned(bytes.ok_or("its place or length lies beyond the record's end")?) as usize
            + usize::from(self.plus))
    }
}

/// A section that is an array. Each entry is a row, unless it is unused and so begins with a zero byte.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entries {
    offset: u16,
    length: std::num::NonZeroU16,
}

#[derive(Clone)]
pub(super) struct Field {
    offset: usize,
    length: usize,
    pub form: Form,
}

impl Field {
    #[inline]
    pub fn within<'a>(&self, section: &'a [u8]) -> Option<&'a [u8]> {
        if self.length == 0 {
            section.get(self.offset..)
        } else {
            section.get(self.offset..self.offset + self.length)
        }
    }
}

pub(super) struct Table {
    pub name: String,
    /// All but the record's key.
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub(super) struct Section {
    declared: Arc<Declared>,
    pub table: usize,
    /// For each of the table's columns after `position`.
    pub fields: Vec<Option<Field>>,
}

pub(super) struct Layouts {
    pub tables: Vec<Table>,
    /// In the order of their triplets.
    sections: BTreeMap<RecordType, Vec<Section>>,
}

fn parse(text: &str) -> Result<Vec<Declared>, String> {
    toml::from_str::<File>(text).map(|file| file.section).map_err(|error| error.to_string())
}

impl Layouts {
    /// A user's section takes the place of any built-in one of its name.
    pub fn with(users: Option<&str>) -> Result<Arc<Layouts>, String> {
        static DECLARED: LazyLock<Vec<Declared>> = LazyLock::new(|| {
            BUILT_IN.iter().flat_map(|text| parse(text).expect("a test reads them")).collect()
        });
        static ALONE: LazyLock<Arc<Layouts>> =
            LazyLock::new(|| Arc::new(Layouts::new(DECLARED.clone()).expect("a test reads them")));
        let Some(users) = users.map(parse).transpose()? else { return Ok(ALONE.clone()) };
        let is_kept = |section: &&Declared| users.iter().all(|user| user.name != section.name);
        Layouts::new(DECLARED.iter().filter(is_kept).chain(&users).cloned().collect()).map(Arc::new)
    }

    fn new(mut declared: Vec<Declared>) -> Result<Layouts, String> {
        let mut tables: Vec<Table> = Vec::new();
        for index in 0..declared.len() {
            if declared[index].fields.is_empty() {
                let first = declared.iter().find(|first| first.name == declared[index].name);
                declared[index].fields = first.map(|first| first.fields.clone()).unwrap_or_default();
            }
            let section = &declared[index];
            section.check().map_err(|problem| format!("section {:?}: {problem}", section.name))?;
            let place = tables.iter().position(|table| table.name == section.name).unwrap_or_else(|| {
                tables.push(Table {
                    name: section.name.clone(),
                    columns: vec![Column::typed("position", Kind::Integer)],
                });
                tables.len() - 1
            });
            for (_, length, form, name) in &section.fields {
                let (columns, kind) = (&mut tables[place].columns, form.kind((*length).into()));
                match columns.iter_mut().find(|column| column.name.eq_ignore_ascii_case(name)) {
                    Some(column) => column.kind = column.kind.widen(kind),
                    None => columns.push(Column::typed(name, kind)),
                }
            }
        }

        let mut sections: BTreeMap<RecordType, Vec<Section>> = BTreeMap::new();
        declared.sort_by_key(|section| section.triplet);
        let types = |section: &Declared| {
            section.records.iter().filter_map(|name| RecordType::named(name)).collect::<Vec<_>>()
        };
        declared
            .iter()
            .flat_map(types)
            .for_each(|record_type| drop(sections.insert(record_type, Vec::new())));
        for declared in declared {
            let table =
                tables.iter().position(|table| table.name == declared.name).expect("each name has a table");
            let field = |column: &Column| {
                let &(offset, length, form, _) =
                    declared.fields.iter().find(|field| field.3.eq_ignore_ascii_case(&column.name))?;
                Some(Field { offset: offset.into(), length: length.into(), form })
            };
            let (fields, types) = (tables[table].columns[1..].iter().map(field).collect(), types(&declared));
            let section = Section { declared: Arc::new(declared), table, fields };
            for (_, list) in
                sections.iter_mut().filter(|(known, _)| types.iter().any(|own| own.includes(**known)))
            {
                list.push(section.clone());
            }
        }
        Ok(Layouts { tables, sections })
    }

    pub fn sections_of(&self, record_type: RecordType) -> Option<&[Section]> {
        let any_subtype = RecordType { subtype: None, ..record_type };
        self.sections.get(&record_type).or_else(|| self.sections.get(&any_subtype)).map(Vec::as_slice)
    }
}

impl Declared {
    fn check(&self) -> Result<(), String> {
        let is_word = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if !is_word(&self.name) || self.name != self.name.to_ascii_lowercase() || self.name == "raw" {
            return Err("a name has small letters, digits and underscores, and is not raw".to_owned());
        }
        if self.records.is_empty() || self.records.iter().any(|name| RecordType::named(name).is_none()) {
            return Err("`records` must list types, such as [\"30\", \"115.2\"]".to_owned());
        }
        if self.triplet.is_some() == self.offset.is_some()
            || self.triplet.and(self.length.or(self.count)).is_some()
        {
            return Err("it needs either `triplet`, or `offset` and perhaps `length` and `count`".to_owned());
        }
        let mut names = BTreeSet::from([KEY.to_owned(), "position".to_owned()]);
        for (_, length, form, name) in &self.fields {
            if !is_word(name) || !names.insert(fold_name(name)) {
                return Err(format!(
                    "the field {name:?} needs a name of its own, of letters, digits and underscores"
                ));
            }
            if !form.lengths().contains(&usize::from(*length)) {
                return Err(format!("the field {name} cannot have {length} bytes in its form"));
            }
        }
        Ok(())
    }
}

impl Section {
    /// Visits each such section of a record, with its position from 1. Newer releases add triplets, which end
    /// where the first section begins: `triplets_end` keeps track of that.
    pub fn for_each(
        &self,
        record: &[u8],
        triplets_end: &mut usize,
        mut visit: impl FnMut(usize, &[u8]) -> Result<(), String>,
    ) -> Result<(), String> {
        let declared = &*self.declared;
        let (mut start, length, count) = match declared.triplet.map(usize::from) {
            Some(at) if at + TRIPLET_BYTES > *triplets_end => return Ok(()),
            Some(at) => {
                let [start, length, count] =
                    [0..4, 4..6, 6..8].map(|part| unsigned(&record[at..][part]) as usize);
                if start == 0 || length == 0 || count == 0 {
                    return Ok(());
                }
                *triplets_end = start.min(*triplets_end);
                (start, Some(Quantity { plus: length as u16, ..Quantity::default() }), count)
            }
            None => {
                let count = declared.count.map_or(Ok(1), |count| count.read(record, 0))?;
                (declared.offset.unwrap_or_default().read(record, 0)?, declared.length, count)
            }
        };
        let mut position = 0;
        for _ in 0..count {
            let length =
                length.map_or(Ok(record.len().saturating_sub(start)), |length| length.read(record, start))?;
            let section = record.get(start..start + length).filter(|_| length >= SECTION_BYTES_MIN);
            let section = section.ok_or_else(|| {
                format!(
                    "{length} bytes at offset {start} are no section of a record of {} bytes",
                    record.len()
                )
            })?;
            start += length;
            let (skipped, step) =
                declared.entries.map_or((0, length), |it| (it.offset.into(), it.length.get().into()));
            for entry in section.get(skipped..).unwrap_or_default().chunks_exact(step) {
                position += 1;
                if declared.entries.is_none() || entry[0] != 0 {
                    visit(position, entry)?;
                }
            }
        }
        Ok(())
    }
}
