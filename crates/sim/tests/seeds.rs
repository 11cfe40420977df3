//! A few seeds. `make sim` runs many.

use std::collections::BTreeSet;

#[test]
fn the_first_seeds_pass_and_reach_the_rare_cases() {
    let marks: BTreeSet<_> =
        (0..25).flat_map(|seed| sim::run(seed, false).marks.into_keys()).collect();
    for rare in [
        "rolling back",
        "is replacing its tasks",
        "AZ Rebalancing in progress",
        "It failed.",
        "did not register",
        "was interrupted",
    ] {
        assert!(marks.contains(rare), "no seed reached '{rare}'");
    }
}

#[test]
fn one_seed_gives_one_trace() {
    assert_eq!(sim::run(100, false), sim::run(100, false));
    assert_ne!(sim::run(100, false).digest, sim::run(101, false).digest);
}

#[test]
fn a_year_of_schedules_fires_as_documented() {
    let marks = sim::automation::a_year_of_schedules(1);
    assert_eq!(marks.values().filter(|count| **count > 0).count(), 5, "{marks:?}");
}

#[test]
fn scaling_does_not_oscillate() {
    (0..2).for_each(sim::automation::days_of_load);
}
