//! `cargo fuzz run --sanitizer none query -- -max_total_time=60`
#![no_main]

use model::query::{Expression, Host};
use model::{HealthStatus, InstanceId, Timestamp};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(expression) = text.parse::<Expression>() else { return };
    let host = Host {
        id: InstanceId(1),
        attributes: &[("a".into(), Some("1.5".into())), ("b".into(), None)].into(),
        groups: &[("g".into(), 1)].into(),
        running_tasks: 1,
        is_connected: true,
        agent_version: Some("1.2.3"),
        registered_at: Timestamp(0),
        runtime: HealthStatus::Healthy,
    };
    // Only the limits on length and depth can refuse its negation.
    match format!("not ({text})").parse::<Expression>() {
        Ok(negation) => assert_ne!(negation.matches(&host), expression.matches(&host)),
        Err(error) => assert!(error.0.contains("at most"), "{error}"),
    }
});
