//! One run as an HTML page that needs nothing else.

mod chart;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use quayside_core::{CATALOG, GroupId};

use self::chart::{Bar, Chart};
use crate::scenario::node_name;
use crate::{MS, Outcome, Scenario, micros};

pub fn html(scenario: &Scenario, outcome: &Outcome) -> String {
    let title = if scenario.title.is_empty() { "Quayside simulation" } else { &scenario.title };
    let (timeline, chart) = (&outcome.timeline, Chart { end_us: micros(outcome.simulated).max(1) });
    let groups = [(CATALOG, "catalog")]
        .into_iter()
        .chain(outcome.queues.iter().map(|(group, name)| (*group, &**name)));
    let leaders: Vec<_> = groups.map(|(group, name)| (name, terms(group, outcome))).collect();
    let faults = timeline.faults.iter().map(|struck| {
        let bar = Bar { during: struck.during.clone(), label: struck.what.clone(), hue: 8 };
        (struck.what.as_str(), vec![bar])
    });
    let backlog = timeline.samples.iter().map(|sample| (sample.at_us, sample.backlog as f64));
    let latency =
        timeline.samples.iter().filter_map(|it| Some((it.at_us, it.worst_latency_us? as f64 / MS as f64)));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                (verdict(scenario, outcome))
                h2 { "Leaders" }
                (chart.lanes(&leaders))
                h2 { "Faults" }
                @if timeline.faults.is_empty() { p { "None." } } @else { (chart.lanes(&faults.collect::<Vec<_>>())) }
                h2 { "Backlog" }
                p { "Messages and batches that are ready or unacknowledged." }
                (chart.columns(&backlog.collect::<Vec<_>>(), ""))
                h2 { "Latency" }
                (percentiles(outcome))
                @if !timeline.latency.is_empty() { (chart.columns(&latency.collect::<Vec<_>>(), " ms")) }
                details { summary { "Replicas at the end" } pre { (outcome.replicas.join("\n")) } }
                details { summary { "Scenario" } pre { (scenario.to_toml()) } }
            }
        }
    };
    page.into_string()
}

fn verdict(scenario: &Scenario, outcome: &Outcome) -> Markup {
    html! {
        @match &outcome.violation {
            None => p.held { "All guarantees held." },
            Some(violation) => p.broken { (violation) },
        }
        p {
            (scenario.all_nodes()) " nodes, seed " (scenario.seed) ", "
            (format!("{:.1} simulated seconds, trace {:016x}", outcome.simulated.as_secs_f64(), outcome.trace))
        }
        ul { @for line in &outcome.summary { li { (line) } } }
    }
}

fn percentiles(outcome: &Outcome) -> Markup {
    let latency = &outcome.timeline.latency;
    let [median, high, worst] =
        [0.5, 0.99, 1.0].map(|share| latency.value_at_quantile(share) as f64 / MS as f64);
    html! {
        @if latency.is_empty() {
            p { "No publisher had a confirm." }
        } @else {
            p {
                (format!("From publish to confirm: median {median:.1} ms, 99th percentile {high:.1} ms, worst {worst:.0} ms. "))
                "The chart shows the worst of each moment."
            }
        }
    }
}

/// Each leader's time ends when it stops, or when the next one serves.
fn terms(group: GroupId, outcome: &Outcome) -> Vec<Bar> {
    let mut bars: Vec<Bar> = Vec::new();
    for change in outcome.timeline.leaders.iter().filter(|change| change.group.is_none_or(|its| its == group))
    {
        let label = node_name(change.node);
        if let Some(last) = bars.last_mut().filter(|last| change.serves || last.label == label) {
            last.during.end = last.during.end.min(change.at_us);
        }
        if change.serves {
            bars.push(Bar { during: change.at_us..u64::MAX, label, hue: (210 + change.node * 137) % 360 });
        }
    }
    bars
}
