//! Turns rows into steps for an insert statement.
//!
//! SQLite has one writer at a time, and that writer's thread is the limit on its speed. So cells are read on
//! another thread, which runs a little ahead.

use std::borrow::Cow;
use std::sync::mpsc::{SyncSender, sync_channel};

use quayside_formats::{Kind, Rows, Value};

use crate::sink::database::Stop;
use crate::sink::table::Target;

/// A larger chunk would be mapped and unmapped by the allocator each time.
const CHUNK_STEPS: usize = 2048;
const CHUNKS_AHEAD_MAX: usize = 64;

/// Parameters count from 1, and keep their values from one row to the next.
pub(super) enum Step<'a> {
    BindNull(usize),
    BindInteger(usize, i64),
    BindReal(usize, f64),
    BindText(usize, Cow<'a, str>),
    Insert { row: usize },
    Fail { row: usize, reason: Box<str> },
}

type Chunk<'a> = Result<Vec<Step<'a>>, Stop>;

pub(super) fn for_each<'a>(
    targets: &[&Target],
    rows: &'a Rows,
    mut take: impl FnMut(&Step<'a>) -> Result<(), Stop>,
) -> Result<(), Stop> {
    std::thread::scope(|scope| {
        let (sender, chunks) = sync_channel(CHUNKS_AHEAD_MAX);
        let reader = std::thread::Builder::new().name("sqlite-cells".to_owned());
        reader.spawn_scoped(scope, move || send_all(targets, rows, &sender)).map_err(Stop::unavailable)?;
        chunks.into_iter().try_for_each(|chunk| chunk?.iter().try_for_each(&mut take))
    })
}

fn send_all<'a>(targets: &[&Target], rows: &'a Rows, sender: &SyncSender<Chunk<'a>>) {
    let plain_kinds = targets.iter().map(|target| target.column_type.plain_kind()).collect();
    let mut reader =
        Reader { targets, plain_kinds, rows, bound: vec![None; targets.len()], scratch: String::new() };
    let mut unread = 0..rows.count();
    while !unread.is_empty() {
        let chunk = reader.read_chunk(&mut unread);
        if sender.send(chunk).is_err() {
            return;
        }
    }
}

struct Reader<'a, 't> {
    targets: &'t [&'t Target],
    plain_kinds: Vec<Option<Kind>>,
    rows: &'a Rows<'a>,
    /// The cell that each parameter holds. Many cells repeat the one above, the empty ones most of all.
    bound: Vec<Option<&'a str>>,
    scratch: String,
}

impl<'a> Reader<'a, '_> {
    fn read_chunk(&mut self, rows: &mut impl Iterator<Item = usize>) -> Chunk<'a> {
        let mut steps = Vec::with_capacity(CHUNK_STEPS + self.targets.len());
        while steps.len() < CHUNK_STEPS
            && let Some(row) = rows.next()
        {
            let last = self.read_row(row, &mut steps)?;
            steps.push(last);
        }
        Ok(steps)
    }

    /// Adds the row's bindings, and returns the step that ends it.
    #[inline]
    fn read_row(&mut self, row: usize, steps: &mut Vec<Step<'a>>) -> Result<Step<'a>, Stop> {
        for (index, (cell, bound)) in self.rows.row(row).zip(&mut self.bound).enumerate() {
            if bound.is_some_and(|bound| is_same(bound, cell)) {
                continue;
            }
            let (column, target) = (&self.rows.columns[index], self.targets[index]);
            if let Some(kind) = self.plain_kinds[index]
                && let Some(value) = column.plain_value(cell, kind)
            {
                push_binding(index + 1, value, cell, steps);
            } else {
                match target.column_type.value(column, cell, &mut self.scratch) {
                    Ok(value) => push_binding(index + 1, value, cell, steps),
                    Err(misfit) => {
                        return Ok(Step::Fail { row, reason: target.refuse(column, cell, misfit)?.into() });
                    }
                }
            }
            *bound = Some(cell);
        }
        Ok(Step::Insert { row })
    }
}

#[inline(always)]
fn push_binding<'a>(number: usize, value: Value, cell: &'a str, steps: &mut Vec<Step<'a>>) {
    let text = match value {
        Value::Null => return steps.push(Step::BindNull(number)),
        Value::Boolean(boolean) => return steps.push(Step::BindInteger(number, boolean.into())),
        Value::Integer(integer) => return steps.push(Step::BindInteger(number, integer)),
        Value::Real(real, _) => return steps.push(Step::BindReal(number, real)),
        Value::Decimal(decimal) => decimal.as_str(),
        Value::Moment(moment) => moment.as_str(),
        Value::Text(text) => text,
    };
    // A respelled value lives in the scratch space, which the next cell overwrites.
    steps.push(Step::BindText(
        number,
        if std::ptr::eq(text, cell) { cell.into() } else { text.to_owned().into() },
    ));
}

/// Most cells that differ do so in their last byte, which spares a call to compare the rest.
#[inline]
fn is_same(left: &str, right: &str) -> bool {
    left.len() == right.len()
        && left.as_bytes().last() == right.as_bytes().last()
        && (left.is_empty() || left == right)
}
