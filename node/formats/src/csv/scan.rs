//! Finds where records and fields end.
//!
//! A quote opens a field only as its first character, spaces aside; anywhere else it is text. Inside, two
//! quotes stand for one, and a single one must be the field's last character, spaces aside. If it is not, or
//! never comes, the record is broken, and it ends with the line on which that field began. So a stray quote
//! costs one line, and the lines after it are read afresh.

use memchr::{memchr, memchr2};
use serde::{Deserialize, Serialize};
use wide::u8x16;

use crate::lines::count_ends;

const BLOCK_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dialect {
    /// A line feed in a file of one column.
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Whether spaces around unquoted text are dropped.
    pub trim: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quoting {
    /// Quotes are only the first and last bytes of fields.
    Simple,
    /// There may be doubled quotes, quotes as text, or spaces around quotes.
    Intricate,
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Extent {
    /// Before the line end.
    pub end: usize,
    /// After the line end.
    pub next: usize,
    /// How many line ends the record has, its last included.
    pub lines: u64,
    pub quoting: Quoting,
}

/// Collects the positions of a record's delimiters.
pub(crate) trait Delimiters {
    fn clear(&mut self);
    /// Adds `base` plus the index of each set bit.
    fn add(&mut self, base: usize, bits: u64);
}

impl Delimiters for () {
    fn clear(&mut self) {}
    fn add(&mut self, _: usize, _: u64) {}
}

impl Delimiters for Vec<usize> {
    fn clear(&mut self) {
        Vec::clear(self);
    }

    #[inline]
    fn add(&mut self, base: usize, mut bits: u64) {
        self.extend((0..bits.count_ones()).map(|_| {
            let position = base + bits.trailing_zeros() as usize;
            bits &= bits.wrapping_sub(1);
            position
        }));
    }
}

pub(crate) fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// Such a line is no record. DOS ends its files with 0x1A.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| matches!(byte, b' ' | b'\t' | 0x1a))
}

impl Dialect {
    /// Scans the record at `start`. `None` means that more data must be seen, which is never so if it is
    /// `complete`.
    #[inline]
    pub fn scan(
        &self,
        data: &[u8],
        start: usize,
        complete: bool,
        found: &mut impl Delimiters,
    ) -> Option<Extent> {
        found.clear();
        let (end, inner_lines, quoting) = match self.scan_blocks(data, start, found) {
            Some((end, quoting)) => (end, 0, quoting),
            None => {
                found.clear();
                let (end, quoting) = self.scan_bytes(data, start, complete, found)?;
                (end, count_ends(&data[start..end]), quoting)
            }
        };
        let line_end_bytes = match data[end..] {
            [] | [b'\r'] if !complete => return None,
            [] => 0,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        Some(Extent {
            end,
            next: end + line_end_bytes,
            lines: inner_lines + u64::from(end < data.len()),
            quoting,
        })
    }

    /// The fast way, with one bit per byte, for a record on one line whose quotes are all in their places.
    #[inline]
    fn scan_blocks(
        &self,
        data: &[u8],
        start: usize,
        found: &mut impl Delimiters,
    ) -> Option<(usize, Quoting)> {
        // What the previous block hands on: all ones inside quotes, and one bit for what its last byte was.
        let (mut was_inside, mut was_delimiter, mut was_closing) = (0, 1, 0);
        let mut quoting = Quoting::Simple;
        let mut base = start;
        loop {
            let block = data[base..].first_chunk::<BLOCK_BYTES>()?;
            let line_ends = find(block, b'\n') | find(block, b'\r');
            let quotes = self.quote.map_or(0, |quote| find(block, quote));
            let inside = running_parity(quotes) ^ was_inside;
            let delimiters = find(block, self.delimiter) & !inside & !line_ends;
            let (opening, closing) = (quotes & inside, quotes & !inside);
            let after_delimiter = delimiters << 1 | was_delimiter;
            let after_closing = closing << 1 | was_closing;

            let in_record = line_ends ^ line_ends.wrapping_sub(1);
            let misplaced = (opening & !(after_delimiter | after_closing))
                | (after_closing & !(delimiters | line_ends | quotes))
                | (line_ends & inside);
            if misplaced & in_record != 0 {
                return None;
            }
            if opening & after_closing & in_record != 0 {
                quoting = Quoting::Intricate;
            }
            found.add(base, delimiters & in_record);
            if line_ends != 0 {
                return Some((base + line_ends.trailing_zeros() as usize, quoting));
            }
            (was_inside, was_delimiter, was_closing) =
                ((inside >> 63).wrapping_neg(), delimiters >> 63, closing >> 63);
            base += BLOCK_BYTES;
        }
    }

    fn scan_bytes(
        &self,
        data: &[u8],
        start: usize,
        complete: bool,
        found: &mut impl Delimiters,
    ) -> Option<(usize, Quoting)> {
        let ends_field = |byte: u8| byte == self.delimiter || is_line_end(byte);
        let skip_spaces = |from: usize| {
            from + data[from..].iter().take_while(|&&byte| byte == b' ' && !ends_field(byte)).count()
        };
        let mut position = start;
        loop {
            position = skip_spaces(position);
            if let Some(quote) = self.quote.filter(|quote| data.get(position) == Some(quote)) {
                match find_closing(data, position + 1, quote).map(|closing| skip_spaces(closing + 1)) {
                    Some(after) if data.get(after).is_none_or(|&byte| ends_field(byte)) => position = after,
                    None if !complete => return None,
                    _ => {
                        let end =
                            memchr2(b'\n', b'\r', &data[position..]).map_or(data.len(), |at| position + at);
                        return Some((end, Quoting::Broken));
                    }
                }
            } else {
                position += data[position..].iter().take_while(|&&byte| !ends_field(byte)).count();
            }
            if data.get(position).is_none_or(|&byte| is_line_end(byte)) {
                return Some((position, Quoting::Intricate));
            }
            found.add(position, 1);
            position += 1;
        }
    }
}

/// The first quote that is not doubled.
fn find_closing(data: &[u8], mut from: usize, quote: u8) -> Option<usize> {
    loop {
        let at = from + memchr(quote, &data[from..])?;
        if data.get(at + 1) != Some(&quote) {
            return Some(at);
        }
        from = at + 2;
    }
}

/// One bit for each byte that is `wanted`.
#[inline(always)]
fn find(block: &[u8; BLOCK_BYTES], wanted: u8) -> u64 {
    let lanes = block.as_chunks::<16>().0.iter().enumerate();
    lanes.fold(0, |bits, (index, &lane)| {
        bits | u64::from(u8x16::from_array(lane).simd_eq(u8x16::splat(wanted)).to_bitmask()) << (16 * index)
    })
}

/// Sets each bit that has an odd number of set bits at or below it.
#[inline(always)]
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scanning_by_blocks_agrees_with_scanning_by_bytes() {
        let dialect = Dialect { delimiter: b',', quote: Some(b'"'), trim: false };
        let pieces = ["a", "bcdefgh", ",", ",", ",\"x,y\",", ",\"\",", ",\"p\"\"q\",", " ", "ijklmnopq"];
        let rare_pieces = ["\"", "\n", "\r\n"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for _ in 0..5000 {
            let mut piece = |_| {
                let choices = if random.u8(..25) == 0 { &rare_pieces[..] } else { &pieces[..] };
                choices[random.usize(..choices.len())]
            };
            let data: String = (0..100).map(&mut piece).collect();
            let (mut by_blocks, mut by_bytes) = (Vec::new(), Vec::new());
            let Some((end, _)) = dialect.scan_blocks(data.as_bytes(), 0, &mut by_blocks) else { continue };
            let slow = dialect.scan_bytes(data.as_bytes(), 0, true, &mut by_bytes);
            assert_eq!((Some((end, Quoting::Intricate)), by_blocks), (slow, by_bytes), "{data:?}");
            compared += 1;
        }
        assert!(compared > 1000, "only {compared} records took the fast way");
    }
}
