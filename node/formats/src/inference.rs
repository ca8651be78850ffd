//! Finds each column's name, notation and kind from the rows of a file's head.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::column::{Column, Kind, Misfit, fold_name};
use crate::moment::{self, DateOrder, DateStyle, DayNumbers};
use crate::number::{self, DecimalMark, Grouping};
use crate::records::{Rows, excerpt, name_cell};

/// So many cells that prove a notation settle it.
const VOTES_MAX: usize = 500;
/// After so many, a column that has few numbers or dates is plainly text.
const STRAYS_MIN: usize = 20;

/// What the settings say about cells.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notation {
    pub decimal: Option<DecimalMark>,
    pub grouping: Option<Grouping>,
    pub date_order: Option<DateOrder>,
    pub day_numbers: Option<DayNumbers>,
    /// Another spelling of the empty cell.
    pub null: Option<String>,
    /// By folded column name.
    pub types: BTreeMap<String, Kind>,
}

impl Notation {
    /// A column of this kind, unless one is declared, of whose cells nothing is known.
    pub fn column(&self, name: String, kind: Kind) -> Column {
        let declared = self.types.get(&fold_name(&name)).copied();
        Column {
            kind: declared.unwrap_or(kind),
            declared: declared.is_some(),
            firm: declared.is_some(),
            decimal: self.decimal.unwrap_or(DecimalMark::LikelyPoint),
            grouping: self.grouping.unwrap_or(Grouping::Usual),
            dates: DateStyle {
                order: self.date_order,
                short_years: self.date_order.is_some(),
                day_numbers: self.day_numbers,
            },
            ..Column::text(name)
        }
    }

    pub fn without_types(&self) -> Notation {
        Notation { types: BTreeMap::new(), ..self.clone() }
    }

    pub fn check_types(&self, columns: &[Column]) -> Result<(), String> {
        let is_column = |folded: &String| columns.iter().any(|column| fold_name(&column.name) == *folded);
        let Some(unknown) = self.types.keys().find(|folded| !is_column(folded)) else { return Ok(()) };
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        Err(format!("the setting type.{unknown} names no column; the columns are {}", names.join(", ")))
    }
}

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
    sample: &Rows,
    delimiter: u8,
    notation: &Notation,
    notes: &mut Vec<String>,
) -> Vec<Column> {
    let mut scratch = String::new();
    let (mut proofs, mut currencies) = (Vec::new(), Vec::new());
    for index in 0..sample.columns.len() {
        let filled = || sample.column(index).map(str::trim_ascii).filter(|cell| !cell.is_empty());
        let amounts = || filled().take(VOTES_MAX).filter_map(number::split_currency);
        // Amounts in two currencies stay text. So do all where numbers have one notation only, as in JSON.
        let currency = amounts().fold(Proof::Nothing, |proof, (symbol, _)| proof.and(Proof::Only(symbol)));
        let currency = currency.or(Proof::Nothing).filter(|_| notation.grouping != Some(Grouping::None));
        currencies.push(currency);
        let bare: Vec<String> = currency.iter().flat_map(|_| amounts()).map(|(_, bare)| bare).collect();
        let cells = || filled().filter(|cell| starts_like_a_number(cell));
        let marked = bare.iter().map(String::as_str).chain(cells()).filter(|cell| cell.contains(['.', ',']));
        let decimal = Proof::of(marked.filter_map(|cell| number::evidence(cell, &mut scratch)));
        proofs.push((decimal, Proof::of(cells().filter_map(moment::evidence))));
    }
    let file_decimal = proofs.iter().fold(Proof::Nothing, |file, proof| file.and(proof.0));
    let file_order = proofs.iter().fold(Proof::Nothing, |file, proof| file.and(proof.1));

    let mut columns = Vec::new();
    for (index, (seen, (decimal, order))) in sample.columns.iter().zip(proofs).enumerate() {
        // Beside decimal points and between commas, "1,2" is more likely a list.
        let is_list = delimiter == b','
            && decimal == Proof::Only(DecimalMark::Comma)
            && file_decimal != decimal
            && currencies[index].is_none();
        let undecided = if delimiter == b';' { DecimalMark::Unknown } else { DecimalMark::LikelyPoint };
        let usual_grouping = if decimal == Proof::Nothing { Grouping::Usual } else { Grouping::Spaces };
        let mut column = notation.column(seen.name.clone(), Kind::Text);
        column.decimal =
            notation.decimal.or(decimal.or(file_decimal).filter(|_| !is_list)).unwrap_or(undecided);
        column.grouping = notation.grouping.unwrap_or(usual_grouping);
        column.dates.order = notation.date_order.or(order.or(file_order));
        (column.currency, column.holds_json) = (currencies[index], seen.holds_json);
        column.firm |= seen.firm;
        if !column.firm {
            column.kind = infer_kind(&column, sample.column(index), &mut scratch);
            match (column.kind, column.currency) {
                (Kind::Text, _) => notes.extend(explain_text(&column, sample, index, &mut scratch)),
                (_, Some(symbol)) => notes.push(format!(
                    "column {:?}: amounts are stored without their {symbol}; the setting `type.COLUMN` decides",
                    excerpt(&column.name, 80)
                )),
                _ => notes.extend(explain_day_numbers(&column, sample, index)),
            }
        }
        columns.push(column);
    }
    columns
}

fn starts_like_a_number(cell: &str) -> bool {
    cell.starts_with(|first: char| first.is_ascii_digit() || "-+(.,\u{2212}".contains(first))
}

fn infer_kind<'a>(column: &Column, cells: impl Iterator<Item = &'a str>, scratch: &mut String) -> Kind {
    let column = Column { kind: Kind::Empty, ..column.clone() };
    match cells.fold(Kind::Empty, |kind, cell| column.widen(kind, cell, scratch)) {
        Kind::Mixed => Kind::Text,
        kind => kind,
    }
}

/// For a column of numbers whose name and range suggest dates.
fn explain_day_numbers(column: &Column, sample: &Rows, index: usize) -> Option<String> {
    const FROM_1954_TO_2064: std::ops::Range<f64> = 20_000.0..60_000.0;
    let name = fold_name(&column.name);
    let mut cells = sample.column(index).filter(|cell| !cell.is_empty());
    let first = cells.next().filter(|_| ["date", "datum", "day"].iter().any(|word| name.contains(word)))?;
    let is_day =
        |cell: &str| cell.replace(',', ".").parse().is_ok_and(|day| FROM_1954_TO_2064.contains(&day));
    (is_day(first) && cells.all(is_day)).then(|| {
        let cell = name_cell(&column.name, first);
        format!(
            "{cell} may be a spreadsheet's day number; the settings `type.COLUMN` and `day_numbers` decide"
        )
    })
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
    let bare = number::split_currency(cell.trim()).map(|(_, bare)| bare);
    let mut is_number = |mark| {
        number::read(bare.as_deref().unwrap_or(cell.trim()), mark, Grouping::Usual, &mut scratch).is_ok()
    };
    is_number(DecimalMark::Point)
        || is_number(DecimalMark::Comma)
        || moment::read(cell.trim(), DateStyle::default(), false, &mut scratch)
            .map_or_else(|misfit| misfit.is_ambiguity(), |_| true)
}
