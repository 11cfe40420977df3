//! A whole cluster from one seed: the real `control` and `engine`, over a fake runtime, network,
//! clock and store.
//!
//! A run has three acts. Faults and random API calls come together, while `checks` watch every
//! change. Then the faults end but for one dead host, and each service must be steady or say why not. Then an operator
//! mends what was asked amiss, and everything must be exactly as it should.
//!
//! One seed in three is elastic: it starts with no host, and its capacity providers launch them.
#![expect(clippy::unwrap_used, reason = "a panic is how a run fails")]

pub mod automation;
mod catalogue;
mod checks;
mod clock;
mod cloud;
mod faults;
mod groups;
mod host;
mod network;
mod operator;
mod server;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use world::World;

const TURMOIL: Duration = Duration::from_secs(240);
/// Longer than a protection, a manifest's period or the longest back-off, and what follows each.
const CALM: Duration = Duration::from_secs(420);

/// What a run that passed went through.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// Of every durable write, with its time.
    pub digest: u64,
    /// How often each rare thing happened, to show that the seeds reach it.
    pub marks: BTreeMap<&'static str, u64>,
}

/// Panics at the first broken rule.
pub fn run(seed: u64, is_verbose: bool) -> Trace {
    let mut world = World::new(seed, is_verbose);
    world.run_for(TURMOIL);

    world.end_faults();
    world.run_for(CALM);
    if world.is_elastic {
        let before = world.server.snapshot().machines().map(|machine| machine.id).collect();
        world.run_for(CALM);
        checks::capacity::does_not_oscillate(&before, world.server.snapshot());
    }
    checks::convergence::steady_or_explained(world.server.snapshot(), world.clock.now);
    world.server.check_sweep(&world.clock);

    world.revive_all();
    world.run_for(Duration::from_secs(60));
    operator::mend(&mut world);
    world.run_for(CALM);
    checks::convergence::exact(world.server.snapshot(), &world.hosts);
    checks::capacity::exact(world.server.snapshot(), &world.cloud);
    world.server.check_promises();

    let digest = world.clock.trace.digest;
    world.run_for(Duration::from_secs(60));
    assert_eq!(world.clock.trace.digest, digest, "something changes although all is well");
    world.clock.trace
}
