//! The figures as Markdown tables.

use std::fmt::{self, Display};

use clap::ValueEnum;

use super::broker::Broker;
use super::traffic::Figures;
use super::workload::{Metric, Workload};

/// Of one workload on one broker.
pub struct Outcome {
    pub broker: Broker,
    pub version: String,
    pub workload: Workload,
    /// Sorted by the workload's metric.
    runs: Vec<Figures>,
    peak_mib: u64,
}

impl Outcome {
    pub fn new(
        broker: Broker,
        version: String,
        workload: Workload,
        mut runs: Vec<Figures>,
        peak_mib: u64,
    ) -> Outcome {
        runs.sort_by(|one, other| score(workload, one).total_cmp(&score(workload, other)));
        Outcome { broker, version, workload, runs, peak_mib }
    }

    /// The median of the workload's metric.
    pub fn score(&self) -> f64 {
        score(self.workload, self.median_run())
    }

    /// With the unit, for a time.
    pub fn score_text(&self) -> String {
        text(self.workload.metric(), self.score())
    }

    fn median_run(&self) -> &Figures {
        &self.runs[self.runs.len() / 2]
    }

    fn range_text(&self) -> String {
        let end = |run| text(self.workload.metric(), score(self.workload, &self.runs[run]));
        format!("{} to {}", end(0), end(self.runs.len() - 1))
    }
}

impl Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (work, broker, metric) =
            (self.workload.label(), self.broker.label(), self.workload.metric().label());
        write!(out, "{work:<36}{broker:<16}{:>10} {metric} ({})", self.score_text(), self.range_text())
    }
}

fn score(workload: Workload, figures: &Figures) -> f64 {
    match workload.metric() {
        Metric::Rate => figures.rate,
        Metric::ConfirmP50 => figures.confirm_ms.map_or(f64::NAN, |[p50, _]| p50),
        Metric::EndToEndP99 => figures.end_to_end_ms.map_or(f64::NAN, |[_, p99]| p99),
    }
}

fn text(metric: Metric, score: f64) -> String {
    if metric == Metric::Rate { grouped(score.round() as u64) } else { format!("{score:.2} ms") }
}

fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

/// The outcomes of each workload, which follow one another.
pub fn by_workload(outcomes: &[Outcome]) -> impl Iterator<Item = &[Outcome]> {
    outcomes.chunk_by(|one, other| one.workload == other.workload)
}

pub fn markdown(outcomes: &[Outcome], runs: u32, seconds: u64) -> String {
    let first_on = |broker: &Broker| outcomes.iter().find(|outcome| outcome.broker == *broker);
    let versions = Broker::value_variants().iter().filter_map(first_on);
    let versions: Vec<_> = versions.map(|on| format!("{} ({})", on.broker.label(), on.version)).collect();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let method = format!(
        "{}.\nThree nodes, three replicas and the client on {cores} cores. Each figure is from the median run of {runs}, \
         which publish for {seconds} s.\nEach message arrived once and intact.\n",
        versions.join("; ")
    );
    let tables =
        [goals(outcomes, Broker::Quayside), goals(outcomes, Broker::QuaysideGrpc), details(outcomes)];
    std::iter::once(method).chain(tables.into_iter().flatten()).collect::<Vec<_>>().join("\n")
}

/// `None` unless both `ours` and a peer ran.
fn goals(outcomes: &[Outcome], ours: Broker) -> Option<String> {
    let rows = by_workload(outcomes).filter_map(|outcomes| {
        let on = |broker| outcomes.iter().find(|outcome| outcome.broker == broker);
        let (ours, peers) = (on(ours)?, [on(Broker::Rabbitmq), on(Broker::Nats)]);
        let mut row = vec![
            format!("{} ({})", ours.workload.label(), ours.workload.metric().label()),
            ours.score_text(),
        ];
        row.extend(peers.iter().flat_map(|peer| peer.map(|peer| compare(ours, peer)).unwrap_or_default()));
        peers.iter().any(Option::is_some).then_some(row)
    });
    table(
        &[
            "Work",
            ours.label(),
            Broker::Rabbitmq.label(),
            "Ratio",
            "Goal",
            Broker::Nats.label(),
            "Ratio",
            "Goal",
        ],
        rows,
    )
}

/// The peer's figure, the ratio, and the goal with its verdict.
fn compare(ours: &Outcome, peer: &Outcome) -> [String; 3] {
    let (ratio, is_rate) = (ours.score() / peer.score(), ours.workload.metric() == Metric::Rate);
    let verdict = ours.workload.goal(peer.broker).map(|goal| {
        let is_met = if is_rate { ratio >= goal } else { ratio <= goal };
        format!("{goal}x, {}", if is_met { "met" } else { "**missed**" })
    });
    let unit = if is_rate { "" } else { " the time" };
    [peer.score_text(), format!("{ratio:.2}x{unit}"), verdict.unwrap_or_default()]
}

fn details(outcomes: &[Outcome]) -> Option<String> {
    let delays =
        |delays: Option<[f64; 2]>| delays.map(|[p50, p99]| format!("{p50:.2}, {p99:.2}")).unwrap_or_default();
    let rows = outcomes.iter().map(|outcome| {
        let run = outcome.median_run();
        vec![
            outcome.workload.label().to_owned(),
            outcome.broker.label().to_owned(),
            outcome.range_text(),
            text(Metric::Rate, run.rate),
            delays(run.confirm_ms),
            delays(run.end_to_end_ms),
            format!("{:.2}", run.client_cores),
            format!("{:.2}", run.broker_cores),
            grouped(outcome.peak_mib),
        ]
    });
    let titles = [
        "Work",
        "Broker",
        "All runs",
        "msg/s",
        "Confirm p50, p99 (ms)",
        "End to end p50, p99 (ms)",
        "Client cores",
        "Broker cores",
        "Largest node (MiB)",
    ];
    table(&titles, rows)
}

/// Padded, so that it also reads well in a terminal. `None` if there are no rows.
fn table(titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Option<String> {
    let mut rows: Vec<_> =
        std::iter::once(titles.iter().map(|&title| title.to_owned()).collect()).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..titles.len()).map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| format!("| {cell:<width$} ")).collect::<String>() + "|\n"
    };
    (rows.len() > 2).then(|| rows.iter().map(line).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(broker: Broker, workload: Workload, scores: &[f64]) -> Outcome {
        let run = |&score| Figures { rate: score, confirm_ms: Some([score, 9.0]), ..Figures::default() };
        Outcome::new(broker, "1".into(), workload, scores.iter().map(run).collect(), 0)
    }

    #[test]
    fn a_rate_must_reach_its_goal_and_a_time_must_stay_under_it() {
        let verdict = |workload, ours: &[f64], theirs| {
            let ours = outcome(Broker::Quayside, workload, ours);
            compare(&ours, &outcome(Broker::Rabbitmq, workload, &[theirs])).join(" | ")
        };
        assert_eq!(verdict(Workload::Medium, &[9e4, 1.0, 7e4], 1e4), "10,000 | 7.00x | 7x, met");
        assert_eq!(verdict(Workload::Medium, &[6.9e4], 1e4), "10,000 | 6.90x | 7x, **missed**");
        assert_eq!(verdict(Workload::Single, &[0.5], 1.0), "1.00 ms | 0.50x the time | 0.6x, met");
        assert_eq!(verdict(Workload::Single, &[0.7], 1.0), "1.00 ms | 0.70x the time | 0.6x, **missed**");
    }
}
