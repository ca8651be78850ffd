//! Field tables, with RabbitMQ's type tags, which differ from the specification's.

use bytes::{BufMut, Bytes, BytesMut};

use super::wire::{Cursor, put_long, put_sized, put_text};
use super::{Error, Text};

/// How many tables and arrays may lie within one another, the outermost table included.
pub const MAX_NESTING: usize = 64;

/// Entries in the order of the wire. Where a key repeats, the first entry counts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table(pub Vec<(Text, Value)>);

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// The number of decimal places, and the digits.
    Decimal(u8, u32),
    /// A long string, which need not be UTF-8.
    Text(Bytes),
    Array(Vec<Value>),
    /// Seconds since 1970.
    Timestamp(u64),
    Table(Table),
    Void,
    Bytes(Bytes),
}

impl Table {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|index| &self.0[index].1)
    }

    pub fn set(&mut self, key: impl Into<Text>, value: impl Into<Value>) {
        let key = key.into();
        match self.position(&key) {
            Some(index) => self.0[index].1 = value.into(),
            None => self.0.push((key, value.into())),
        }
    }

    /// Removes each entry with this key, and returns the first.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let (_, value) = self.0.remove(self.position(key)?);
        self.0.retain(|(name, _)| *name != key);
        Some(value)
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.0.iter().position(|(name, _)| *name == key)
    }

    /// Reads entries that have no length before them. A key that is not UTF-8 is mended rather than refused,
    /// since RabbitMQ lets such headers through.
    pub fn decode(entries: Bytes) -> Result<Table, Error> {
        Table::within(&entries, &entries, MAX_NESTING)
    }

    /// The entries, with no length before them.
    pub fn encode(&self) -> Bytes {
        let mut out = BytesMut::new();
        self.put_entries(&mut out);
        out.freeze()
    }

    /// `entries` lies within `source`.
    pub(super) fn within(source: &Bytes, entries: &[u8], levels: usize) -> Result<Table, Error> {
        let levels = descend(levels)?;
        let mut cursor = Cursor(entries);
        let mut table = Table::default();
        while !cursor.is_empty() {
            let key = cursor.short()?;
            let key = Text::try_from(source.slice_ref(key))
                .unwrap_or_else(|_| String::from_utf8_lossy(key).into_owned().into());
            table.0.push((key, Value::read(source, &mut cursor, levels)?));
        }
        Ok(table)
    }

    pub(super) fn put(&self, out: &mut BytesMut) {
        put_sized(out, |out| self.put_entries(out));
    }

    fn put_entries(&self, out: &mut BytesMut) {
        for (key, value) in &self.0 {
            put_text(out, key);
            value.put(out);
        }
    }
}

impl Value {
    /// The value of an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Value::I8(number) => Some(number.into()),
            Value::U8(number) => Some(number.into()),
            Value::I16(number) => Some(number.into()),
            Value::U16(number) => Some(number.into()),
            Value::I32(number) => Some(number.into()),
            Value::U32(number) => Some(number.into()),
            Value::I64(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Text(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Value::Bool(flag) => Some(flag),
            _ => None,
        }
    }

    fn read(source: &Bytes, cursor: &mut Cursor, levels: usize) -> Result<Value, Error> {
        Ok(match cursor.u8()? {
            b't' => Value::Bool(cursor.u8()? != 0),
            b'b' => Value::I8(cursor.u8()?.cast_signed()),
            b'B' => Value::U8(cursor.u8()?),
            b's' => Value::I16(cursor.u16()?.cast_signed()),
            b'u' => Value::U16(cursor.u16()?),
            b'I' => Value::I32(cursor.u32()?.cast_signed()),
            b'i' => Value::U32(cursor.u32()?),
            b'l' | b'L' => Value::I64(cursor.u64()?.cast_signed()),
            b'f' => Value::F32(f32::from_bits(cursor.u32()?)),
            b'd' => Value::F64(f64::from_bits(cursor.u64()?)),
            b'D' => Value::Decimal(cursor.u8()?, cursor.u32()?),
            b'T' => Value::Timestamp(cursor.u64()?),
            b'V' => Value::Void,
            b'S' => Value::Text(source.slice_ref(cursor.long()?)),
            b'x' => Value::Bytes(source.slice_ref(cursor.long()?)),
            b'F' => Value::Table(Table::within(source, cursor.long()?, levels)?),
            b'A' => {
                let mut items = Cursor(cursor.long()?);
                let levels = descend(levels)?;
                let mut array = Vec::new();
                while !items.is_empty() {
                    array.push(Value::read(source, &mut items, levels)?);
                }
                Value::Array(array)
            }
            tag => return Err(Error::UnknownFieldType(tag)),
        })
    }

    fn put(&self, out: &mut BytesMut) {
        fn tagged(out: &mut BytesMut, tag: u8) -> &mut BytesMut {
            out.put_u8(tag);
            out
        }
        match self {
            Value::Bool(flag) => tagged(out, b't').put_u8((*flag).into()),
            Value::I8(number) => tagged(out, b'b').put_i8(*number),
            Value::U8(number) => tagged(out, b'B').put_u8(*number),
            Value::I16(number) => tagged(out, b's').put_i16(*number),
            Value::U16(number) => tagged(out, b'u').put_u16(*number),
            Value::I32(number) => tagged(out, b'I').put_i32(*number),
            Value::U32(number) => tagged(out, b'i').put_u32(*number),
            Value::I64(number) => tagged(out, b'l').put_i64(*number),
            Value::F32(number) => tagged(out, b'f').put_f32(*number),
            Value::F64(number) => tagged(out, b'd').put_f64(*number),
            Value::Decimal(places, digits) => {
                tagged(out, b'D').put_u8(*places);
                out.put_u32(*digits);
            }
            Value::Timestamp(seconds) => tagged(out, b'T').put_u64(*seconds),
            Value::Void => out.put_u8(b'V'),
            Value::Text(text) => put_long(tagged(out, b'S'), text),
            Value::Bytes(bytes) => put_long(tagged(out, b'x'), bytes),
            Value::Table(table) => table.put(tagged(out, b'F')),
            Value::Array(items) => {
                put_sized(tagged(out, b'A'), |out| items.iter().for_each(|item| item.put(out)));
            }
        }
    }
}

/// Accepts exactly what [`Table::within`] accepts, but builds nothing. `visit` sees the outermost keys.
pub(super) fn check_entries(
    entries: &[u8],
    levels: usize,
    visit: &mut dyn FnMut(&[u8]),
) -> Result<(), Error> {
    let levels = descend(levels)?;
    let mut cursor = Cursor(entries);
    while !cursor.is_empty() {
        visit(cursor.short()?);
        check_value(&mut cursor, levels)?;
    }
    Ok(())
}

fn check_value(cursor: &mut Cursor, levels: usize) -> Result<(), Error> {
    let len = match cursor.u8()? {
        b'V' => 0,
        b't' | b'b' | b'B' => 1,
        b's' | b'u' => 2,
        b'I' | b'i' | b'f' => 4,
        b'D' => 5,
        b'l' | b'L' | b'd' | b'T' => 8,
        b'S' | b'x' => cursor.u32()? as usize,
        b'F' => return check_entries(cursor.long()?, levels, &mut |_| {}),
        b'A' => {
            let mut items = Cursor(cursor.long()?);
            let levels = descend(levels)?;
            while !items.is_empty() {
                check_value(&mut items, levels)?;
            }
            return Ok(());
        }
        tag => return Err(Error::UnknownFieldType(tag)),
    };
    cursor.take(len).map(drop)
}

fn descend(levels: usize) -> Result<usize, Error> {
    levels.checked_sub(1).ok_or(Error::TooDeep)
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(Bytes::copy_from_slice(text.as_bytes()))
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Value {
        Value::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Value {
        Value::I64(number)
    }
}

impl From<Table> for Value {
    fn from(table: Table) -> Value {
        Value::Table(table)
    }
}

impl<Key: Into<Text>> FromIterator<(Key, Value)> for Table {
    fn from_iter<Entries: IntoIterator<Item = (Key, Value)>>(entries: Entries) -> Table {
        Table(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}
