//! RunTask and StartTask.

use std::time::Duration;

use model::capacity::ProviderStrategy;
use model::{InstanceId, LaunchType, Name, TaskId, Timestamp};

use super::{Launch, Launcher, Task, Template};
use crate::agenda::Next;
use crate::capacity::providers::choose_strategy;
use crate::clusters::{Cluster, ClusterId};
use crate::definitions::{Definition, Selector};
use crate::placement::{self, Explanation, Failure, Reason};
use crate::{Error, Result, State, Tx, network, retention};

const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// One entry for each task that was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launched {
    pub tasks: Vec<TaskId>,
    pub failures: Vec<Failure>,
}

/// A `clientToken`, and a digest of the rest of its request.
#[derive(Clone, Debug, PartialEq)]
pub struct Idempotency {
    pub token: String,
    pub fingerprint: String,
}

pub type TokenKey = (ClusterId, String);

/// The answer to give again. It is committed with the tasks that it guards.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientToken {
    pub key: TokenKey,
    pub fingerprint: String,
    pub launched: Launched,
    pub used_at: Timestamp,
    /// The latest stop of those of its tasks that have left the state.
    pub last_stop_at: Option<Timestamp>,
}

pub fn run(
    tx: &mut Tx<'_>,
    cluster: &str,
    definition: &Selector,
    launch: Launch,
    count: u8,
    idempotency: Option<Idempotency>,
) -> Result<Launched> {
    let cluster = tx.open_cluster(cluster)?.clone();
    if let Some(Idempotency { token, fingerprint }) = &idempotency
        && let Some(first) = tx.client_tokens.get(&(cluster.id, token.clone()))
    {
        return match first.fingerprint == *fingerprint {
            true => Ok(first.launched.clone()),
            false => Err(Error::Conflict(first.launched.tasks.clone())),
        };
    }

    let (template, strategy) = prepare(tx, &cluster, definition, launch)?;
    let template = template.guarded_by(idempotency.as_ref().map(|each| each.token.clone()));
    let mut launched = Launched::default();
    let has = running_on(tx, &template);
    let mut launcher = Launcher::new(template, strategy, has);
    for _ in 0..count {
        match launcher.start(tx) {
            Ok(task) => launched.tasks.push(task),
            Err((_, failure)) => launched.failures.push(failure),
        }
    }
    if launched.tasks.is_empty()
        && launched.failures.iter().all(|f| f.reason == Reason::NoInstances)
        && let Some(failure) = launched.failures.pop()
    {
        return Err(Error::invalid(failure.detail));
    }
    if let Some(Idempotency { token, fingerprint }) = idempotency {
        let (key, launched) = ((cluster.id, token), launched.clone());
        tx.put(ClientToken { key, fingerprint, launched, used_at: tx.now, last_stop_at: None });
    }
    Ok(launched)
}

/// Whether [`run`] would take it, whatever the hosts.
pub(crate) fn check_run(
    state: &State,
    cluster: &str,
    definition: &Selector,
    launch: Launch,
) -> Result<()> {
    prepare(state, state.open_cluster(cluster)?, definition, launch).map(drop)
}

fn prepare(
    state: &State,
    cluster: &Cluster,
    definition: &Selector,
    mut launch: Launch,
) -> Result<(Template, ProviderStrategy)> {
    let strategy = choose_strategy(state, cluster, launch.launch_type, launch.strategy.clone())?;
    launch.launch_type = Some(strategy.launch_type(launch.launch_type.unwrap_or(LaunchType::Ec2)));
    Ok((template(state, cluster, definition, launch)?, strategy))
}

pub fn start(
    tx: &mut Tx<'_>,
    cluster: &str,
    definition: &Selector,
    launch: Launch,
    instances: &[InstanceId],
) -> Result<Launched> {
    let cluster = tx.open_cluster(cluster)?.clone();
    let template = template(tx, &cluster, definition, launch)?;
    let mut launched = Launched::default();
    for &instance in instances {
        match placement::check(tx, cluster.id, instance, &template.demand) {
            Ok(()) => launched.tasks.push(template.start_on(tx, instance)),
            Err(failure) => launched.failures.push(failure),
        }
    }
    Ok(launched)
}

/// What `run` would find.
pub fn explain(
    tx: &mut Tx<'_>,
    cluster: &str,
    definition: &Selector,
    launch: Launch,
) -> Result<Explanation> {
    let definition = tx.active_definition(definition)?.clone();
    explain_draft(tx, cluster, &definition, launch)
}

/// The definition need not be registered.
pub fn explain_draft(
    tx: &mut Tx<'_>,
    cluster: &str,
    definition: &Definition,
    mut launch: Launch,
) -> Result<Explanation> {
    let cluster = tx.open_cluster(cluster)?.clone();
    let strategy = choose_strategy(tx, &cluster, launch.launch_type, launch.strategy.clone())?;
    super::check_launchable(&definition.document)?;
    launch.launch_type = Some(strategy.launch_type(launch.launch_type.unwrap_or(LaunchType::Ec2)));
    // One who asks only about hosts need name no subnet.
    if !launch.networking.is_empty() {
        network::check_launch(tx, &definition.document, &launch)?;
    }
    let mut template = Template::new(tx, &cluster, definition, launch, None)?;
    let provider = strategy.split(running_on(tx, &template)).add();
    template.confine_to(tx, provider.as_ref());
    Ok(placement::explain(tx, cluster.id, &template.demand, None))
}

/// Shares go by the whole task group, or calls for one task each would all choose one provider.
fn running_on<'a>(state: &'a State, template: &Template) -> impl Fn(&Name) -> usize + use<'a> {
    let (cluster, group) = (template.task.cluster, template.task.group.clone());
    move |provider| {
        let key = (provider.clone(), cluster, group.clone());
        state.indexes.provider_tasks.get(&key).map_or(0, |count| *count as usize)
    }
}

fn template(
    state: &State,
    cluster: &Cluster,
    selector: &Selector,
    launch: Launch,
) -> Result<Template> {
    let definition = state.active_definition(selector)?;
    super::check_launchable(&definition.document)?;
    network::check_launch(state, &definition.document, &launch)?;
    Template::new(state, cluster, definition, launch, None)
}

/// A token lasts a day, or until an hour after its last task has stopped if that is sooner.
pub(crate) fn expire_token(tx: &mut Tx<'_>, key: &TokenKey) -> Next {
    let Some(token) = tx.client_tokens.get(key) else { return Next::default() };
    let mut due = token.used_at + TOKEN_LIFETIME;
    if !token.launched.tasks.iter().any(|id| tx.tasks.contains_key(id)) {
        due = due.min(token.last_stop_at.unwrap_or(token.used_at) + retention::VISIBLE_FOR);
    }
    if due > tx.now {
        return Next::at(due);
    }
    tx.remove::<ClientToken>(key);
    Next::default()
}

/// For a task that is leaving the state.
pub(crate) fn release_token(tx: &mut Tx<'_>, task: &Task) {
    let key = task.client_token.clone().map(|token| (task.cluster, token));
    if let Some(token) = key.and_then(|key| tx.client_tokens.get(&key)) {
        let last_stop_at = token.last_stop_at.max(task.stopped_at);
        tx.put(ClientToken { last_stop_at, ..ClientToken::clone(token) });
    }
}
