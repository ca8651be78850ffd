//! A replica votes once in a term, and still knows of that after a restart.

use std::collections::BTreeMap;

use quayside_core::GroupId;
use quayside_core::replica::Replica;
use quayside_protocol::internal::RaftMessage;
use raft::eraftpb::MessageType;

use crate::Checked;
use crate::history::require;

const NAME: &str = "a voter never forgets";

/// By group and replica: the term and the candidate of the last vote that it sent.
#[derive(Default)]
pub struct Votes(BTreeMap<(GroupId, u64), (u64, u64)>);

impl Votes {
    pub fn check_message(&mut self, group: GroupId, message: &RaftMessage) -> Checked {
        let candidate = match message.r#type {
            kind if kind == MessageType::MsgRequestVote as i32 => message.from,
            kind if kind == MessageType::MsgRequestVoteResponse as i32 && !message.reject => message.to,
            _ => return Ok(()),
        };
        self.check(group, message.from, (message.term, candidate))?;
        self.0.insert((group, message.from), (message.term, candidate));
        Ok(())
    }

    pub fn check_start(&self, replica: &Replica) -> Checked {
        self.check(replica.keys().group, replica.id(), (replica.term(), replica.vote()))
    }

    fn check(&self, group: GroupId, replica: u64, now: (u64, u64)) -> Checked {
        let Some(&(term, candidate)) = self.0.get(&(group, replica)) else { return Ok(()) };
        require!(
            NAME,
            now.0 > term || now == (term, candidate),
            "replica {replica} of group {group} voted for {candidate} in term {term}, and now has {now:?}"
        );
        Ok(())
    }
}
