//! Runs many seeds, and shrinks one that fails.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use crate::history::Violation;
use crate::paths::Paths;
use crate::{Scenario, run};

#[derive(Default)]
pub struct Sweep {
    pub passed: u64,
    /// In the order of their seeds.
    pub failures: Vec<(u64, Violation)>,
    pub simulated: Duration,
    pub events: u64,
    pub paths: Paths,
    /// Of all runs, whatever their order.
    pub trace: u64,
}

/// Starts no more seeds once `failures_max` have failed.
pub fn sweep(seeds: Range<u64>, threads: usize, failures_max: usize, on_seed: &(dyn Fn() + Sync)) -> Sweep {
    let shared = Mutex::new((seeds, Sweep::default()));
    let lock = || shared.lock().expect("runs catch their panics");
    let next = || {
        let (seeds, sweep) = &mut *lock();
        seeds.next().filter(|_| sweep.failures.len() < failures_max)
    };
    let work = || {
        while let Some(seed) = next() {
            let outcome = run(&Scenario::from_seed(seed), &|_| {});
            let (_, sweep) = &mut *lock();
            sweep.passed += u64::from(outcome.violation.is_none());
            sweep.failures.extend(outcome.violation.map(|violation| (seed, violation)));
            sweep.simulated += outcome.simulated;
            sweep.events += outcome.events;
            sweep.paths.add(&outcome.paths);
            sweep.trace = sweep.trace.wrapping_add(outcome.trace);
            on_seed();
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let mut sweep = std::mem::take(&mut lock().1);
    sweep.failures.sort_by_key(|(seed, _)| *seed);
    sweep
}

/// The scenario with only the faults of these numbers, counted from 1.
pub fn with_faults(scenario: &Scenario, numbers: &[usize]) -> Scenario {
    let kept = scenario.faults.iter().zip(1..).filter(|(_, number)| numbers.contains(number));
    Scenario { faults: kept.map(|(fault, _)| fault.clone()).collect(), ..scenario.clone() }
}

/// The numbers of faults with which `checker` still objects, and without any one of which it does not.
pub fn shrink(scenario: &Scenario, checker: &str) -> Vec<usize> {
    fewest((1..=scenario.faults.len()).collect(), |numbers| {
        run(&with_faults(scenario, numbers), &|_| {}).violation.is_some_and(|it| it.checker == checker)
    })
}

/// Drops ever shorter stretches, and then single items until none can go.
fn fewest(mut items: Vec<usize>, fails: impl Fn(&[usize]) -> bool) -> Vec<usize> {
    let mut stretch = items.len().max(1);
    loop {
        let (before, mut start) = (items.len(), 0);
        while start < items.len() {
            let fewer = [&items[..start], &items[items.len().min(start + stretch)..]].concat();
            if fails(&fewer) {
                items = fewer;
            } else {
                start += stretch;
            }
        }
        if stretch == 1 && items.len() == before {
            return items;
        }
        stretch = stretch.div_ceil(2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinks_to_the_faults_that_matter() {
        let needs =
            |needed: &'static [usize]| move |items: &[usize]| needed.iter().all(|it| items.contains(it));
        assert_eq!(fewest((1..=20).collect(), needs(&[3, 4, 17])), [3, 4, 17]);
        assert_eq!(fewest((1..=20).collect(), needs(&[])), [0; 0]);
    }
}
