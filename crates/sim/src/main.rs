use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;

use clap::Parser;

/// Runs the simulation, on every core
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this one alone, and print all that happens
    #[arg(long)]
    seed: Option<u64>,
}

/// One seed in a hundred also has a year of schedules, and days of load.
fn run(seed: u64, is_verbose: bool) -> sim::Trace {
    let mut trace = sim::run(seed, is_verbose);
    if seed.is_multiple_of(100) {
        trace.marks.extend(sim::automation::a_year_of_schedules(seed));
        sim::automation::days_of_load(seed);
    }
    trace
}

fn main() -> ExitCode {
    let Arguments { seeds, from, seed } = Arguments::parse();
    if let Some(seed) = seed {
        println!("Seed {seed} passed, with the trace {:016x}.", run(seed, true).digest);
        return ExitCode::SUCCESS;
    }
    let left = Mutex::new(from..from.saturating_add(seeds));
    let next = || left.lock().ok()?.next();
    let run = |seed| (seed, std::panic::catch_unwind(|| run(seed, false)).ok());
    let outcomes: BTreeMap<_, _> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let work = || std::iter::from_fn(next).map(run).collect::<Vec<_>>();
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    });

    let mut marks = BTreeMap::<_, u64>::new();
    for (name, count) in outcomes.values().flatten().flat_map(|trace| &trace.marks) {
        *marks.entry(name).or_default() += count;
    }
    marks.iter().for_each(|(name, count)| println!("{count:>10}  {name}"));
    let failed: Vec<_> = outcomes.iter().filter(|(_, t)| t.is_none()).map(|(s, _)| s).collect();
    println!("{} of {seeds} seeds passed.", outcomes.len() - failed.len());
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("Look at each of {:?} with --seed.", &failed[..failed.len().min(20)]);
    ExitCode::FAILURE
}
