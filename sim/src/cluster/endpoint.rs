//! The far end of webhooks. It fails, stalls and is down, and sees that no instance posts more than it may.

use std::collections::BTreeMap;

use quayside_core::catalog::{DEFAULT_ENV, tenants};
use quayside_core::packing::Message;
use quayside_core::webhook::Post;
use quayside_core::{Address, Event, GroupId, Spawn};

use super::{Cluster, Happening, Life};
use crate::history::require;
use crate::paths::Path;
use crate::{Checked, MS};

const NAME: &str = "webhooks keep their bounds";

#[derive(Default)]
pub struct Endpoints {
    /// By URL: how often in a hundred it fails, and how often it stalls.
    pub troubles: BTreeMap<String, (u32, u32)>,
    /// The queue, the id and the message of each post that got a success.
    pub successes: Vec<(GroupId, u64, Message)>,
    under_way: Vec<(Life, Address)>,
}

impl Cluster {
    pub(super) fn post(&mut self, life: Life, address: Address, post: Post) -> Checked {
        let Some(Spawn::Webhook(instance)) = self.slot(life, address).map(|slot| &slot.spawn) else {
            panic!("{address:?} is no webhook, and may not post");
        };
        let (group, webhook) = (instance.duty().group, instance.plan().webhook.clone());
        let (endpoints, node) = (&mut self.endpoints, &self.nodes[life.node]);
        endpoints.under_way.push((life, address));
        let count = endpoints.under_way.iter().filter(|&&it| it == (life, address)).count();
        require!(NAME, count <= webhook.concurrency as usize, "{} has {count} posts under way", node.name);
        let is_on = tenants::is_messaging_on(&node.view.catalog.tenants, DEFAULT_ENV);
        require!(NAME, is_on, "{} posts, and knows that messaging is off", node.name);

        let (fail_percent, stall_percent) = endpoints.troubles.get(&webhook.url).copied().unwrap_or_default();
        let (result, delay_us) = if node.ailments.sink_down {
            (Err("the connection was refused".into()), MS)
        } else if self.chance(stall_percent) {
            (Err("it timed out".into()), u64::from(webhook.timeout_ms) * MS)
        } else if self.chance(fail_percent) {
            (Err("it answered 500".into()), self.about(self.sink_step_us))
        } else {
            let id = post
                .id
                .rsplit('-')
                .next()
                .and_then(|id| id.parse().ok())
                .expect("it ends in the message's id");
            self.endpoints.successes.push((group, id, post.message));
            (Ok(()), self.about(self.sink_step_us))
        };
        self.paths.reach_if(Path::PostFailed, result.is_err());
        self.agenda.after(delay_us, Happening::Posted(life, address, post.ticket, result));
        Ok(())
    }

    pub(super) fn posted(&mut self, life: Life, address: Address, ticket: u64, result: Result<(), String>) {
        let under_way = &mut self.endpoints.under_way;
        under_way.swap_remove(under_way.iter().position(|&it| it == (life, address)).expect("it was posted"));
        self.tell(life, address, Event::Posted(ticket, result));
    }
}
