//! Turns a workbook's sheet into CSV, which is then read by the rules for CSV.

use std::fmt::Write as _;
use std::io::{self, Read, Seek, Write};

use calamine::{DataRef, ExcelDateTime, Reader, Sheet, SheetType, SheetVisible, Xlsx};
use zip::ZipArchive;

use crate::cutter::ReadError;
use crate::number::{DecimalMark, write_real};
use crate::settings::Settings;
use crate::unpack::{damaged, pipe, too_large};
use crate::window::Source;

/// For the parts that are held in memory: shared strings, styles and the like.
const SHARED_BYTES_MAX: u64 = 256 << 20;
const ROWS_MAX: u32 = 1 << 20;

pub(crate) fn open_sheet<R: Read + Seek + Send + 'static>(
    mut archive: ZipArchive<R>,
    bytes_max: u64,
    settings: &Settings,
    notes: &mut Vec<String>,
) -> Result<Source, ReadError> {
    check_sizes(&mut archive, bytes_max)?;
    let mut workbook = Xlsx::new(archive.into_inner()).map_err(damaged)?;
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names = sheets.clone().map(|sheet| format!("{:?}", sheet.name)).collect::<Vec<_>>().join(", ");
    let is_wanted = |sheet: &&Sheet| match settings.get("sheet") {
        Some(wanted) => sheet.name.to_lowercase() == wanted.to_lowercase(),
        None => sheet.visible == SheetVisible::Visible,
    };
    let candidates: Vec<String> = sheets.filter(is_wanted).map(|sheet| sheet.name.clone()).collect();
    // A sheet of remarks often comes first, and has one column.
    let sheet = candidates.iter().find(|sheet| has_two_columns(&mut workbook, sheet)).or(candidates.first());
    let sheet = sheet.ok_or(format!("set `sheet` to one of its sheets: {names}"))?.clone();
    if candidates.len() > 1 {
        notes.push(format!("of the sheets {names}, only {sheet:?} is read; the setting `sheet` decides"));
    }
    let decimal_comma = settings.notation.decimal == Some(DecimalMark::Comma);
    Ok(pipe(move |out| write_sheet(&mut workbook, &sheet, decimal_comma, out))?)
}

fn has_two_columns<R: Read + Seek>(workbook: &mut Xlsx<R>, sheet: &str) -> bool {
    let mut first = None;
    // A sheet that cannot be read is taken too, so that its fault is reported.
    let stop_at_second = |_, column, _: &DataRef| match *first.get_or_insert(column) == column {
        true => Ok(()),
        false => Err(io::ErrorKind::Interrupted.into()),
    };
    for_each_cell(workbook, sheet, stop_at_second).is_err()
}

/// The sizes that an archive declares may be false, so its parts are measured.
fn check_sizes<R: Read + Seek>(archive: &mut ZipArchive<R>, mut bytes_left: u64) -> io::Result<()> {
    let mut shared_bytes = 0;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let is_shared =
            !part.name_raw().starts_with(b"xl/worksheets/") && !part.name_raw().starts_with(b"xl/media/");
        let bytes =
            io::copy(&mut part.take(bytes_left.saturating_add(1)), &mut io::sink()).map_err(damaged)?;
        bytes_left = bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        shared_bytes += if is_shared { bytes } else { 0 };
        if shared_bytes > SHARED_BYTES_MAX {
            let limit = SHARED_BYTES_MAX >> 20;
            return Err(io::Error::other(format!(
                "its strings and styles exceed {limit} MiB; save the sheet as CSV"
            )));
        }
    }
    Ok(())
}

fn write_sheet<R: Read + Seek>(
    workbook: &mut Xlsx<R>,
    sheet: &str,
    decimal_comma: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    // A sheet's own statement of its width is often missing or wrong.
    let (mut first_column, mut last_column) = (u32::MAX, 0);
    for_each_cell(workbook, sheet, |_, column, _| {
        (first_column, last_column) = (first_column.min(column), last_column.max(column));
        Ok(())
    })?;
    let commas =
        |count: u32, out: &mut dyn Write| io::copy(&mut io::repeat(b',').take(count.into()), out).map(drop);
    let (mut at, mut text) = (None, String::new());
    for_each_cell(workbook, sheet, |row, column, value| {
        if at.is_some_and(|at| at >= (row, column)) || row >= ROWS_MAX {
            return Err(io::Error::other(format!("row {} is out of order", u64::from(row) + 1)));
        }
        let (at_row, mut at_column) = at.unwrap_or((0, first_column));
        if row > at_row {
            commas(if at.is_some() { last_column - at_column } else { 0 }, out)?;
            (at_row..row).try_for_each(|_| out.write_all(b"\n"))?;
            at_column = first_column;
        }
        commas(column - at_column, out)?;
        at = Some((row, column));
        text.clear();
        write_value(value, decimal_comma, &mut text);
        write!(out, "\"{}\"", text.replace('"', "\"\""))
    })?;
    at.map_or(Ok(()), |(_, column)| commas(last_column - column, out).and_then(|()| out.write_all(b"\n")))
}

fn for_each_cell<R: Read + Seek>(
    workbook: &mut Xlsx<R>,
    sheet: &str,
    mut visit: impl FnMut(u32, u32, &DataRef) -> io::Result<()>,
) -> io::Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(io::Error::other)?;
    while let Some(cell) = cells.next_cell().map_err(io::Error::other)? {
        if *cell.get_value() != DataRef::Empty {
            let (row, column) = cell.get_position();
            visit(row, column, cell.get_value())?;
        }
    }
    Ok(())
}

fn write_value(value: &DataRef, decimal_comma: bool, out: &mut String) {
    let written = match value {
        DataRef::Empty => Ok(()),
        DataRef::Int(integer) => write!(out, "{integer}"),
        DataRef::Float(real) => {
            // Excel shows and exports 15 digits. The rest of a fraction is the noise of binary arithmetic.
            let shown =
                if real.fract() == 0.0 { *real } else { format!("{real:.14e}").parse().unwrap_or(*real) };
            write_real(shown, out);
            if decimal_comma {
                *out = out.replace('.', ",");
            }
            Ok(())
        }
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            out.write_str(text)
        }
        DataRef::SharedString(text) => out.write_str(text),
        DataRef::Bool(boolean) => write!(out, "{boolean}"),
        DataRef::DateTime(moment) => write_moment(moment, out),
        DataRef::Error(error) => write!(out, "{error}"),
    };
    written.expect("a String takes any text");
}

fn write_moment(moment: &ExcelDateTime, out: &mut String) -> std::fmt::Result {
    let mut millis = (moment.as_f64() * 86_400_000.0).round() as i64;
    if moment.is_datetime() && moment.as_f64() >= 1.0 {
        let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
        write!(out, "{year:04}-{month:02}-{day:02}")?;
        millis =
            ((i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second)) * 1000 + i64::from(milli);
        if millis == 0 {
            return Ok(());
        }
        out.push(' ');
    }
    let (sign, millis) = (if millis < 0 { "-" } else { "" }, millis.unsigned_abs());
    write!(out, "{sign}{:02}:{:02}:{:02}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60)?;
    if millis % 1000 > 0 { write!(out, ".{:03}", millis % 1000) } else { Ok(()) }
}
