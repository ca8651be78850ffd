//! The tags of each environment.

use std::sync::Arc;

use quayside_protocol::internal::{QueueRecord, Reason, Refusal};
use quayside_protocol::v1::UpdateTagRequest;

use super::{Catalog, items, tenants};
use crate::refusal;

const TAGS_MAX: usize = 10_000;

fn no_tag(name: &str) -> Refusal {
    refusal(Reason::NotFound, format!("there is no tag {name:?}; see `quayside tag create`"))
}

impl Catalog {
    /// In the order of their names, each with whether it is active.
    pub fn tags(&self, env: &str) -> impl Iterator<Item = (&str, bool)> {
        self.tags
            .get(env)
            .into_iter()
            .flat_map(|tags| &tags.active)
            .map(|(name, &active)| (name.as_str(), active))
    }

    /// Whether it is active, if it exists.
    pub fn tag(&self, env: &str, name: &str) -> Option<bool> {
        self.tags.get(env)?.active.get(name).copied()
    }

    pub fn need_active_tag(&self, env: &str, name: &str) -> Result<(), Refusal> {
        match self.tag(env, name) {
            Some(true) => Ok(()),
            Some(false) => Err(refusal(Reason::Invalid, format!("the tag {name:?} is inactive"))),
            None => Err(no_tag(name)),
        }
    }

    fn need_free_tag(&self, env: &str, name: &str) -> Result<(), Refusal> {
        let Some(active) = self.tag(env, name) else { return Ok(()) };
        let state = if active { "" } else { ", and is inactive" };
        Err(refusal(Reason::Exists, format!("the tag {name:?} exists already{state}")))
    }

    pub(super) fn create_tag(&mut self, env: &str, name: &str) -> Result<(), Refusal> {
        if !self.tenants.environments.contains_key(env) {
            return Err(tenants::no_environment(env));
        }
        self.need_free_tag(env, name)?;
        if self.tags.get(env).is_some_and(|tags| tags.active.len() >= TAGS_MAX) {
            return Err(refusal(Reason::Full, format!("an environment has at most {TAGS_MAX} tags")));
        }
        Arc::make_mut(&mut self.tags).entry(env.to_owned()).or_default().active.insert(name.to_owned(), true);
        Ok(())
    }

    pub(super) fn update_tag(&mut self, request: UpdateTagRequest) -> Result<(), Refusal> {
        let UpdateTagRequest { env, name, new_name, active } = request;
        let was_active = self.tag(&env, &name).ok_or_else(|| no_tag(&name))?;
        let new_name = new_name.unwrap_or_else(|| name.clone());
        if new_name != name {
            self.need_free_tag(&env, &new_name)?;
            for role in items::OF_A_STREAM {
                let has_it = |queue: &&Arc<QueueRecord>| {
                    items::item(queue, role).is_some_and(|it| it.tags.contains(&name))
                };
                let tagged: Vec<_> =
                    self.queues_of(&env).filter(has_it).map(|it| QueueRecord::clone(it)).collect();
                for mut queue in tagged {
                    items::set_tag(items::item_mut(&mut queue, role), &name, false);
                    items::set_tag(items::item_mut(&mut queue, role), &new_name, true);
                    self.put(queue);
                }
            }
        }
        let tags = &mut Arc::make_mut(&mut self.tags).entry(env).or_default().active;
        tags.remove(&name);
        tags.insert(new_name, active.unwrap_or(was_active));
        Ok(())
    }
}
