//! One container's next call, and what to make of the answer.

use std::time::Duration;

use model::{HealthStatus, NetworkBinding, Timestamp};

use crate::request::request;
use crate::retry::{Alarm, Retry};
use crate::runtime::{Call, CallError, Exit, Observation, Observed, Outcome};
use crate::task::{Container, Phase};
use crate::{ContainerSpec, Settings, TaskSpec};

const USUAL_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const KILLED: i32 = 137;

/// Where a container should get to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// It may take no step yet.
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
    pub has_looked: bool,
    looked_at: Timestamp,
    /// Somebody started it again after it had stopped, and it is charged to no task.
    is_revived: bool,
    inspections: Retry,
    /// The last action, which is not repeated at once even if it seemed to work.
    last_action: Option<(Kind, Retry)>,
    /// Why the last call got no answer.
    pub trouble: Option<String>,
    /// The container was found to have ended with its runtime.
    pub met_restart: bool,
}

impl Driver {
    pub fn doubt(&mut self) {
        self.stale = true;
    }

    /// Whether what is stored is known to be true.
    pub fn is_settled(&self, container: &Container) -> bool {
        self.has_looked
            && self.in_flight.is_none()
            && !(self.stale && container.phase >= Phase::Pulled)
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
        // Before PULLED is stored nothing has been created.
        self.stale &= match container.phase {
            Phase::Pending | Phase::Removed => false,
            Phase::Stopped => container.runtime_id.is_some() && goal != Goal::Removed,
            Phase::Pulled | Phase::Created | Phase::Running => true,
        };
        // Unless the task's file was lost: so nothing is decided without a look.
        self.stale |= container.phase < Phase::Created && !self.has_looked;
        // The runtime tells when health changes, but not what each failed check printed.
        let is_failing =
            container.phase == Phase::Running && container.checked != HealthStatus::Healthy;
        if let Some(check) = spec.config.healthcheck.as_ref().filter(|_| is_failing) {
            let nanos = u64::try_from(check.interval).ok().filter(|nanos| *nanos > 0);
            let interval = nanos.map_or(USUAL_CHECK_INTERVAL, Duration::from_nanos);
            self.stale |=
                alarm.has_come(self.looked_at + interval.max(Duration::from_secs(1)), now);
        }
        // A stop is safe whatever has happened, and must not wait for a look.
        let stops_at_once = (container.phase, goal) == (Phase::Running, Goal::Stopped)
            && container.signalled_at.is_none();
        if self.stale && !stops_at_once {
            self.inspections.is_due(now, alarm).then_some(())?;
            self.stale = false;
            self.in_flight = Some(Kind::Inspect);
            return Some(Call::Inspect);
        }

        let kind = match (container.phase, goal) {
            (Phase::Pulled, Goal::Running) => Kind::Create,
            (Phase::Created, Goal::Running) => Kind::Start,
            (Phase::Running, Goal::Running) if container.awaits_restart => Kind::Start,
            (Phase::Pending | Phase::Pulled, Goal::Stopped) => {
                container.phase = Phase::Stopped;
                return None;
            }
            // A start that timed out could still happen. Once the container is gone, it cannot.
            (Phase::Created, Goal::Stopped) | (Phase::Stopped, Goal::Removed) => Kind::Remove,
            (Phase::Running, Goal::Stopped) => Kind::Stop,
            (Phase::Stopped, _) if self.is_revived => Kind::Stop,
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
        (spec, container): (&ContainerSpec, &mut Container),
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
                (self.has_looked, self.looked_at) = (true, now);
                match container.phase {
                    Phase::Stopped | Phase::Removed => {
                        let state = observation.map(|seen| seen.state);
                        self.is_revived = matches!(state, Some(Observed::Running { .. }));
                    }
                    _ => self.observe(spec, container, observation),
                }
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

    fn observe(
        &mut self,
        spec: &ContainerSpec,
        container: &mut Container,
        seen: Option<Box<Observation>>,
    ) {
        let Some(Observation { id, state, started_at, failed_check }) = seen.map(|seen| *seen)
        else {
            if container.phase >= Phase::Created {
                container
                    .fail("ContainerRuntimeError: the container was removed from the host".into());
            }
            return;
        };
        container.runtime_id = Some(id);
        if container.started_at.is_some() && container.started_at != started_at {
            container.restarts += 1;
            container.probed = HealthStatus::Unknown;
        }
        container.started_at = started_at;
        container.first_started_at = container.first_started_at.or(started_at);
        if failed_check.is_some() && spec.config.healthcheck.is_some() {
            container.failed_check = failed_check;
        }
        match state {
            Observed::Created { error: Some(cause) } => container.fail(cannot_start(&cause)),
            Observed::Created { error: None } => {
                container.phase = container.phase.max(Phase::Created)
            }
            Observed::Running { bindings, address, health } => {
                container.phase = Phase::Running;
                container.awaits_restart = false;
                container.bindings = in_ranges(spec, bindings);
                (container.address, container.checked) = (address, health);
            }
            Observed::Exited(exit) => {
                self.met_restart |= exit.runtime_restarted;
                exited(spec, container, &exit);
            }
        }
    }
}

/// Decided from the runtime's own times, so that a restart of ours decides the same.
fn exited(spec: &ContainerSpec, container: &mut Container, exit: &Exit) {
    let ran_for = exit.at.zip(container.started_at).map(|(end, start)| end - start);
    let was_left_alone = container.signalled_at.is_none();
    container.awaits_restart = was_left_alone
        && !exit.runtime_restarted
        && spec.restart.as_ref().is_some_and(|policy| {
            !policy.ignored_exit_codes.contains(&exit.code) && ran_for >= Some(policy.after)
        });
    if container.awaits_restart {
        container.phase = Phase::Running;
        return;
    }
    container.phase = Phase::Stopped;
    container.exit_code = Some(exit.code);
    container.exited_at = exit.at;
    // A kill of ours may follow a child's, or a neighbour's in the task's cgroup.
    let ended_by_itself =
        was_left_alone || exit.at.is_some_and(|at| Some(at) <= container.signalled_at);
    container.reason = (exit.out_of_memory && exit.code == KILLED && ended_by_itself)
        .then(|| "OutOfMemoryError: Container killed due to memory usage".to_owned());
}

/// Makes one binding of those that belong to a range.
fn in_ranges(spec: &ContainerSpec, bindings: Vec<NetworkBinding>) -> Vec<NetworkBinding> {
    let fold = |binding: NetworkBinding| {
        let range = spec.ports.iter().find(|port| {
            let offset = binding.container_port.checked_sub(port.container);
            port.protocol == binding.protocol && offset.is_some_and(|offset| offset < port.count)
        });
        match range {
            Some(range) if range.container != binding.container_port => None,
            Some(range) => Some(NetworkBinding { count: range.count, ..binding }),
            None => Some(binding),
        }
    };
    bindings.into_iter().filter_map(fold).collect()
}

fn cannot_start(cause: &str) -> String {
    format!("CannotStartContainerError: {cause}")
}
