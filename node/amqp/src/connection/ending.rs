//! The end of a connection. All that the client has sent is seen through, whether or not it waits for that.

use std::collections::BTreeMap;

use quayside_core::{CATALOG, GroupId};
use quayside_protocol::internal::command::Kind;

use crate::channel::{COURTESY_WAIT_MS, Channel};
use crate::port::Port;

enum Step {
    /// Methods are still waiting in their channels.
    Draining,
    /// An empty change follows any declaration that is on its way, and tells which revision has them all.
    Asking(u64),
    CatchingUp(u64),
    /// Its exclusive queues.
    Deleting(Vec<GroupId>),
}

pub(super) struct Ending {
    step: Step,
    may_blame: bool,
    /// The client is kept waiting no longer than this.
    pub deadline_ms: u64,
}

impl Ending {
    pub fn new(may_blame: bool, port: &Port) -> Ending {
        Ending { step: Step::Draining, may_blame, deadline_ms: port.now_ms + COURTESY_WAIT_MS }
    }

    pub fn done(&mut self, ticket: u64, revision: u64) {
        if matches!(self.step, Step::Asking(asked) if asked == ticket) {
            self.step = Step::CatchingUp(revision);
        }
    }

    /// `at_once`: the methods that wait are dropped.
    pub fn advance(&mut self, at_once: bool, channels: &mut BTreeMap<u16, Channel>, port: &mut Port) {
        match self.step {
            Step::Draining
                if at_once
                    || port.now_ms >= self.deadline_ms
                    || channels.values().all(|it| it.deadline_ms().is_none()) =>
            {
                std::mem::take(channels)
                    .into_values()
                    .for_each(|mut channel| channel.release(self.may_blame, port));
                self.step = match port.has_exclusive {
                    true => Step::Asking(port.command(0, CATALOG, Kind::Catalog(Box::default()))),
                    false => Step::Deleting(Vec::new()),
                };
            }
            Step::CatchingUp(revision) if port.view.catalog.revision >= revision => {
                let queues = port.view.catalog.queues.values().filter(|queue| port.owns(queue));
                let groups: Vec<_> = queues.map(|queue| queue.group).collect();
                groups.iter().for_each(|&group| _ = port.command(0, group, Kind::Close(true)));
                self.step = Step::Deleting(groups);
            }
            _ => {}
        }
    }

    pub fn is_over(&self, port: &Port) -> bool {
        let Step::Deleting(groups) = &self.step else { return false };
        let is_known = groups.is_empty() || port.view.agreed >= port.view.catalog.revision;
        port.unanswered_bytes == 0
            && is_known
            && groups.iter().all(|&group| port.view.catalog.is_deleted(group))
    }
}
