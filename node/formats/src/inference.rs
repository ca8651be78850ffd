//! Finds each column's name, notation and kind from the rows of a file's head.

use std::collections::{BTreeMap, BTreeSet};

use crate::column::{Column, Kind, Misfit, fold_name};
use crate::moment::{self, DateStyle};
use crate::number::{self, DecimalMark, Grouping};
use crate::records::{Rows, name_cell};
use crate::settings::Settings;

/// So many cells that prove a notation settle it.
const VOTES_MAX: usize = 500;
/// After so many, a column that has few numbers or dates is plainly text.
const STRAYS_MIN: usize = 20;

/// What some cells prove about a choice between notations.
#[derive(Clone, Copy, PartialEq)]
enum Proof<T> {
    Nothing,
    Only(T),
    Conflict,
}

impl<T: Copy + PartialEq> Proof<T> {
    fn and(self, other: Proof<T>) -> Proof<T> {
        match (self, other) {
            (Proof::Nothing, proof) | (proof, Proof::Nothing) => proof,
            _ if self == other => self,
            _ => Proof::Conflict,
        }
    }

    /// A stray value does not outweigh ten times as many of another notation.
    fn of(evidence: impl Iterator<Item = T>) -> Proof<T> {
        let mut votes: Vec<(T, usize)> = Vec::new();
        for notation in evidence.take(VOTES_MAX) {
            match votes.iter_mut().find(|(known, _)| *known == notation) {
                Some((_, count)) => *count += 1,
                None => votes.push((notation, 1)),
            }
        }
        let most = votes.iter().map(|&(_, count)| count).max().unwrap_or(0);
        let serious = votes.iter().filter(|&&(_, count)| count * 10 > most);
        serious.fold(Proof::Nothing, |proof, &(notation, _)| proof.and(Proof::Only(notation)))
    }

    /// A column's own cells decide, and failing those the file's other columns.
    fn or(self, file: Proof<T>) -> Option<T> {
        match (self, file) {
            (Proof::Only(notation), _) | (Proof::Nothing, Proof::Only(notation)) => Some(notation),
            _ => None,
        }
    }
}

/// Gives empty and repeated names new ones.
pub(crate) fn unique_names(header: &[String]) -> Vec<String> {
    let given: BTreeSet<String> = header.iter().map(|name| fold_name(name)).collect();
    let (mut taken, mut next_suffixes) = (BTreeSet::new(), BTreeMap::new());
    let unique_name = |(index, name): (usize, &String)| {
        let name = name.trim();
        if !name.is_empty() && taken.insert(fold_name(name)) {
            return name.to_owned();
        }
        let stem = if name.is_empty() { "column" } else { name };
        let mut from_position = index + 1..;
        let suffixes = if name.is_empty() {
            &mut from_position
        } else {
            next_suffixes.entry(fold_name(name)).or_insert(2..)
        };
        suffixes
            .map(|suffix| format!("{stem}_{suffix}"))
            .find(|new| !given.contains(&fold_name(new)) && taken.insert(fold_name(new)))
            .expect("the suffixes never run out")
    };
    header.iter().enumerate().map(unique_name).collect()
}

/// Adds to `notes` each column that stays text only because it is ambiguous, or for a few stray cells.
pub(crate) fn infer_columns(
    names: Vec<String>,
    sample: &Rows,
    delimiter: u8,
    settings: &Settings,
    notes: &mut Vec<String>,
) -> Result<Vec<Column>, String> {
    let is_column = |folded: &String| names.iter().any(|name| fold_name(name) == *folded);
    if let Some(unknown) = settings.types.keys().find(|folded| !is_column(folded)) {
        return Err(format!(
            "the setting type.{unknown} names no column; the columns are {}",
            names.join(", ")
        ));
    }

    let mut scratch = String::new();
    let mut proofs = Vec::new();
    for index in 0..names.len() {
        let cells = || sample.column(index).map(str::trim_ascii).filter(|cell| starts_like_a_number(cell));
        let marked = cells().filter(|cell| cell.contains(['.', ',']));
        let decimal = Proof::of(marked.filter_map(|cell| number::evidence(cell, &mut scratch)));
        proofs.push((decimal, Proof::of(cells().filter_map(moment::evidence))));
    }
    let file_decimal = proofs.iter().fold(Proof::Nothing, |file, proof| file.and(proof.0));
    let file_order = proofs.iter().fold(Proof::Nothing, |file, proof| file.and(proof.1));

    let mut columns = Vec::new();
    for (index, (name, (decimal, order))) in names.into_iter().zip(proofs).enumerate() {
        // Beside decimal points and between commas, "1,2" is more likely a list.
        let is_list =
            delimiter == b',' && decimal == Proof::Only(DecimalMark::Comma) && file_decimal != decimal;
        let undecided = if delimiter == b';' { DecimalMark::Unknown } else { DecimalMark::LikelyPoint };
        let usual_grouping = if decimal == Proof::Nothing { Grouping::Usual } else { Grouping::Spaces };
        let declared = settings.types.get(&fold_name(&name)).copied();
        let mut column = Column {
            name,
            kind: Kind::Empty,
            declared: declared.is_some(),
            decimal: settings.decimal.or(decimal.or(file_decimal).filter(|_| !is_list)).unwrap_or(undecided),
            grouping: settings.grouping.unwrap_or(usual_grouping),
            dates: DateStyle {
                order: settings.date_order.or(order.or(file_order)),
                short_years: settings.date_order.is_some(),
            },
        };
        column.kind = declared.unwrap_or_else(|| infer_kind(&column, sample.column(index), &mut scratch));
        if column.kind == Kind::Text && !column.declared {
            notes.extend(explain_text(&column, sample, index, &mut scratch));
        }
        columns.push(column);
    }
    Ok(columns)
}

fn starts_like_a_number(cell: &str) -> bool {
    cell.starts_with(|first: char| first.is_ascii_digit() || "-+(.,\u{2212}".contains(first))
}

fn infer_kind<'a>(column: &Column, cells: impl Iterator<Item = &'a str>, scratch: &mut String) -> Kind {
    match cells.fold(Kind::Empty, |kind, cell| column.widen(kind, cell, scratch)) {
        Kind::Mixed => Kind::Text,
        kind => kind,
    }
}

fn explain_text(column: &Column, sample: &Rows, index: usize, scratch: &mut String) -> Option<String> {
    [Kind::Decimal, Kind::Timestamp].into_iter().find_map(|kind| {
        let (mut filled, mut strays, mut first_stray, mut first_ambiguous) = (0, 0, None, None);
        for cell in sample.column(index).filter(|cell| !cell.trim_ascii().is_empty()) {
            filled += 1;
            match column.value(cell, kind, scratch) {
                Ok(_) => {}
                Err(_) if strays >= STRAYS_MIN && strays * 2 > filled => return None,
                // Such a column holds codes, and text is right for it.
                Err(Misfit::LeadingZeros) => return None,
                Err(misfit) if misfit.is_ambiguity() => {
                    first_ambiguous = first_ambiguous.or(Some((cell, misfit)))
                }
                Err(misfit) => (strays, first_stray) = (strays + 1, first_stray.or(Some((cell, misfit)))),
            }
        }
        let (cell, misfit) = first_ambiguous.or(first_stray).filter(|_| strays * 4 <= filled)?;
        let consequence = match misfit.is_ambiguity() {
            true => "; until then it is text",
            false => ", so the column is text; the settings `null` and `type.COLUMN` decide",
        };
        Some(format!("{} {misfit}{consequence}", name_cell(&column.name, cell)))
    })
}

/// Whether a cell reads as a number or a date, and so is unlikely to be a column's name.
pub(crate) fn looks_like_data(cell: &str) -> bool {
    let mut scratch = String::new();
    let mut is_number = |mark| number::read(cell.trim(), mark, Grouping::Usual, &mut scratch).is_ok();
    is_number(DecimalMark::Point)
        || is_number(DecimalMark::Comma)
        || moment::read(cell.trim(), DateStyle::default(), false, &mut scratch)
            .map_or_else(|misfit| misfit.is_ambiguity(), |_| true)
}
