//! `cargo fuzz run --sanitizer none template fuzz/corpus/template e2e/fixtures/cdk -- -max_total_time=60`
#![no_main]

use stacks::plan::{Plan, validate};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let is_valid = validate(text).is_ok();
    let Ok(mut plan) = Plan::read(text, Default::default(), Default::default()) else { return };
    if std::mem::take(&mut plan.problems).into_result().is_ok() {
        assert!(is_valid);
        for name in plan.resources.keys() {
            let _ = plan.specify(name, &|name, _| Some(name.into()));
        }
    }
});
