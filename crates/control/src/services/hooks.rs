//! Lifecycle hooks: what a stage waits for, besides tasks and time.

use std::sync::Arc;
use std::time::Duration;

use model::automation::{Delivery, Destination, Function, Lane, Order, id_of};
use model::release::{Hook, HookAction, HookType, Stage, WHOLE};
use model::{Name, Timestamp, named_enum, uuid};
use serde_json::{Map, Value, json};

use super::{DeploymentId, Service, ServiceId, commands};
use crate::automation::deliveries::{self, Attempt};
use crate::{Error, Result, Tx};

/// Begins the source of a hook's deliveries, which ends in its service's id.
pub const HOOK_SOURCE: &str = "hook:";
const USUAL_CALL_BACK: u64 = 30;

#[derive(Clone, Debug, PartialEq)]
pub struct HookRun {
    pub id: String,
    /// Among the release's.
    pub position: usize,
    pub stage: Stage,
    pub status: HookStatus,
    pub expires_at: Timestamp,
    /// Why it has failed, or what holds it up.
    pub trouble: Option<String>,
    /// What its function last asked to be given again.
    pub details: Option<Value>,
}

named_enum! {
    HookStatus {
        AwaitingAction = "AWAITING_ACTION",
        InProgress = "IN_PROGRESS",
        Succeeded = "SUCCEEDED",
        Failed = "FAILED",
        TimedOut = "TIMED_OUT",
    }
}

impl HookRun {
    pub fn is_open(&self) -> bool {
        matches!(self.status, HookStatus::AwaitingAction | HookStatus::InProgress)
    }

    pub(super) fn has_failed(&self, hook: &Hook) -> bool {
        self.status == HookStatus::Failed
            || (self.status == HookStatus::TimedOut
                && hook.timeout_configuration.action == HookAction::Rollback)
    }
}

impl Service {
    fn hook_source(&self) -> Name {
        format!("{HOOK_SOURCE}{}", self.id.0).into()
    }

    /// Those of the stage that it is in.
    pub(super) fn start_hooks(&mut self, tx: &mut Tx<'_>) {
        let Some(progress) = self.progress().cloned() else { return };
        let all = progress.release.lifecycle_hooks.iter().enumerate();
        for (position, hook) in all.filter(|it| it.1.lifecycle_stages.contains(&progress.stage)) {
            let is_pause = hook.target_type == HookType::Pause;
            let run = HookRun {
                id: format!("ecs-hook-{:016x}", tx.rng.u64(..)),
                position,
                stage: progress.stage,
                status: if is_pause { HookStatus::AwaitingAction } else { HookStatus::InProgress },
                expires_at: tx.now + hook.timeout(),
                trouble: None,
                details: hook.hook_details.clone(),
            };
            self.call_hook(tx, &run, Duration::ZERO);
            self.progress_mut().into_iter().for_each(|it| it.hooks.push(run.clone()));
        }
    }

    pub(super) fn cancel_hooks(&self, tx: &mut Tx<'_>) {
        deliveries::cancel(tx, &self.hook_source(), None);
    }

    fn call_hook(&self, tx: &mut Tx<'_>, run: &HookRun, after: Duration) -> Option<()> {
        let hook = self.progress()?.release.lifecycle_hooks.get(run.position)?;
        let function = hook.hook_target_arn.as_ref()?.split(':').nth(6)?;
        let (account, cluster) = (tx.account()?, &tx.clusters.get(&self.cluster)?.name);
        let part = |kind: &str, id: DeploymentId| {
            account.ecs_arn(format_args!("{kind}/{cluster}/{}/{}", self.name, id.digits()))
        };
        let (primary, (production, test)) = (self.deployments.first()?.id, self.shares());
        let weights = |share: u32| {
            let both = [(Some(primary), share), (self.blue().map(|it| it.id), WHOLE - share)];
            let named = both.into_iter().filter_map(|(id, share)| {
                Some((part("service-revision", id?), json!(f64::from(share) / 10.0)))
            });
            Map::from_iter(named)
        };
        let mut payload = json!({
            "executionId": run.id, "lifecycleStage": run.stage,
            "resourceArn": part("service-deployment", primary),
            "executionDetails": {
                "serviceArn": account.service_arn(cluster, &self.name),
                "targetServiceRevisionArn": part("service-revision", primary),
                "productionTrafficWeights": weights(production), "testTrafficWeights": weights(test),
            },
        });
        run.details.iter().for_each(|details| payload["hookDetails"] = details.clone());
        let order = Order {
            role: hook.role_arn.clone(),
            max_age_seconds: hook.timeout().as_secs().try_into().ok()?,
            ..Order::to(Destination::Function(id_of::<Function>(function)))
        };
        let (lane, id) = (Lane::new(&self.hook_source(), &run.id), uuid(tx.rng.u128(..)));
        let call = Delivery::new(lane, id, Arc::new(order), &payload.to_string(), tx.now + after);
        deliveries::queue(tx, call).then_some(())
    }

    fn open_hook(&mut self, id: &str) -> Option<&mut HookRun> {
        self.progress_mut()?.hooks.iter_mut().find(|it| it.id == id && it.is_open())
    }
}

/// Whether the lane is a hook's.
pub(crate) fn hear_from_hook(tx: &mut Tx<'_>, lane: &Lane, attempt: &Attempt) -> bool {
    let Some(id) = lane.source.strip_prefix(HOOK_SOURCE) else { return false };
    let found = id.parse().ok().and_then(|id| tx.services.get(&ServiceId(id)));
    let Some(mut service) = found.map(|it| Service::clone(it)) else { return true };
    let Some(run) = service.open_hook(&lane.target) else { return true };
    let answer = match attempt {
        Attempt::Delivered(text) => serde_json::from_str(text.as_deref().unwrap_or_default()).ok(),
        Attempt::Failed(_) | Attempt::Refused(_) => None,
    };
    let answer: Value = answer.unwrap_or_default();
    (run.status, run.trouble) = match (attempt, answer["hookStatus"].as_str()) {
        // If it is not tried again, its timeout decides.
        (Attempt::Failed(cause), _) => (HookStatus::InProgress, Some(cause.clone())),
        (Attempt::Refused(cause), _) => (HookStatus::Failed, Some(cause.clone())),
        (_, Some("SUCCEEDED")) => (HookStatus::Succeeded, None),
        (_, Some("IN_PROGRESS")) => (HookStatus::InProgress, None),
        (_, Some("FAILED")) => (HookStatus::Failed, Some("Its function answered FAILED.".into())),
        _ => (HookStatus::Failed, Some("Its function's answer has no valid hookStatus.".into())),
    };
    if run.status == HookStatus::InProgress && run.trouble.is_none() {
        for (name, value) in answer["hookDetails"].as_object().into_iter().flatten() {
            if let Value::Object(own) = run.details.get_or_insert_with(|| json!({})) {
                own.insert(name.clone(), value.clone());
            }
        }
        if run.details.take_if(|it| !Hook::can_keep(it)).is_some() {
            (run.status, run.trouble) =
                (HookStatus::Failed, Some("Its hookDetails are too large.".into()));
        } else {
            let (run, seconds) =
                (run.clone(), answer["callBackDelay"].as_u64().unwrap_or(USUAL_CALL_BACK));
            service.call_hook(tx, &run, Duration::from_secs(seconds.max(1)));
        }
    }
    commands::save(tx, service);
    true
}

/// ContinueServiceDeployment.
pub fn continue_deployment(
    tx: &mut Tx<'_>,
    (cluster, name): (&str, &str),
    (id, hook): (DeploymentId, &str),
    action: HookAction,
) -> Result<()> {
    let mut service =
        commands::active(tx, cluster, name).map_err(|_| Error::ServiceDeploymentNotFound)?;
    tx.service_deployment(service.id, id).ok_or(Error::ServiceDeploymentNotFound)?;
    let is_ongoing = service.ongoing == Some(id);
    let run =
        service.open_hook(hook).filter(|it| is_ongoing && it.status == HookStatus::AwaitingAction);
    let run = run.ok_or_else(|| {
        Error::invalid(format!("The deployment is not paused at the hook {hook:.100}."))
    })?;
    (run.status, run.trouble) = match action {
        HookAction::Continue => (HookStatus::Succeeded, None),
        HookAction::Rollback => (HookStatus::Failed, Some("A user asked for a rollback.".into())),
    };
    commands::save(tx, service);
    Ok(())
}
