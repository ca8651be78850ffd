//! Rows from records that name their own fields, any of which may be new or missing.

use std::collections::HashMap;

use crate::column::{Column, Kind, fold_name};
use crate::frames::Frames;
use crate::inference::Notation;
use crate::records::{Records, Rows, Verdict, excerpt};

const COLUMNS_MAX: usize = 1000;
/// Joins the names on the way to a nested field.
pub(crate) const SEPARATOR: char = '_';
pub(crate) const DEPTH_MAX: usize = 64;

/// The columns of one batch.
struct Index {
    /// By folded name.
    columns: HashMap<String, usize>,
    /// For the start of a record, and for each column: the column that last came next.
    successors: Vec<usize>,
}

/// The row of one record.
pub(crate) struct Fields<'r, 'a> {
    rows: &'r mut Rows<'a>,
    index: &'r mut Index,
    notation: &'r Notation,
    /// The last field's column, plus one.
    previous: usize,
}

impl Fields<'_, '_> {
    /// Returns the cell's column.
    #[inline]
    pub fn set(&mut self, name: &str, cell: &str) -> Result<&mut Column, String> {
        // Records mostly have their fields in one order, which spares the look-up.
        let mut column = self.index.successors[self.previous];
        if self.rows.columns.get(column).is_none_or(|column| column.name != name) {
            column = self.find(name)?;
            self.index.successors[self.previous] = column;
        }
        self.previous = column + 1;
        if !cell.is_empty() && !self.rows.cells.set(column, cell) {
            return Err(format!("two of its fields would fill the column {:?}", excerpt(name, 80)));
        }
        Ok(&mut self.rows.columns[column])
    }

    fn find(&mut self, name: &str) -> Result<usize, String> {
        let name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or("column");
        if let Some(&column) =
            self.index.columns.get(name).or_else(|| self.index.columns.get(&fold_name(name)))
        {
            return Ok(column);
        }
        let column = self.rows.columns.len();
        if column == COLUMNS_MAX {
            return Err(format!(
                "its field {:?} is one more than the limit of {COLUMNS_MAX} columns",
                excerpt(name, 80)
            ));
        }
        if name.contains('\0') {
            return Err("the name of a field holds a NUL byte".to_owned());
        }
        self.index.columns.insert(fold_name(name), column);
        self.index.successors.push(0);
        self.rows.columns.push(self.notation.column(name.to_owned(), Kind::Empty));
        self.rows.cells.make_room(column + 1, self.rows.count() + 1);
        Ok(column)
    }
}

/// Has `read` set the fields of each record. One with no fields is filtered.
pub(crate) fn read_all<'a>(
    frames: Frames<'a>,
    mut read: impl FnMut(&'a str, &mut Fields<'_, 'a>) -> Result<(), String>,
) -> Records<'a> {
    let known = &frames.layout.columns;
    let columns = known.iter().enumerate().map(|(index, column)| (fold_name(&column.name), index)).collect();
    let mut index = Index { columns, successors: vec![0; known.len() + 1] };
    let mut records = frames.read_text(|record, rows| {
        let width = rows.columns.len();
        rows.cells.push_empty_row();
        let mut fields = Fields { rows, index: &mut index, notation: &frames.layout.notation, previous: 0 };
        let result = read(record, &mut fields);
        let verdict = if fields.previous == 0 { Verdict::Filtered } else { Verdict::Kept };
        if result.is_err() {
            for column in rows.columns.drain(width..) {
                index.columns.remove(&fold_name(&column.name));
            }
            index.successors.truncate(width + 1);
        }
        result.map(|()| verdict)
    });
    records.tables[0].sparse_after = Some(known.len());
    records
}
