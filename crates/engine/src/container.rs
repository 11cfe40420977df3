//! One container's next call, and what to make of the answer.

use std::time::Duration;

use model::Timestamp;

use crate::request::request;
use crate::retry::{Alarm, Retry};
use crate::runtime::{Call, CallError, Observation, Observed, Outcome};
use crate::task::{Container, Phase};
use crate::{ContainerSpec, Settings, TaskSpec};

const KILLED: i32 = 137;

/// Where a container should get to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// It should run, but may take no step yet.
    Held,
    Running,
    Stopped,
    Removed,
}

pub struct Situation<'a> {
    pub settings: &'a Settings,
    pub task: &'a TaskSpec,
    pub spec: &'a ContainerSpec,
    pub goal: Goal,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Create,
    Start,
    Inspect,
    Stop,
    Remove,
}

/// Makes one call at a time on one container. It is not stored: a new one starts by inspecting.
#[derive(Debug, Default)]
pub struct Driver {
    in_flight: Option<Kind>,
    /// What is stored may no longer be true.
    stale: bool,
    /// Whether the runtime has said if the container exists.
    has_looked: bool,
    inspections: Retry,
    /// The last action, which is not repeated at once even if it seemed to work.
    last_action: Option<(Kind, Retry)>,
    /// Why the last call got no answer.
    pub trouble: Option<String>,
}

impl Driver {
    pub fn doubt(&mut self) {
        self.stale = true;
    }

    pub fn next(
        &mut self,
        container: &mut Container,
        situation: &Situation<'_>,
        alarm: &mut Alarm,
    ) -> Option<Call> {
        let &Situation { settings, task, spec, goal, now } = situation;
        if self.in_flight.is_some() {
            return None;
        }
        // Before PULLED is stored nothing has been created, and after STOPPED nothing changes.
        self.stale &= (Phase::Pulled..=Phase::Running).contains(&container.phase);
        // Unless the task's file was lost: so nothing is called stopped without a look.
        self.stale |= goal == Goal::Stopped && container.phase < Phase::Created && !self.has_looked;
        if self.stale {
            self.inspections.is_due(now, alarm).then_some(())?;
            self.stale = false;
            self.in_flight = Some(Kind::Inspect);
            return Some(Call::Inspect);
        }

        let kind = match (container.phase, goal) {
            (Phase::Pulled, Goal::Running) => Kind::Create,
            (Phase::Created, Goal::Running) => Kind::Start,
            (Phase::Pending | Phase::Pulled, Goal::Stopped) => {
                container.phase = Phase::Stopped;
                return None;
            }
            // A start that timed out could still happen. Once the container is gone, it cannot.
            (Phase::Created, Goal::Stopped) | (Phase::Stopped, Goal::Removed) => Kind::Remove,
            (Phase::Running, Goal::Stopped) => Kind::Stop,
            _ => return None,
        };
        match &self.last_action {
            Some((last, retry)) if *last == kind => retry.is_due(now, alarm).then_some(())?,
            _ => self.last_action = Some((kind, Retry::default())),
        }
        self.in_flight = Some(kind);
        Some(match kind {
            Kind::Create => Call::Create(Box::new(request(settings, task, spec))),
            Kind::Start => Call::Start,
            Kind::Inspect => Call::Inspect,
            Kind::Remove => Call::Remove,
            Kind::Stop => {
                let own =
                    spec.stop_timeout_seconds.map(|seconds| Duration::from_secs(seconds.into()));
                let waited = now - *container.signalled_at.get_or_insert(now);
                Call::Stop { grace: own.unwrap_or(settings.stop_timeout).saturating_sub(waited) }
            }
        })
    }

    pub fn finish(
        &mut self,
        container: &mut Container,
        result: Result<Outcome, CallError>,
        now: Timestamp,
    ) {
        let Some(kind) = self.in_flight.take() else { return };
        match (kind, &mut self.last_action) {
            (Kind::Inspect, _) if result.is_ok() => self.inspections = Retry::default(),
            (Kind::Inspect, _) | (_, None) => self.inspections.attempted(now),
            (_, Some((_, retry))) => retry.attempted(now),
        }
        self.trouble = result.as_ref().err().map(CallError::to_string);

        match (kind, result) {
            (_, Ok(Outcome::Inspected(observation))) => {
                self.has_looked = true;
                observe(container, observation);
            }
            (_, Ok(Outcome::Created { id })) => {
                container.phase = Phase::Created;
                container.runtime_id = Some(id);
            }
            (Kind::Remove, Ok(Outcome::Done)) => container.phase = Phase::Removed,
            (Kind::Create, Err(CallError::Refused(cause))) => {
                container.fail(format!("CannotCreateContainerError: {cause}"));
            }
            (Kind::Start, Err(CallError::Refused(cause))) => container.fail(cannot_start(&cause)),
            (_, Ok(Outcome::Done) | Err(_)) => self.stale = true,
        }
    }
}

fn observe(container: &mut Container, observation: Option<Observation>) {
    let Some(Observation { id, state }) = observation else {
        if container.phase >= Phase::Created {
            container.fail("ContainerRuntimeError: the container was removed from the host".into());
        }
        return;
    };
    container.runtime_id = Some(id);
    match state {
        Observed::Created { error: Some(cause) } => container.fail(cannot_start(&cause)),
        Observed::Created { error: None } => container.phase = container.phase.max(Phase::Created),
        Observed::Running { bindings } => {
            container.phase = Phase::Running;
            container.bindings = bindings;
        }
        Observed::Exited { code, out_of_memory, at } => {
            container.phase = Phase::Stopped;
            container.exit_code = Some(code);
            container.exited_at = at;
            container.reason = (out_of_memory && code == KILLED)
                .then(|| "OutOfMemoryError: Container killed due to memory usage".to_owned());
        }
    }
}

fn cannot_start(cause: &str) -> String {
    format!("CannotStartContainerError: {cause}")
}
