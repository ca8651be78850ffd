//! Delimited text.

mod head;
mod parse;
mod scan;
mod totals;

use serde::{Deserialize, Serialize};

pub(crate) use head::read_head;
pub(crate) use parse::{Start, parse};
pub(crate) use scan::{Dialect, is_blank, is_line_end};

use crate::encoding::Charset;

/// All that is needed to split a file's records into cells.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub charset: Charset,
    pub dialect: Dialect,
    /// More than the columns where lines end in a delimiter. The extra fields must be empty.
    pub fields_max: usize,
    /// Another spelling of the empty cell.
    pub null: Option<String>,
    /// How rows of totals are told from records, unless they are kept.
    totals: Option<totals::Totals>,
    /// Whether a record counts as one line whatever its cells hold, as a sheet's row does.
    is_sheet: bool,
}

impl Shape {
    #[inline]
    pub fn lines_of(&self, extent: scan::Extent) -> u64 {
        if self.is_sheet { 1 } else { extent.lines }
    }
}
