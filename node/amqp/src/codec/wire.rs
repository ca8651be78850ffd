//! The integers and length-prefixed strings that everything else is made of.

use bytes::{BufMut, BytesMut};

use super::Error;

const MAX_SHORT_BYTES: usize = u8::MAX as usize;

/// The input that is still to be read.
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..len).ok_or(Error::Truncated)
    }

    pub fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN], Error> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn short(&mut self) -> Result<&'a [u8], Error> {
        let len = self.u8()?;
        self.take(len.into())
    }

    pub fn long(&mut self) -> Result<&'a [u8], Error> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    pub fn finish(&self) -> Result<(), Error> {
        if self.is_empty() { Ok(()) } else { Err(Error::TrailingBytes(self.0.len())) }
    }
}

pub(super) fn put_short(out: &mut BytesMut, bytes: &[u8]) {
    let len = bytes.len().min(MAX_SHORT_BYTES);
    out.put_u8(len as u8);
    out.put_slice(&bytes[..len]);
}

pub(super) fn put_text(out: &mut BytesMut, text: &str) {
    put_short(out, &text.as_bytes()[..text.floor_char_boundary(MAX_SHORT_BYTES)]);
}

pub(super) fn put_long(out: &mut BytesMut, bytes: &[u8]) {
    put_sized(out, |out| out.put_slice(bytes));
}

/// Puts whatever `content` writes, behind its length.
pub(super) fn put_sized(out: &mut BytesMut, content: impl FnOnce(&mut BytesMut)) {
    out.put_u32(0);
    let start = out.len();
    content(out);
    let len = long_length(out.len() - start);
    out[start - len.len()..start].copy_from_slice(&len);
}

pub(super) fn long_length(len: usize) -> [u8; 4] {
    u32::try_from(len).expect("no frame reaches 4 GiB").to_be_bytes()
}
