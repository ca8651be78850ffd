//! A stream's connector and parser as things that users start, stop, tag and delete.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use quayside_protocol::internal::{
    Action, Assignment, ItemRecord, Mode, NodeRecord, QueueRecord, Reason, Refusal, Role, Steer, Target,
};
use quayside_protocol::v1::{ClusterSettings, Supervision};

use super::Catalog;
use crate::refusal;

/// Enough to keep the database busy while one of them waits for its commit.
pub const DEFAULT_PARSERS: u32 = 3;
/// A webhook is no item, but its instance is placed and run like theirs.
pub const ROLES: [Role; 3] = [Role::Connector, Role::Parser, Role::Webhook];
pub const OF_A_STREAM: [Role; 2] = [Role::Connector, Role::Parser];

static DEFAULT: Supervision = Supervision {
    autostart: None,
    retries: None,
    retry_delay_s: None,
    autoscale: false,
    instances_min: 0,
    instances_max: 0,
    labels: BTreeMap::new(),
    tags: Vec::new(),
};

pub fn noun(role: Role) -> &'static str {
    match role {
        Role::Connector => "connector",
        Role::Parser => "parser",
        Role::Webhook => "webhook",
    }
}

/// As in "parser 2".
pub fn instance_name(role: Role, number: u32) -> String {
    if role == Role::Webhook { noun(role).into() } else { format!("{} {}", noun(role), number + 1) }
}

/// `None` for one that is deleted.
pub fn item(queue: &QueueRecord, role: Role) -> Option<&ItemRecord> {
    let stream = queue.stream.as_ref()?;
    let item = match role {
        Role::Connector => &stream.connector,
        Role::Parser => &stream.parser,
        Role::Webhook => return None,
    };
    item.as_ref().filter(|item| item.mode() != Mode::Deleted)
}

pub(crate) fn item_mut(queue: &mut QueueRecord, role: Role) -> &mut ItemRecord {
    let stream = queue.stream.as_mut().expect("only streams have items");
    if role == Role::Connector { &mut stream.connector } else { &mut stream.parser }.get_or_insert_default()
}

/// By number. An item that is not meant to run has none.
pub fn instances(queue: &QueueRecord, role: Role) -> &[Assignment] {
    match role {
        Role::Webhook => queue.webhook.as_slice(),
        _ => item(queue, role).map_or(&[], |item| &item.instances),
    }
}

pub fn supervision(queue: &QueueRecord, role: Role) -> &Supervision {
    let spec = queue.stream.as_ref().and_then(|stream| stream.spec.as_ref());
    let declared = spec.and_then(|spec| match role {
        Role::Connector => spec.connector.as_ref()?.supervision.as_ref(),
        Role::Parser => spec.parser.as_ref()?.supervision.as_ref(),
        Role::Webhook => None,
    });
    declared.unwrap_or(&DEFAULT)
}

pub fn autostarts(queue: &QueueRecord, role: Role) -> bool {
    supervision(queue, role).autostart != Some(false)
}

/// The name of the only node that may run it, or an empty one.
pub fn pin(queue: &QueueRecord, role: Role) -> &str {
    let stream = queue.stream.as_ref().filter(|_| item(queue, role).is_some());
    let pin = stream.and_then(|stream| match role {
        Role::Connector => Some(&stream.spec.as_ref()?.connector.as_ref()?.node),
        _ if stream.sink_home.is_empty() => Some(&stream.spec.as_ref()?.sink.as_ref()?.node),
        _ => Some(&stream.sink_home),
    });
    pin.map_or("", String::as_str)
}

/// A pin says more than labels do.
pub fn suits(node: &NodeRecord, queue: &QueueRecord, role: Role) -> bool {
    match pin(queue, role) {
        "" => supervision(queue, role).labels.iter().all(|(key, value)| node.labels.get(key) == Some(value)),
        pin => node.name == pin,
    }
}

/// Of autoscaling. An item's own bound beats a default that contradicts it.
pub fn bounds(supervision: &Supervision, settings: &ClusterSettings) -> RangeInclusive<u32> {
    match (supervision.instances_min, supervision.instances_max) {
        (0, 0) => settings.item_instances_min()..=settings.item_instances_max(),
        (0, most) => settings.item_instances_min().min(most)..=most,
        (least, 0) => least..=settings.item_instances_max().max(least),
        (least, most) => least..=most.max(least),
    }
}

/// How many instances it should have now.
pub fn wanted_count(queue: &QueueRecord, role: Role, settings: &ClusterSettings) -> u32 {
    if role == Role::Webhook {
        return queue.spec.as_ref().is_some_and(|spec| spec.webhook.is_some()).into();
    }
    let Some(item) = item(queue, role).filter(|item| item.mode() == Mode::Run) else { return 0 };
    let spec = queue.stream.as_ref().and_then(|stream| stream.spec.as_ref());
    let declared = spec.and_then(|spec| match role {
        Role::Connector => spec.connector.as_ref().map(|connector| connector.instances),
        _ => spec.parser.as_ref().map(|parser| parser.instances),
    });
    let (supervision, declared) = (supervision(queue, role), declared.unwrap_or(0));
    match declared {
        _ if supervision.autoscale => {
            let bounds = bounds(supervision, settings);
            if item.scaled > 0 { item.scaled } else { declared }.clamp(*bounds.start(), *bounds.end())
        }
        0 if role == Role::Parser => DEFAULT_PARSERS,
        declared => declared.max(1),
    }
}

pub(crate) fn halt(item: &mut ItemRecord, mode: Mode) {
    item.set_mode(mode);
    item.instances.clear();
}

pub(super) fn set_tag(item: &mut ItemRecord, tag: &str, has: bool) {
    match (item.tags.binary_search_by(|it| it.as_str().cmp(tag)), has) {
        (Ok(place), false) => drop(item.tags.remove(place)),
        (Err(place), true) => item.tags.insert(place, tag.to_owned()),
        _ => {}
    }
}

impl Catalog {
    /// Changes all targets or, with a refusal, none. Returns for each whether it was not as wanted already.
    pub fn steer(&mut self, steer: &Steer) -> Result<Vec<bool>, Refusal> {
        let (mut after, mut changed) = (self.clone(), Vec::new());
        for target in &steer.targets {
            let old = after.queues.get(&target.group).filter(|queue| item(queue, target.role()).is_some());
            let new = old.map(|old| self.steered(old, target, steer)).transpose()?;
            let new = new.filter(|new| old.is_some_and(|old| **old != *new));
            changed.push(new.is_some());
            new.into_iter().for_each(|queue| after.put(queue));
        }
        after.revision += u64::from(changed.contains(&true));
        *self = after;
        Ok(changed)
    }

    fn steered(&self, old: &QueueRecord, target: &Target, steer: &Steer) -> Result<QueueRecord, Refusal> {
        let mut queue = old.clone();
        let item = item_mut(&mut queue, target.role());
        match (steer.action(), item.mode()) {
            (Action::Start, Mode::Restored) if !steer.accept_repeats => {
                let message = format!(
                    "{} {} was restored, so records that have landed may land again; start it with \
                     --accept-repeats",
                    noun(target.role()),
                    super::name(old)
                );
                return Err(refusal(Reason::Invalid, message));
            }
            (Action::Start, _) => {
                item.set_mode(Mode::Run);
                for &number in &target.given_up {
                    item.instances
                        .get_mut(number as usize)
                        .into_iter()
                        .for_each(|it| it.epoch = self.revision + 1);
                }
            }
            (Action::Stop, Mode::Run) => halt(item, Mode::StoppedByUser),
            (Action::Stop, _) => {}
            (Action::Delete, _) => {
                halt(item, Mode::Deleted);
                item.tags.clear();
            }
            (Action::Tag, _) => {
                for tag in &steer.tags {
                    self.need_active_tag(&old.env, tag)?;
                    set_tag(item, tag, true);
                }
            }
            (Action::Untag, _) => steer.tags.iter().for_each(|tag| set_tag(item, tag, false)),
        }
        Ok(queue)
    }
}
