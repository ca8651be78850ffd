//! Inbound messages by month, gathered from the queues that count them, and the tiers that limit them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use quayside_core::usage::{self, is_reached};
use quayside_protocol::internal::{Usage, query::Question};
use quayside_protocol::v1::{GetUsageResponse, UsageDay};
use tonic::Status;

use super::quotas::covers;
use super::{Api, listings};

/// How often the tiers are checked: while one refuses, and while all only warn.
const REFUSING_CHECK: Duration = Duration::from_secs(5);
const WARNING_CHECK: Duration = Duration::from_secs(300);
const EPOCH: Date = Date::constant(1970, 1, 1);

fn today() -> Date {
    EPOCH + (Timestamp::now().as_millisecond() / usage::DAY_MS as i64).days()
}

fn day_number(date: Date) -> u32 {
    (date - EPOCH).get_days().max(0) as u32
}

fn days_of(month: Date) -> Range<u32> {
    day_number(month.first_of_month())..day_number(month.last_of_month()) + 1
}

impl Api {
    /// By environment, with the number of queues that did not answer.
    async fn gather_usage(&self, wanted: impl Fn(&str) -> bool) -> (BTreeMap<String, Usage>, u64) {
        let catalog = self.node.view().catalog;
        let present = catalog.tenants.environments.keys().map(|env| (env.clone(), Usage::default()));
        let mut sums: BTreeMap<_, _> = present.chain(BTreeMap::clone(&catalog.past_usage)).collect();
        sums.retain(|env, _| wanted(env));
        let queues: Vec<_> = catalog.queues.values().filter(|queue| wanted(&queue.env)).collect();
        let asked: Vec<_> = queues
            .iter()
            .map(|queue| listings::ask(&self.node, queue.group, Question::Usage(true)))
            .collect();
        let mut unanswered = 0;
        for (queue, answer) in queues.iter().zip(join_all(asked).await) {
            match answer.and_then(|answer| answer.usage) {
                Some(counted) => usage::add(sums.entry(queue.env.clone()).or_default(), &counted),
                None => unanswered += 1,
            }
        }
        (sums, unanswered)
    }

    /// `env` is `None` for the whole cluster.
    pub async fn usage_report(&self, env: Option<&str>, month: &str) -> Result<GetUsageResponse, Status> {
        let first = match month {
            "" => today().first_of_month(),
            _ => Date::strptime("%Y-%m-%d", format!("{month}-01"))
                .map_err(|_| Status::invalid_argument("give the month as in 2027-01"))?,
        };
        let (sums, queues_unanswered) = self.gather_usage(|name| env.is_none_or(|env| env == name)).await;
        let (mut days, mut total) = (Vec::new(), 0);
        for date in first.series(1.day()).take_while(|&date| date <= first.last_of_month().min(today())) {
            let day = day_number(date);
            let messages = sums.values().map(|sum| usage::total(sum, day..day + 1)).sum();
            total += messages;
            days.push(UsageDay { date: date.to_string(), messages, running_total: total });
        }
        let tenants = self.node.view().catalog.tenants.clone();
        let tier = env
            .map_or(tenants.cluster.as_ref(), |env| tenants.environments.get(env))
            .and_then(|it| it.tier.clone());
        Ok(GetUsageResponse {
            month: first.strftime("%Y-%m").to_string(),
            limit_reached: tier.as_ref().is_some_and(|tier| is_reached(tier, total)),
            environments: sums
                .into_iter()
                .map(|(env, sum)| (env, usage::total(&sum, days_of(first))))
                .collect(),
            days,
            total,
            tier,
            queues_unanswered,
        })
    }

    /// Returns whether any tier refuses.
    pub async fn check_quotas(&self) -> bool {
        let tenants = self.node.view().catalog.tenants.clone();
        let scopes = tenants
            .environments
            .values()
            .map(|it| (Some(it.name.clone()), it))
            .chain(tenants.cluster.iter().map(|it| (None, it)));
        let tiers: BTreeMap<_, _> =
            scopes.filter_map(|(scope, it)| Some((scope, it.tier.clone()?))).collect();
        let (sums, _) = self
            .gather_usage(|env| tiers.contains_key(&None) || tiers.contains_key(&Some(env.to_owned())))
            .await;
        if !Arc::ptr_eq(&tenants, &self.node.view().catalog.tenants) {
            // The check that this change starts will set them.
            return true;
        }
        self.quotas.set(tiers.into_iter().map(|(scope, tier)| {
            let counted = sums.iter().filter(|(env, _)| covers(&scope, env));
            let total = counted.map(|(_, sum)| usage::total(sum, days_of(today()))).sum();
            (scope, tier, total)
        }))
    }

    pub async fn watch_quotas(self) {
        loop {
            let tenants = self.node.view().catalog.tenants.clone();
            let pause = if self.check_quotas().await { REFUSING_CHECK } else { WARNING_CHECK };
            drop(
                tokio::time::timeout(
                    pause,
                    self.node.view_when(|view| !Arc::ptr_eq(&view.catalog.tenants, &tenants)),
                )
                .await,
            );
        }
    }
}
