//! A field's bytes as the text of a cell.

use super::picture::{DIGITS_MAX, Field, Form};
use crate::ebcdic::Alphabet;
use crate::number::{write_digits, write_real, write_scaled};

pub(super) struct Decoder {
    pub alphabet: Alphabet,
    pub trim: bool,
    pub ieee: bool,
}

impl Decoder {
    /// Appends nothing for a number that was left blank. `None` means that the bytes are no number.
    #[inline]
    pub fn write(&self, field: &Field, bytes: &[u8], out: &mut String) -> Option<()> {
        let written = match field.form {
            Form::Text => {
                self.alphabet.write(if self.trim { self.alphabet.trim(bytes) } else { bytes }, out);
                Some(())
            }
            Form::Binary => {
                write_binary(field, bytes, out);
                Some(())
            }
            Form::Packed => write_packed(bytes, field.scale, out),
            Form::Zoned { sign_leads } => self.write_zoned(field, bytes, sign_leads, out),
            Form::Edited { point } => self.write_edited(field, bytes, point, out),
            Form::Float => self.write_float(bytes, out),
        };
        written.or_else(|| self.alphabet.trim(bytes).is_empty().then_some(()))
    }

    #[inline]
    fn write_zoned(&self, field: &Field, bytes: &[u8], sign_leads: bool, out: &mut String) -> Option<()> {
        let zero = if self.alphabet.is_ebcdic() { 0xf0 } else { b'0' };
        // Some programs leave spaces for leading zeros.
        let bytes =
            &bytes[bytes.iter().position(|&byte| byte == zero || self.alphabet.character(byte) != ' ')?..];
        let mut buffer = [0; DIGITS_MAX];
        let digits = &mut buffer[..bytes.len()];
        digits.iter_mut().zip(bytes).for_each(|(digit, byte)| *digit = (byte ^ zero).saturating_add(b'0'));
        let sign_at = if sign_leads { 0 } else { bytes.len() - 1 };
        let negative;
        (negative, digits[sign_at]) = self.overpunched(bytes[sign_at])?;
        let is_unsigned = !negative && (self.alphabet.is_ebcdic() || bytes[sign_at].is_ascii_digit());
        let is_number = digits.iter().all(u8::is_ascii_digit) && (field.signed || is_unsigned);
        is_number.then(|| write_digits(negative, digits, field.scale, out))
    }

    /// Whether the byte has a minus sign, and its digit.
    #[inline]
    fn overpunched(&self, byte: u8) -> Option<(bool, u8)> {
        let (negative, value) = match byte {
            0xa0.. if self.alphabet.is_ebcdic() => (is_minus(byte >> 4), byte & 15),
            _ if self.alphabet.is_ebcdic() => return None,
            b'0'..=b'9' | b'A'..=b'I' => (false, byte & 15),
            b'J'..=b'R' => (true, byte - b'I'),
            b'p'..=b'y' => (true, byte & 15),
            b'{' | b'}' => (byte == b'}', 0),
            _ => return None,
        };
        (value < 10).then_some((negative, b'0' + value))
    }

    fn write_edited(&self, field: &Field, bytes: &[u8], point: Option<char>, out: &mut String) -> Option<()> {
        let mut bytes = self.alphabet.trim(bytes);
        let (mut negative, mut digits, mut count, mut whole_digits) = (false, [0; DIGITS_MAX], 0, None);
        if let [front @ .., one, other] = bytes
            && matches!([*one, *other].map(|byte| self.alphabet.character(byte)), ['C', 'R'] | ['D', 'B'])
        {
            (negative, bytes) = (true, self.alphabet.trim(front));
        }
        for (index, &byte) in bytes.iter().enumerate() {
            let at_an_end = count == 0 || index + 1 == bytes.len();
            match self.alphabet.character(byte) {
                character if Some(character) == point => {
                    whole_digits.replace(count).is_none().then_some(())?
                }
                '-' if at_an_end => negative = true,
                '+' if at_an_end => {}
                ' ' | '$' | '*' if count == 0 => {}
                ',' | '.' if whole_digits.is_none() && point.is_some() => {}
                ',' if point.is_none() => {}
                character => {
                    let may_be_signed = field.signed && at_an_end;
                    let (minus, digit) =
                        self.overpunched(byte).filter(|_| may_be_signed || character.is_ascii_digit())?;
                    *digits.get_mut(count)? = digit;
                    (negative, count) = (negative | minus, count + 1);
                }
            }
        }
        let scale = whole_digits.map_or(field.scale, |whole| (count - whole) as i32);
        (count > 0).then(|| write_digits(negative, &digits[..count], scale, out))
    }

    fn write_float(&self, bytes: &[u8], out: &mut String) -> Option<()> {
        let bits = (signed(bytes) as u64) << (64 - 8 * bytes.len());
        let real = match bytes.len() {
            4 if self.ieee => f32::from_bits((bits >> 32) as u32).into(),
            _ if self.ieee => f64::from_bits(bits),
            // A sign, a power of 16 with 64 added, and 56 bits after the point.
            _ => {
                let magnitude =
                    (bits << 8 >> 8) as f64 * 2_f64.powi(4 * ((bits >> 56 & 0x7f) as i32 - 64) - 56);
                if bits >> 63 == 1 { -magnitude } else { magnitude }
            }
        };
        // A short float has only the digits that tell it from its neighbours.
        let is_short = bytes.len() == 4 && f64::from(real as f32) == real;
        let real = if is_short { zmij::Buffer::new().format(real as f32).parse().ok()? } else { real };
        real.is_finite().then(|| write_real(real + 0.0, out))
    }
}

/// In two's complement, of up to 16 bytes.
#[inline]
pub(crate) fn signed(bytes: &[u8]) -> i128 {
    match *bytes {
        [a, b] => i16::from_be_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => i64::from_be_bytes([a, b, c, d, e, f, g, h]).into(),
        _ => bytes
            .iter()
            .fold(if bytes[0] < 0x80 { 0 } else { -1 }, |value, &byte| value << 8 | i128::from(byte)),
    }
}

#[inline]
fn write_binary(field: &Field, bytes: &[u8], out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let unused_bits = 128 - 8 * bytes.len();
    let value = signed(bytes);
    let negative = field.signed && value < 0;
    let magnitude =
        if field.signed { value.unsigned_abs() } else { value as u128 & u128::MAX >> unused_bits };
    let digits = match u64::try_from(magnitude) {
        Ok(short) => buffer.format(short),
        Err(_) => buffer.format(magnitude),
    };
    write_scaled(negative, digits, field.scale, out);
}

/// Two digits to a byte, and a sign in the last half.
#[inline]
pub(crate) fn write_packed(bytes: &[u8], scale: i32, out: &mut String) -> Option<()> {
    if bytes.len() <= 8 {
        return write_short_packed(bytes, scale, out);
    }
    let mut buffer = [[0; 2]; DIGITS_MAX / 2 + 1];
    buffer.iter_mut().zip(bytes).for_each(|(pair, byte)| *pair = [b'0' + (byte >> 4), b'0' + (byte & 15)]);
    let (sign, digits) = buffer[..bytes.len()].as_flattened().split_last()?;
    let is_number = !sign.is_ascii_digit() && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| write_digits(is_minus(sign - b'0'), digits, scale, out))
}

/// Works on all digits at once, in one word.
#[inline]
fn write_short_packed(bytes: &[u8], scale: i32, out: &mut String) -> Option<()> {
    let word = bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let (sign, digits) = (word as u8 & 15, word >> 4);
    // A half above 9 has its top bit set, and one of the two below that.
    if sign < 10 || digits & (digits << 1 | digits << 2) & 0x8888_8888_8888_8888 != 0 {
        return None;
    }
    let pairs = digits - (digits >> 4 & 0x0f0f_0f0f_0f0f_0f0f) * (16 - 10);
    let fours = pairs - (pairs >> 8 & 0x00ff_00ff_00ff_00ff) * (256 - 100);
    let eights = fours - (fours >> 16 & 0x0000_ffff_0000_ffff) * (65_536 - 10_000);
    let value = eights - (eights >> 32) * ((1 << 32) - 100_000_000);
    write_scaled(is_minus(sign), itoa::Buffer::new().format(value), scale, out);
    Some(())
}

fn is_minus(sign: u8) -> bool {
    matches!(sign, 0xb | 0xd)
}
