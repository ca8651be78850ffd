//! Holds publishers to their tiers between two checks of the usage.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use quayside_core::usage::is_reached;
use quayside_protocol::v1::Tier;
use tonic::Status;

/// An environment, or `None` for the cluster.
type Scope = Option<String>;

pub fn covers(scope: &Scope, env: &str) -> bool {
    scope.as_ref().is_none_or(|scope| scope == env)
}

struct Quota {
    tier: Tier,
    /// The month's, as this node knows it.
    total: u64,
    has_warned: bool,
}

#[derive(Default)]
pub struct Quotas {
    /// Unless some tier refuses there is nothing to count, and a message takes no lock.
    refuses: AtomicBool,
    by_scope: Mutex<BTreeMap<Scope, Quota>>,
}

impl Quotas {
    /// Counts the messages at once. Those through other nodes are counted at the next check.
    pub fn admit(&self, env: &str, count: u64) -> Result<(), Status> {
        if !self.refuses.load(Relaxed) {
            return Ok(());
        }
        let mut quotas = self.by_scope.lock();
        if let Some(quota) =
            of_env(&mut quotas, env).find(|it| it.tier.refuse && is_reached(&it.tier, it.total))
        {
            let Tier { name, monthly_limit, .. } = &quota.tier;
            return Err(Status::resource_exhausted(format!(
                "the tier {name:?} has reached its monthly limit of {monthly_limit} messages"
            )));
        }
        of_env(&mut quotas, env).for_each(|quota| quota.total += count);
        Ok(())
    }

    /// For admitted messages that a queue did not take.
    pub fn refund(&self, env: &str, count: u64) {
        if count > 0 && self.refuses.load(Relaxed) {
            of_env(&mut self.by_scope.lock(), env).for_each(|it| it.total = it.total.saturating_sub(count));
        }
    }

    /// Takes each tier with the total that a check has found, and returns whether any refuses.
    pub fn set(&self, checked: impl Iterator<Item = (Scope, Tier, u64)>) -> bool {
        let mut quotas = self.by_scope.lock();
        let before = std::mem::take(&mut *quotas);
        for (scope, tier, total) in checked {
            let has_warned = is_reached(&tier, total);
            if has_warned && !before.get(&scope).is_some_and(|quota| quota.has_warned) {
                let scope = scope.as_deref().unwrap_or("the cluster");
                tracing::warn!("{scope} has reached the monthly limit of its tier {:?}", tier.name);
            }
            quotas.insert(scope, Quota { tier, total, has_warned });
        }
        let refuses = quotas.values().any(|quota| quota.tier.refuse);
        self.refuses.store(refuses, Relaxed);
        refuses
    }
}

fn of_env<'a>(quotas: &'a mut BTreeMap<Scope, Quota>, env: &'a str) -> impl Iterator<Item = &'a mut Quota> {
    quotas.iter_mut().filter(move |(scope, _)| covers(scope, env)).map(|(_, quota)| quota)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_message_takes_no_lock_while_no_tier_refuses() {
        let warning = (None, Tier { name: "small".into(), monthly_limit: 1, refuse: false }, 5);
        for tier in [None, Some(warning)] {
            let (quotas, (sender, admitted)) = (Arc::new(Quotas::default()), mpsc::channel());
            quotas.set(tier.into_iter());
            let (_lock, quotas) = (quotas.by_scope.lock(), quotas.clone());
            std::thread::spawn(move || sender.send(quotas.admit("default", 1).is_ok()));
            assert_eq!(admitted.recv_timeout(Duration::from_secs(30)), Ok(true));
        }
    }
}
