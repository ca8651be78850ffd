//! The `quayside-sim` command.

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser};
use cpu_time::ProcessTime;
use indicatif::{ProgressBar, ProgressStyle};
use quayside_sim::history::Violation;
use quayside_sim::sweep::{shrink, sweep, with_faults};
use quayside_sim::{Scenario, report, run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a Quayside cluster under simulated faults, and checks its guarantees.
///
/// Exit status: 0 all held, 1 one was broken, 2 wrong call.
#[derive(Parser)]
#[command(version, group(ArgGroup::new("what").required(true).multiple(true).args(["scenario", "seed", "seeds"])))]
struct Arguments {
    /// A scenario file, such as those in cluster-config/scenarios
    scenario: Option<PathBuf>,
    /// Run the scenario that this seed draws, or the file's with this seed
    #[arg(long)]
    seed: Option<u64>,
    /// Run the scenarios of seeds A up to, but not including, B
    #[arg(long, value_name = "A..B", value_parser = seed_range)]
    #[arg(conflicts_with_all = ["scenario", "seed", "faults", "report", "print", "log"])]
    seeds: Option<Range<u64>>,
    /// Keep only the faults with these numbers, counted from 1; 0 keeps none
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    faults: Option<Vec<usize>>,
    /// Write an HTML report of the run
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the scenario as a file, and do not run it
    #[arg(long, conflicts_with = "report")]
    print: bool,
    /// Print each event that each machine handles
    #[arg(long)]
    log: bool,
    /// Seeds to run at once [default: one per core]
    #[arg(long, requires = "seeds")]
    threads: Option<std::num::NonZeroUsize>,
    /// List all seeds that fail, instead of stopping at the first
    #[arg(long, requires = "seeds")]
    keep_going: bool,
}

fn seed_range(text: &str) -> Result<Range<u64>> {
    let (start, end) = text.split_once("..").context("write it as A..B")?;
    let seeds = start.parse()?..end.parse()?;
    ensure!(seeds.start < seeds.end, "B must be greater than A");
    Ok(seeds)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let held = match arguments.seeds.clone() {
        Some(seeds) => Ok(run_many(seeds, &arguments)),
        None => run_one(&arguments),
    };
    held.map(|held| ExitCode::from(u8::from(!held))).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn progress_bar(length: u64, unit: &str) -> ProgressBar {
    let template = format!("{{wide_bar}} {{pos}}/{{len}} {unit}, {{eta}} left");
    ProgressBar::new(length)
        .with_style(ProgressStyle::with_template(&template).expect("the template is valid"))
}

fn print_speed(simulated: Duration, events: u64, started: ProcessTime) {
    let (seconds, cpu) = (simulated.as_secs_f64(), started.elapsed().as_secs_f64());
    println!(
        "simulated {seconds:.0} s in {cpu:.2} s of CPU: {:.0}x real time, {events} events, {:.0} events/s",
        seconds / cpu,
        events as f64 / cpu
    );
}

/// `command` runs the scenario with all its faults.
fn print_shrunk(scenario: &Scenario, violation: &Violation, command: &str) {
    // The first run has shown where a panic is.
    std::panic::set_hook(Box::new(|_| {}));
    let numbers = shrink(scenario, violation.checker);
    println!("it still fails with {} of its {} faults", numbers.len(), scenario.faults.len());
    let list = numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    println!("replay: {command} --faults {}", if list.is_empty() { "0" } else { &list });
}

fn run_one(arguments: &Arguments) -> Result<bool> {
    let (mut scenario, mut command) = match &arguments.scenario {
        None => (Scenario::from_seed(arguments.seed.unwrap_or(0)), "quayside-sim".to_owned()),
        Some(path) => {
            let read = || Scenario::from_toml(&std::fs::read_to_string(path)?);
            let scenario = read().with_context(|| path.display().to_string())?;
            (scenario, format!("quayside-sim {}", shlex::try_quote(&path.to_string_lossy())?))
        }
    };
    scenario.seed = arguments.seed.unwrap_or(scenario.seed);
    command += &format!(" --seed {}", scenario.seed);
    if let Some(numbers) = &arguments.faults {
        let count = scenario.faults.len();
        ensure!(numbers.iter().all(|&number| number <= count), "the scenario has only {count} faults");
        scenario = with_faults(&scenario, numbers);
    }
    if arguments.print {
        print!("{}", scenario.to_toml());
        return Ok(true);
    }
    let (bar, started) = (progress_bar(scenario.duration.as_secs(), "simulated seconds"), ProcessTime::now());
    let log =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).without_time().with_target(false);
    let logging = arguments.log.then(|| tracing::subscriber::set_default(log.with_level(false).finish()));
    let outcome = run(&scenario, &|now| bar.set_position(now.as_secs()));
    drop(logging);
    bar.finish_and_clear();
    outcome.summary.iter().for_each(|line| println!("{line}"));
    print_speed(outcome.simulated, outcome.events, started);
    if scenario.steady {
        println!("the longest plan took {:.1} ms", outcome.longest_plan.as_secs_f64() * 1e3);
    }
    match &outcome.violation {
        None => println!("all guarantees held"),
        Some(violation) => {
            outcome.replicas.iter().for_each(|line| println!("{line}"));
            println!("FAILED at {:.3} s: {violation}", outcome.simulated.as_secs_f64());
            if arguments.faults.is_none() {
                print_shrunk(&scenario, violation, &command);
            }
        }
    }
    if let Some(path) = &arguments.report {
        let page = report::html(&scenario, &outcome);
        std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
    }
    println!("trace {:016x}", outcome.trace);
    Ok(outcome.violation.is_none())
}

fn run_many(seeds: Range<u64>, arguments: &Arguments) -> bool {
    let threads = arguments.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let (bar, started) = (progress_bar(seeds.end - seeds.start, "seeds"), ProcessTime::now());
    let sweep = sweep(seeds, threads, if arguments.keep_going { usize::MAX } else { 1 }, &|| bar.inc(1));
    bar.finish_and_clear();
    println!("{} seeds passed, {} failed", sweep.passed, sweep.failures.len());
    print_speed(sweep.simulated, sweep.events, started);
    for (seed, violation) in &sweep.failures {
        println!("FAILED seed {seed}: {violation}");
    }
    if let Some((seed, violation)) = sweep.failures.first() {
        print_shrunk(&Scenario::from_seed(*seed), violation, &format!("quayside-sim --seed {seed}"));
        return false;
    }
    let unreached: Vec<_> = sweep.paths.unreached().iter().map(ToString::to_string).collect();
    println!(
        "rare paths never reached: {}",
        if unreached.is_empty() { "none".into() } else { unreached.join(", ") }
    );
    println!("trace {:016x}", sweep.trace);
    true
}
