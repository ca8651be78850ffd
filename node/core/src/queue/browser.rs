//! Answers queries for a look at messages, whose bytes may have to come from the disk first.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Answer, Browse, Glimpse, Query, query::Question};

use super::QueueState;
use super::bodies::Bodies;
use crate::group::Host;
use crate::{ClientId, Context, StoreId, packing};

/// Room for the largest headers, which are AMQP's, and for the start of the body.
const GLIMPSE_BYTES: usize = 3 * packing::PROPERTIES_BYTES_MAX;

#[derive(Default)]
pub(super) struct Browser {
    pending: BTreeMap<(StoreId, ClientId), (Query, Vec<Glimpse>)>,
}

impl Browser {
    pub fn ask(&mut self, from: StoreId, query: Query) {
        if self.pending.get(&(from, query.client)).is_none_or(|(known, _)| *known != query) {
            self.pending.insert((from, query.client), (query, Vec::new()));
        }
    }

    pub fn flush(&mut self, state: &QueueState, bodies: &mut Bodies, host: Host, cx: &mut Context) {
        self.pending.retain(|&(to, _), (query, glimpses)| {
            let Some(Question::Browse(browse)) = query.question else { return false };
            let is_done = gather(browse, glimpses, state, bodies, host, cx);
            if is_done {
                host.answer(
                    to,
                    query,
                    Answer { glimpses: std::mem::take(glimpses), ..Answer::default() },
                    cx,
                );
            }
            !is_done
        });
    }
}

/// Returns false while it waits for the disk.
fn gather(
    browse: Browse,
    glimpses: &mut Vec<Glimpse>,
    state: &QueueState,
    bodies: &mut Bodies,
    host: Host,
    cx: &mut Context,
) -> bool {
    let mut bytes: usize = glimpses.iter().map(|glimpse| glimpse.packed.len()).sum();
    let from = glimpses.last().map_or(browse.from, |last| last.id + 1);
    let ids = state.index.live.overlapping(from..u64::MAX).flat_map(|live| live.start.max(from)..live.end);
    for id in ids.take((browse.count as usize).saturating_sub(glimpses.len())) {
        if bytes >= cx.limits.read_bytes {
            break;
        }
        let Some((stretch, mut packed)) = bodies.get(id, 0, &state.index, host, cx) else { return false };
        if stretch.count > 0 {
            packed = packing::slice(&packed, id - stretch.first_id, 1);
        }
        packed.truncate(GLIMPSE_BYTES);
        bytes += packed.len();
        let priority = state.waiting.priority_of(id);
        let word = match priority {
            Some(_) => "ready",
            None if state.waiting.is_delayed(id) => "delayed",
            None if state.failed.ids.contains(&id) => "failed",
            None if state.dead.priority_of(id).is_some() => "dead letter",
            None => "unacked",
        };
        glimpses.push(Glimpse { id, state: word.into(), priority: priority.unwrap_or(0).into(), packed });
    }
    true
}
