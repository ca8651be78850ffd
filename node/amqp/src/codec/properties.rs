//! A message's properties: sixteen flags, then the value of each property whose flag is set.

use bytes::{BufMut, Bytes, BytesMut};

use super::Error;
use super::table::{MAX_NESTING, Table, check_entries};
use super::wire::{Cursor, put_short};

const FIRST_FLAG: u16 = 1 << 15;
/// The two flags beyond the fourteen properties. The last would announce a second word of flags.
const UNUSED_FLAGS: u16 = 0b11;

/// The strings are bytes, since clients put binary ids there. Encoding cuts each to 255 bytes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Properties {
    pub content_type: Option<Bytes>,
    pub content_encoding: Option<Bytes>,
    pub headers: Option<Table>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<Bytes>,
    pub reply_to: Option<Bytes>,
    pub expiration: Option<Bytes>,
    pub message_id: Option<Bytes>,
    pub timestamp: Option<u64>,
    /// The specification's `type`.
    pub kind: Option<Bytes>,
    pub user_id: Option<Bytes>,
    pub app_id: Option<Bytes>,
    pub cluster_id: Option<Bytes>,
}

impl Properties {
    pub fn decode(raw: Bytes) -> Result<Properties, Error> {
        let mut list = ListReader::new(&raw)?;
        let text = |cursor: &mut Cursor| Ok(raw.slice_ref(cursor.short()?));
        let properties = Properties {
            content_type: list.next(text)?,
            content_encoding: list.next(text)?,
            headers: list.next(|cursor| Table::within(&raw, cursor.long()?, MAX_NESTING))?,
            delivery_mode: list.next(Cursor::u8)?,
            priority: list.next(Cursor::u8)?,
            correlation_id: list.next(text)?,
            reply_to: list.next(text)?,
            expiration: list.next(text)?,
            message_id: list.next(text)?,
            timestamp: list.next(Cursor::u64)?,
            kind: list.next(text)?,
            user_id: list.next(text)?,
            app_id: list.next(text)?,
            cluster_id: list.next(text)?,
        };
        list.cursor.finish()?;
        Ok(properties)
    }

    pub fn encode(&self) -> Bytes {
        let mut list = ListWriter { out: BytesMut::zeroed(2), flags: 0, flag: FIRST_FLAG };
        list.next(self.content_type.as_deref(), put_short);
        list.next(self.content_encoding.as_deref(), put_short);
        list.next(self.headers.as_ref(), |out, table| table.put(out));
        list.next(self.delivery_mode, BytesMut::put_u8);
        list.next(self.priority, BytesMut::put_u8);
        for text in [&self.correlation_id, &self.reply_to, &self.expiration, &self.message_id] {
            list.next(text.as_deref(), put_short);
        }
        list.next(self.timestamp, BytesMut::put_u64);
        for text in [&self.kind, &self.user_id, &self.app_id, &self.cluster_id] {
            list.next(text.as_deref(), put_short);
        }
        list.out[..2].copy_from_slice(&list.flags.to_be_bytes());
        list.out.freeze()
    }
}

/// The properties that steer a message, found without allocating.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Glance<'a> {
    /// The entries of the header table, as [`Table::decode`] takes them.
    pub headers: Option<&'a [u8]>,
    /// Whether a header names further routing keys.
    pub has_cc_or_bcc: bool,
    pub priority: Option<u8>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
}

impl<'a> Glance<'a> {
    /// Succeeds exactly when [`Properties::decode`] would.
    pub fn of(raw: &'a [u8]) -> Result<Glance<'a>, Error> {
        let mut list = ListReader::new(raw)?;
        let _content_type = list.next(Cursor::short)?;
        let _content_encoding = list.next(Cursor::short)?;
        let headers = list.next(Cursor::long)?;
        let mut has_cc_or_bcc = false;
        if let Some(entries) = headers {
            check_entries(entries, MAX_NESTING, &mut |key| has_cc_or_bcc |= matches!(key, b"CC" | b"BCC"))?;
        }
        let _delivery_mode = list.next(Cursor::u8)?;
        let priority = list.next(Cursor::u8)?;
        let _correlation_id = list.next(Cursor::short)?;
        let reply_to = list.next(Cursor::short)?;
        let expiration = list.next(Cursor::short)?;
        let _message_id = list.next(Cursor::short)?;
        let _timestamp = list.next(Cursor::u64)?;
        let _kind = list.next(Cursor::short)?;
        let user_id = list.next(Cursor::short)?;
        let _app_id = list.next(Cursor::short)?;
        let _cluster_id = list.next(Cursor::short)?;
        list.cursor.finish()?;
        Ok(Glance { headers, has_cc_or_bcc, priority, reply_to, expiration, user_id })
    }
}

struct ListReader<'a> {
    cursor: Cursor<'a>,
    /// Shifted as the properties are read, so that the next one's flag is the first.
    flags: u16,
}

impl<'a> ListReader<'a> {
    fn new(raw: &'a [u8]) -> Result<Self, Error> {
        let mut cursor = Cursor(raw);
        match cursor.u16()? {
            flags if flags & UNUSED_FLAGS != 0 => Err(Error::UnknownProperty(flags)),
            flags => Ok(ListReader { cursor, flags }),
        }
    }

    fn next<T>(&mut self, read: impl Fn(&mut Cursor<'a>) -> Result<T, Error>) -> Result<Option<T>, Error> {
        let present = self.flags & FIRST_FLAG != 0;
        self.flags <<= 1;
        present.then(|| read(&mut self.cursor)).transpose()
    }
}

struct ListWriter {
    out: BytesMut,
    flags: u16,
    /// The flag of the next property.
    flag: u16,
}

impl ListWriter {
    fn next<T>(&mut self, value: Option<T>, put: impl Fn(&mut BytesMut, T)) {
        if let Some(value) = value {
            self.flags |= self.flag;
            put(&mut self.out, value);
        }
        self.flag >>= 1;
    }
}
