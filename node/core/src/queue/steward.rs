//! What a queue's leader does unasked: it logs new settings, moves the clock on when something is due, decides
//! whether a transient queue has outlived its nodes, calls for a forwarder, and has a closed queue deleted.

use std::collections::BTreeMap;

use quayside_protocol::internal::{
    CatalogCommand, Command, Remove, Settings, Witnesses, catalog_command, command,
};
use quayside_protocol::v1::AuditEntry;

use super::QueueState;
use super::state::Closure;
use crate::group::Host;
use crate::peers::Presence;
use crate::router::Request;
use crate::{Address, CATALOG, Context, Event, NO_CLIENT, StoreId};

/// Lasts one term, and remembers what is on its way through the log.
#[derive(Default)]
pub(super) struct Steward {
    pub term: u64,
    settings_revision: u64,
    clock_ms: u64,
    witnesses: Option<BTreeMap<StoreId, u64>>,
    closing: bool,
    removal_asked: bool,
    next_call_ms: u64,
}

/// Whether any node has run since a transient queue last looked. `None` while a silent one may have.
pub(super) fn has_lasted(state: &QueueState, host: Host, cx: &Context) -> Option<bool> {
    let peers = host.replica.peers();
    let mut verdict = Some(state.witnesses.is_empty());
    for (&store, &boot) in &state.witnesses {
        let latest =
            if store == cx.store { Some(cx.boot) } else { peers.heard.get(&store).map(|peer| peer.boot) };
        match peers.presence(store) {
            _ if latest > Some(boot) => {}
            _ if store == cx.store => return Some(true),
            Presence::Up => return Some(true),
            Presence::Silent => verdict = None,
            Presence::Gone => {}
        }
    }
    verdict
}

impl Steward {
    pub fn new(term: u64) -> Steward {
        Steward { term, ..Steward::default() }
    }

    pub fn commands(
        &mut self,
        state: &QueueState,
        settings: &Settings,
        clock_ms: u64,
        host: Host,
        cx: &mut Context,
    ) -> Vec<Command> {
        let mut commands = Vec::new();
        if settings.revision > state.rules.revision.max(self.settings_revision) {
            self.settings_revision = settings.revision;
            commands.push(command::Kind::Configure(Box::new(settings.clone())).into());
        }
        if state.rules.transient && !self.closing {
            commands.extend(self.witness(state, host, cx).map(Command::from));
        }
        if self.next_due_ms(state).is_some_and(|due_ms| due_ms <= clock_ms) {
            self.clock_ms = clock_ms;
            commands.push(Command::default());
        }
        if let Some(closure) = state.closed
            && !std::mem::replace(&mut self.removal_asked, true)
        {
            ask_for_removal(state, closure, host, cx);
        }
        commands
    }

    /// `None` while an entry that will see to it is on its way.
    pub fn next_due_ms(&self, state: &QueueState) -> Option<u64> {
        state.next_due_ms().filter(|&due_ms| due_ms > self.clock_ms)
    }

    /// Returns when to call again.
    pub fn call_forwarder(&mut self, state: &QueueState, host: Host, cx: &mut Context) -> Option<u64> {
        if !state.wants_forwarder() {
            return None;
        }
        if cx.now_ms >= self.next_call_ms {
            self.next_call_ms = cx.now_ms + cx.limits.retry_ms;
            cx.tell(Address::Supervisor, Event::DeadLetters(host.replica.keys().group));
        }
        Some(self.next_call_ms)
    }

    fn witness(&mut self, state: &QueueState, host: Host, cx: &Context) -> Option<command::Kind> {
        if self.witnesses.is_none() && has_lasted(state, host, cx) == Some(false) {
            self.closing = true;
            return Some(command::Kind::Close(false));
        }
        let members = host.replica.roster().members();
        let lives = members.filter_map(|(_, store)| Some((store, host.replica.peers().life(store)?)));
        let boots: BTreeMap<_, _> = lives.chain([(cx.store, cx.boot)]).collect();
        let known = self.witnesses.replace(boots.clone());
        (*known.as_ref().unwrap_or(&state.witnesses) != boots)
            .then_some(command::Kind::Witnesses(Witnesses { boots }))
    }
}

fn ask_for_removal(state: &QueueState, closure: Closure, host: Host, cx: &mut Context) {
    let cause = match closure {
        // Whoever asked has noted it.
        Closure::Asked => None,
        Closure::LastConsumerLeft => Some("its last consumer left"),
        Closure::Unused => Some("it was not used for expires_ms"),
        Closure::NodesWereDown => Some("it is transient, and all its nodes were down"),
    };
    let audit = cause.map(|cause| AuditEntry {
        action: "queue delete".into(),
        detail: format!("{cause}; {} messages", state.index.live_count),
        ..AuditEntry::default()
    });
    let remove = Remove { group: host.replica.keys().group, usage: Some(state.usage()) };
    let command = CatalogCommand {
        change: Some(catalog_command::Change::Remove(remove)),
        audit: Vec::from_iter(audit),
    };
    cx.request(NO_CLIENT, CATALOG, Request::one(0, command::Kind::Catalog(Box::new(command))));
}
