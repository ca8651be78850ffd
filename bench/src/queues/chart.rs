//! The figures as an SVG bar chart: a panel for each workload, on a scale of its own that starts at zero.

use super::broker::Broker;
use super::report::{Outcome, by_workload};
use super::workload::Metric;

const COLUMNS: usize = 2;
const MARGIN: usize = 16;
const LINE: usize = 22;
const LABEL_WIDTH: usize = 105;
const BAR_WIDTH: usize = 250;
const PANEL_WIDTH: usize = LABEL_WIDTH + BAR_WIDTH + 85;

pub fn svg(outcomes: &[Outcome]) -> String {
    let panels: Vec<_> = by_workload(outcomes).collect();
    let panel_height = (panels.iter().map(|panel| panel.len()).max().unwrap_or(0) + 2) * LINE;
    let width = panels.len().min(COLUMNS) * PANEL_WIDTH + 2 * MARGIN;
    let height = panels.len().div_ceil(COLUMNS) * panel_height + MARGIN;
    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}""#),
        format!(r#" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    for (index, outcomes) in panels.iter().enumerate() {
        let (left, top) = (MARGIN + index % COLUMNS * PANEL_WIDTH, MARGIN + index / COLUMNS * panel_height);
        lines.push(format!(r#"<g transform="translate({left} {top})">"#));
        lines.extend(panel(outcomes));
        lines.push("</g>".to_owned());
    }
    lines.join("\n") + "\n</svg>\n"
}

fn panel(outcomes: &[Outcome]) -> Vec<String> {
    let (work, metric) = (outcomes[0].workload.label(), outcomes[0].workload.metric());
    let hint = if metric == Metric::Rate { "" } else { ", less is better" };
    let mut lines = vec![format!(
        r#"<text y="12"><tspan font-weight="bold">{work}</tspan> ({}{hint})</text>"#,
        metric.label()
    )];
    let largest = outcomes.iter().map(Outcome::score).fold(0.0, f64::max);
    for (row, outcome) in outcomes.iter().enumerate() {
        let (top, length) =
            ((row + 1) * LINE, (outcome.score() / largest * BAR_WIDTH as f64).ceil() as usize);
        let (baseline, colour) = (top + 12, colour(outcome.broker));
        lines.extend([
            format!(r#"<text y="{baseline}">{}</text>"#, outcome.broker.label()),
            format!(r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{length}" height="16" fill="{colour}"/>"#),
            format!(
                r#"<text x="{}" y="{baseline}">{}</text>"#,
                LABEL_WIDTH + length + 6,
                outcome.score_text()
            ),
        ]);
    }
    lines
}

fn colour(broker: Broker) -> &'static str {
    match broker {
        Broker::Rabbitmq => "#e69f00",
        Broker::Nats => "#999999",
        Broker::Quayside => "#0072b2",
        Broker::QuaysideGrpc => "#56b4e9",
    }
}
