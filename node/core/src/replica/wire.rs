//! Raft's types to ours and back. Entry data is shared, never copied.

use bytes::Bytes;
use prost::Message as _;
use protobuf::ProtobufEnum;
use quayside_protocol::internal::{LogEntry, RaftMessage};
use quayside_storage::Error;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};

fn entry_out(entry: &Entry) -> LogEntry {
    let changes_members = entry.entry_type == EntryType::EntryConfChange;
    LogEntry { index: entry.index, term: entry.term, changes_members, data: entry.data.clone() }
}

fn entry_in(entry: LogEntry) -> Entry {
    let entry_type = if entry.changes_members { EntryType::EntryConfChange } else { EntryType::EntryNormal };
    Entry { entry_type, index: entry.index, term: entry.term, data: entry.data, ..Entry::default() }
}

pub(super) fn encode_entry(entry: &Entry) -> Bytes {
    entry_out(entry).encode_to_vec().into()
}

pub(crate) fn decode_entry(stored: Bytes) -> Result<Entry, Error> {
    let entry = LogEntry::decode(stored);
    entry.map(entry_in).map_err(|error| Error::Damaged(format!("a log entry cannot be read: {error}")))
}

pub(super) fn message_out(message: Message, replicated: u64) -> RaftMessage {
    RaftMessage {
        r#type: message.msg_type.value(),
        to: message.to,
        from: message.from,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.iter().map(entry_out).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context,
        replicated,
    }
}

pub(super) fn message_in(message: RaftMessage) -> Option<Message> {
    Some(Message {
        msg_type: MessageType::from_i32(message.r#type)?,
        to: message.to,
        from: message.from,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.into_iter().map(entry_in).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context,
        ..Message::default()
    })
}
