//! Remembers where a connection's messages go, until the catalog changes.

use std::collections::HashMap;
use std::sync::Arc;

use quayside_core::GroupId;
use quayside_core::catalog::Catalog;
use quayside_core::envelope::Headers;
use quayside_core::queue::rules;
use quayside_protocol::v1::QueueSpec;

use crate::exception::{Code, Outcome};

/// Counted in routes and their targets.
const REMEMBERED_MAX: usize = 4096;

pub(crate) struct Route {
    pub targets: Vec<Target>,
    /// The least of the targets' limits.
    pub body_bytes_max: u64,
}

pub(crate) struct Target {
    pub group: GroupId,
    /// It may refuse a message, which must not take its neighbours along.
    pub one_by_one: bool,
}

#[derive(Default)]
pub(crate) struct Routes {
    revision: u64,
    /// By exchange and routing key.
    known: HashMap<String, HashMap<String, Arc<Route>>>,
    remembered: usize,
}

impl Routes {
    pub fn find(
        &mut self,
        catalog: &Catalog,
        env: &str,
        exchange: &str,
        keys: &[&str],
        headers: impl Fn() -> Headers,
    ) -> Outcome<Arc<Route>> {
        if self.revision != catalog.revision || self.remembered > REMEMBERED_MAX {
            *self = Routes { revision: catalog.revision, ..Routes::default() };
        }
        if let [key] = keys
            && let Some(route) = self.known.get(exchange).and_then(|by_key| by_key.get(*key))
        {
            return Ok(route.clone());
        }
        let spec = catalog.wiring(env).exchange(exchange);
        Code::NotFound
            .unless(spec.is_some() || exchange.is_empty(), || format!("no exchange '{exchange}'"))?;
        Code::AccessRefused.unless(!spec.is_some_and(|spec| spec.internal), || {
            format!("cannot publish to internal exchange '{exchange}'")
        })?;
        let mut goes_by_headers = false;
        let queues = catalog.route(env, exchange, keys, &mut || {
            goes_by_headers = true;
            headers()
        });
        let specs = || queues.iter().filter_map(|queue| Some((queue.group, queue.spec.as_ref()?)));
        let limits = specs().map(|(_, spec)| rules::max_message_bytes(spec));
        let route = Arc::new(Route {
            targets: specs()
                .map(|(group, spec)| Target { group, one_by_one: rules::may_refuse(spec) })
                .collect(),
            body_bytes_max: limits.min().unwrap_or_else(|| rules::max_message_bytes(&QueueSpec::default())),
        });
        if let ([key], false) = (keys, goes_by_headers) {
            self.remembered += 1 + route.targets.len();
            self.known.entry(exchange.into()).or_default().insert((*key).into(), route.clone());
        }
        Ok(route)
    }
}
