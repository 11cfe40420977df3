//! When to probe a container, and what the answers add up to.

use std::time::Duration;

use model::{HealthStatus, Probe, Timestamp};

use crate::retry::Alarm;
use crate::task::{Container, Phase};

/// While it is starting, so that whatever waits for it is released promptly.
const EAGER_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct Prober {
    in_flight: bool,
    last_at: Option<Timestamp>,
    failures: u32,
}

impl Prober {
    pub fn has_answered(&self) -> bool {
        self.last_at.is_some()
    }

    /// Whether to probe now.
    pub fn is_due(
        &mut self,
        probe: &Probe,
        container: &Container,
        now: Timestamp,
        alarm: &mut Alarm,
    ) -> bool {
        let runs = container.phase == Phase::Running && !container.awaits_restart;
        if self.in_flight || !runs || container.signalled_at.is_some() {
            return false;
        }
        let eager = is_starting(probe, container, now).then_some(EAGER_INTERVAL);
        let interval = probe.interval.min(eager.unwrap_or(Duration::MAX));
        // The first test is for a clock that has stepped back.
        self.in_flight =
            self.last_at.is_none_or(|at| at > now || alarm.has_come(at + interval, now));
        self.in_flight
    }

    pub fn finish(
        &mut self,
        probe: &Probe,
        container: &mut Container,
        result: Result<(), String>,
        now: Timestamp,
    ) {
        (self.in_flight, self.last_at) = (false, Some(now));
        if container.phase != Phase::Running || container.signalled_at.is_some() {
            return;
        }
        let Err(output) = result else {
            (self.failures, container.probed) = (0, HealthStatus::Healthy);
            return;
        };
        container.failed_check = Some(output);
        self.failures =
            if is_starting(probe, container, now) { 0 } else { self.failures.saturating_add(1) };
        if self.failures >= probe.retries {
            container.probed = HealthStatus::Unhealthy;
        }
    }
}

fn is_starting(probe: &Probe, container: &Container, now: Timestamp) -> bool {
    container.probed == HealthStatus::Unknown
        && container.started_at.is_some_and(|at| now < at + probe.start_period)
}
