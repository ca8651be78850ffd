//! SVG charts over one axis of time.

use std::ops::Range;

use maud::{Markup, html};

use crate::SECOND;

const WIDTH: f64 = 1000.0;
/// Room for labels.
const LEFT: f64 = 170.0;
const RIGHT: f64 = 25.0;
const LABEL_CHARS: usize = 24;
const LANE: f64 = 22.0;
const PLOT: f64 = 130.0;

pub struct Chart {
    pub end_us: u64,
}

pub struct Bar {
    pub during: Range<u64>,
    pub label: String,
    pub hue: usize,
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

impl Chart {
    fn x(&self, at_us: u64) -> f64 {
        tenths(LEFT + (WIDTH - LEFT - RIGHT) * at_us.min(self.end_us) as f64 / self.end_us as f64)
    }

    fn seconds(&self, at_us: u64) -> f64 {
        tenths(at_us.min(self.end_us) as f64 / SECOND as f64)
    }

    fn frame(&self, height: f64, content: Markup) -> Markup {
        let round =
            [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].into_iter().chain((0..).map(|power| 3600 << power));
        let step =
            round.map(|seconds| seconds * SECOND).find(|step| self.end_us / step < 12).unwrap_or(SECOND);
        html! {
            svg viewBox=(format!("0 0 {WIDTH} {}", height + 20.0)) role="img" {
                @for at_us in (0..=self.end_us).step_by(step as usize) {
                    line x1=(self.x(at_us)) x2=(self.x(at_us)) y1="0" y2=(height) {}
                    text x=(self.x(at_us)) y=(height + 15.0) text-anchor="middle" {
                        (humantime::format_duration(std::time::Duration::from_micros(at_us)))
                    }
                }
                (content)
            }
        }
    }

    pub fn lanes(&self, lanes: &[(&str, Vec<Bar>)]) -> Markup {
        let content = html! {
            @for ((name, bars), top) in lanes.iter().zip((0..).map(|lane| f64::from(lane) * LANE)) {
                text x=(LEFT - 8.0) y=(top + 15.0) text-anchor="end" {
                    title { (name) }
                    (name.chars().take(LABEL_CHARS).collect::<String>())
                }
                @for bar in bars { (self.bar(bar, top, *name != bar.label)) }
            }
        };
        self.frame(lanes.len() as f64 * LANE, content)
    }

    fn bar(&self, Bar { during, label, hue }: &Bar, top: f64, labelled: bool) -> Markup {
        let (x, width) = (self.x(during.start), tenths(self.x(during.end) - self.x(during.start)).max(2.0));
        html! {
            rect x=(x) y=(top + 2.0) width=(width) height=(LANE - 4.0) fill=(format!("hsl({hue} 55% 42%)")) {
                title { (label) ", from " (self.seconds(during.start)) " s to " (self.seconds(during.end)) " s" }
            }
            @if labelled && width > 30.0 { text.on-bar x=(x + 4.0) y=(top + 15.0) { (label) } }
        }
    }

    pub fn columns(&self, points: &[(u64, f64)], unit: &str) -> Markup {
        let most = points.iter().map(|&(_, value)| value).fold(1.0, f64::max).ceil();
        let content = html! {
            text x=(LEFT - 8.0) y="12" text-anchor="end" { (most) (unit) }
            text x=(LEFT - 8.0) y=(PLOT) text-anchor="end" { "0" }
            @for &(at_us, value) in points.iter().filter(|(_, value)| *value > 0.0) {
                @let height = tenths(value / most * PLOT).max(1.0);
                rect.column x=(self.x(at_us)) y=(tenths(PLOT - height)) width="2" height=(height) {
                    title { (tenths(value)) (unit) " at " (self.seconds(at_us)) " s" }
                }
            }
        };
        self.frame(PLOT, content)
    }
}
