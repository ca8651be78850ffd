//! A method's fields on the wire. Neighbouring flags share a byte, from its lowest bit up.

use bytes::{BufMut, Bytes, BytesMut};

use super::table::{MAX_NESTING, Table};
use super::wire::{Cursor, put_long, put_text};
use super::{Error, Text};

pub(super) struct Reader<'a> {
    source: &'a Bytes,
    cursor: Cursor<'a>,
    flags: u8,
    /// The bit of `flags` that the next flag has, or 0 if it begins a new byte.
    next_bit: u8,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Bytes) -> Self {
        Reader { source, cursor: Cursor(source), flags: 0, next_bit: 0 }
    }

    pub fn finish(&self) -> Result<(), Error> {
        self.cursor.finish()
    }

    fn aligned(&mut self) -> &mut Cursor<'a> {
        self.next_bit = 0;
        &mut self.cursor
    }
}

pub(super) struct Writer<'a> {
    out: &'a mut BytesMut,
    /// The bit of the last byte that the next flag has, or 0 if it begins a new byte.
    next_bit: u8,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut BytesMut) -> Self {
        Writer { out, next_bit: 0 }
    }

    fn aligned(&mut self) -> &mut BytesMut {
        self.next_bit = 0;
        self.out
    }
}

pub(super) trait Field: Sized {
    fn read(reader: &mut Reader) -> Result<Self, Error>;
    fn write(&self, writer: &mut Writer);
}

impl Field for bool {
    fn read(reader: &mut Reader) -> Result<bool, Error> {
        if reader.next_bit == 0 {
            reader.flags = reader.cursor.u8()?;
            reader.next_bit = 1;
        }
        let flag = reader.flags & reader.next_bit != 0;
        reader.next_bit <<= 1;
        Ok(flag)
    }

    fn write(&self, writer: &mut Writer) {
        if writer.next_bit == 0 {
            writer.out.put_u8(0);
            writer.next_bit = 1;
        }
        if let (true, Some(flags)) = (*self, writer.out.last_mut()) {
            *flags |= writer.next_bit;
        }
        writer.next_bit <<= 1;
    }
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            fn read(reader: &mut Reader) -> Result<Self, Error> {
                reader.aligned().array().map(Self::from_be_bytes)
            }

            fn write(&self, writer: &mut Writer) {
                writer.aligned().extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

impl Field for Text {
    fn read(reader: &mut Reader) -> Result<Text, Error> {
        let text = reader.aligned().short()?;
        Text::try_from(reader.source.slice_ref(text)).map_err(|_| Error::NotUtf8)
    }

    fn write(&self, writer: &mut Writer) {
        put_text(writer.aligned(), self);
    }
}

impl Field for Bytes {
    fn read(reader: &mut Reader) -> Result<Bytes, Error> {
        Ok(reader.source.slice_ref(reader.aligned().long()?))
    }

    fn write(&self, writer: &mut Writer) {
        put_long(writer.aligned(), self);
    }
}

impl Field for Table {
    fn read(reader: &mut Reader) -> Result<Table, Error> {
        Table::within(reader.source, reader.aligned().long()?, MAX_NESTING)
    }

    fn write(&self, writer: &mut Writer) {
        self.put(writer.aligned());
    }
}
