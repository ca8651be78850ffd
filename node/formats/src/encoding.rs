//! A file's character encoding. CSV batches keep the file's own bytes, so a failed record has its original ones.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Serialize};

/// The detector is slow, and this many lines settle it.
const DETECTOR_LINES_MAX: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Charset(&'static Encoding);

/// The text of a small file, such as a copybook.
pub fn decode_file(bytes: &[u8]) -> String {
    guess(bytes).decode(bytes).0.into_owned()
}

impl Charset {
    pub const UTF_8: Charset = Charset(&encoding_rs::UTF_8_INIT);

    /// Also returns the length of the byte order mark.
    pub fn detect(head: &[u8], given: Option<&'static Encoding>) -> (Charset, usize) {
        match (Encoding::for_bom(head), given) {
            (Some((encoding, mark_bytes)), _) => (Charset(encoding), mark_bytes),
            (None, Some(encoding)) => (Charset(encoding), 0),
            (None, None) => (Charset(guess(head)), 0),
        }
    }

    pub fn name(self) -> &'static str {
        self.0.name()
    }

    pub fn encoding(self) -> &'static Encoding {
        self.0
    }

    /// For a charset that was guessed.
    pub fn note(self) -> Option<String> {
        (!self.reads_utf8()).then(|| format!("read as {}; the setting `encoding` decides", self.name()))
    }

    pub fn reads_utf8(self) -> bool {
        self.0 == UTF_8
    }

    pub fn unit_bytes(self) -> usize {
        if self.0 == UTF_16LE || self.0 == UTF_16BE { 2 } else { 1 }
    }

    /// One byte for each code unit, in which ASCII stands for itself. Records are found in this.
    pub fn units(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        if self.unit_bytes() == 1 {
            return Cow::Borrowed(bytes);
        }
        let little_endian = self.0 == UTF_16LE;
        let narrow = |unit: &[u8]| match (unit, little_endian) {
            (&[low, 0], true) | (&[0, low], false) => low,
            _ => 0x80,
        };
        Cow::Owned(bytes.chunks(2).map(narrow).collect())
    }

    /// The bytes of a range of units.
    pub fn byte_range(self, units: std::ops::Range<usize>, bytes: &[u8]) -> std::ops::Range<usize> {
        let offset = |unit: usize| (unit * self.unit_bytes()).min(bytes.len());
        offset(units.start)..offset(units.end)
    }

    pub fn decode(self, record: &[u8]) -> Option<Cow<'_, str>> {
        self.0.decode_without_bom_handling_and_without_replacement(record)
    }
}

fn guess(head: &[u8]) -> &'static Encoding {
    let lines = head.split_inclusive(|&byte| byte == b'\n' || byte == b'\r').filter(|line| !line.is_ascii());
    let lines: Vec<&[u8]> = lines.take(DETECTOR_LINES_MAX).collect();
    // The detector rules UTF-8 out at one bad byte, which should cost one record and not garble the rest.
    if lines.iter().filter(|line| str::from_utf8(line).is_ok()).count() * 2 >= lines.len() {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    for line in lines {
        detector.feed(line, false);
    }
    detector.guess(None, Utf8Detection::Allow)
}

impl From<Charset> for String {
    fn from(charset: Charset) -> String {
        charset.name().to_owned()
    }
}

impl TryFrom<String> for Charset {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Charset, Self::Error> {
        Encoding::for_label(name.as_bytes()).map(Charset).ok_or("unknown encoding")
    }
}
