//! One resource of a task. Nothing of it is stored: both calls can be repeated after a restart.

use model::Timestamp;

use crate::Resource;
use crate::ordering::Gate;
use crate::retry::{Alarm, Retry};
use crate::runtime::{CallError, ResourceCall};

pub const FAILED: &str = "ResourceInitializationError";
/// After this many, a task is forgotten although something of it remains.
const MOST_REFUSED_RELEASES: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Provided,
    Released,
}

#[derive(Debug, Default)]
pub struct ResourceDriver {
    in_flight: Option<Goal>,
    reached: Option<Goal>,
    retry: Retry,
    refused_releases: u32,
    trouble: Option<CallError>,
}

impl ResourceDriver {
    pub fn next(
        &mut self,
        resource: &Resource,
        goal: Goal,
        now: Timestamp,
        alarm: &mut Alarm,
    ) -> Option<ResourceCall> {
        let was_refused =
            goal == Goal::Provided && matches!(self.trouble, Some(CallError::Refused(_)));
        if self.in_flight.is_some() || self.reached == Some(goal) || was_refused {
            return None;
        }
        if goal == Goal::Released && matches!(resource, Resource::Volume(v) if v.is_shared) {
            self.reached = Some(goal);
            return None;
        }
        self.retry.is_due(now, alarm).then_some(())?;
        self.in_flight = Some(goal);
        Some(match goal {
            Goal::Provided => ResourceCall::Provide(resource.clone()),
            Goal::Released => ResourceCall::Release(resource.clone()),
        })
    }

    pub fn finish(&mut self, result: Result<(), CallError>, now: Timestamp) {
        let goal = self.in_flight.take();
        let is_refused = matches!(result, Err(CallError::Refused(_)));
        self.refused_releases += u32::from(is_refused && goal == Some(Goal::Released));
        if result.is_ok() || self.refused_releases == MOST_REFUSED_RELEASES {
            (self.reached, self.retry) = (goal, Retry::default());
        } else {
            self.retry.attempted(now);
        }
        self.trouble = result.err();
    }

    pub fn gate(&self, resource: &Resource) -> Gate {
        match (self.reached, &self.trouble) {
            (Some(Goal::Provided), _) => Gate::Open,
            (_, Some(CallError::Refused(cause))) => Gate::Shut(format!("{FAILED}: {cause}")),
            (_, Some(cause)) if matches!(resource, Resource::Secrets(_)) => {
                Gate::Waiting(Some(format!("Waiting for its secrets: {cause}")))
            }
            (_, Some(cause)) if matches!(resource, Resource::Interface(_)) => {
                Gate::Waiting(Some(format!("Waiting for its network: {cause}")))
            }
            (_, trouble) => Gate::Waiting(trouble.as_ref().map(crate::host::waiting_for_runtime)),
        }
    }

    pub fn is_released(&self) -> bool {
        self.reached == Some(Goal::Released)
    }
}
