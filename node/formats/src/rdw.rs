//! Records of variable length as z/OS writes them: each behind a record descriptor word (RDW), perhaps in blocks
//! behind block descriptor words (BDW), and perhaps spanned over several segments.

use serde::{Deserialize, Serialize};

use crate::ebcdic::hex;
use crate::frames::Nesting;

pub(crate) const WORD_BYTES: usize = 4;
const WHOLE: u8 = 0;
const FIRST: u8 = 1;
const LAST: u8 = 2;
const MIDDLE: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Prefixes {
    Records,
    /// Their lengths leave out their own four bytes.
    BareRecords,
    Blocks,
}

/// A place between two records.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub position: usize,
    block_bytes_left: usize,
}

impl Cursor {
    pub fn new(nesting: &Nesting) -> Cursor {
        let block_bytes_left = if let Nesting::Block { bytes_left } = nesting { *bytes_left } else { 0 };
        Cursor { position: 0, block_bytes_left }
    }

    pub fn nesting(self) -> Nesting {
        match self.block_bytes_left {
            0 => Nesting::Nothing,
            bytes_left => Nesting::Block { bytes_left },
        }
    }

    /// Appends the next record, without its prefixes, and returns the place after it. `None` means that more must
    /// be seen.
    pub fn read(
        mut self,
        prefixes: Prefixes,
        data: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<Cursor>, String> {
        let word =
            |position: usize| data.get(position..).and_then(|rest| rest.first_chunk::<WORD_BYTES>()).copied();
        let mut continues = false;
        loop {
            if prefixes == Prefixes::Blocks && self.block_bytes_left == 0 {
                let Some(word) = word(self.position) else { return Ok(None) };
                self.block_bytes_left =
                    block_length(word).ok_or_else(|| false_word("block", word))? - WORD_BYTES;
                self.position += WORD_BYTES;
            }
            let Some(word @ [high, low, code, zero]) = word(self.position) else { return Ok(None) };
            let uncounted = if prefixes == Prefixes::BareRecords { WORD_BYTES } else { 0 };
            let length = usize::from(u16::from_be_bytes([high, low])) + uncounted;
            let fits_block = prefixes != Prefixes::Blocks || length <= self.block_bytes_left;
            if length <= WORD_BYTES || code > MIDDLE || zero != 0 || !fits_block {
                return Err(false_word("record", word));
            }
            if continues == matches!(code, WHOLE | FIRST) {
                let piece = if continues { "last" } else { "first" };
                return Err(format!("a spanned record lacks its {piece} segment"));
            }
            let Some(segment) = data.get(self.position + WORD_BYTES..self.position + length) else {
                return Ok(None);
            };
            out.extend_from_slice(segment);
            self.position += length;
            self.block_bytes_left = self.block_bytes_left.saturating_sub(length);
            if matches!(code, WHOLE | LAST) {
                return Ok(Some(self));
            }
            continues = true;
        }
    }
}

/// With its own four bytes.
fn block_length(word: [u8; WORD_BYTES]) -> Option<usize> {
    let length = match word {
        [0x80..=0xff, ..] => u32::from_be_bytes(word) & 0x7fff_ffff,
        [high, low, 0, 0] => u16::from_be_bytes([high, low]).into(),
        _ => return None,
    };
    Some(length as usize).filter(|&length| length > 2 * WORD_BYTES)
}

fn false_word(kind: &str, word: [u8; WORD_BYTES]) -> String {
    format!(
        "X'{}' stands where a {kind}'s length belongs, so it or the length before it is false; \
         transfer the file in binary, with its RDWs",
        hex(&word)
    )
}

/// Whether the lengths inside the first block add up to its own, which looks like a record's.
pub(crate) fn starts_with_block(head: &[u8]) -> bool {
    let Some(length) = head.first_chunk().copied().and_then(block_length) else { return false };
    let mut position = WORD_BYTES;
    while position < length {
        match head.get(position..position + WORD_BYTES) {
            Some(&[high, low, ..=MIDDLE, 0]) if high > 0 || usize::from(low) > WORD_BYTES => {
                position += usize::from(u16::from_be_bytes([high, low]));
            }
            Some(_) => return false,
            None => return position > WORD_BYTES,
        }
    }
    position == length
}
