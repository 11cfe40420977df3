//! Capacity providers, and which clusters and tasks may use them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use model::capacity::{FARGATE_PROVIDERS, ProviderStrategy};
use model::{LaunchType, Name, Tags, Timestamp, is_valid_name};

use super::machines::{self, Protection};
use crate::clusters::{Cluster, ClusterId};
use crate::error::some_of;
use crate::services::ServiceStatus;
use crate::{Error, Result, State, Tx};

const MOST_IN_A_CLUSTER: usize = 20;
const IN_USE: &str = "ResourceInUseException";

#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    pub name: Name,
    /// It may have been deleted since.
    pub group: Name,
    /// As the caller named the group, which is echoed.
    pub group_arn: String,
    pub scaling: ManagedScaling,
    pub protects: bool,
    pub drains: bool,
    /// The steps out that are still warming up, and how many machines each added.
    pub steps: Vec<(Timestamp, u32)>,
    pub is_updated: bool,
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ManagedScaling {
    pub is_enabled: bool,
    pub target_capacity: u32,
    pub minimum_step: u32,
    pub maximum_step: u32,
    pub warmup_seconds: u32,
}

/// `None` leaves a setting as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProviderUpdate {
    pub scales: Option<bool>,
    pub target_capacity: Option<u32>,
    pub minimum_step: Option<u32>,
    pub maximum_step: Option<u32>,
    pub warmup_seconds: Option<u32>,
    pub protects: Option<bool>,
    pub drains: Option<bool>,
}

/// `group_arn` may be a bare name, as CloudFormation gives it.
pub fn create(
    tx: &mut Tx<'_>,
    name: &str,
    group_arn: &str,
    settings: ProviderUpdate,
    tags: Tags,
) -> Result<Arc<Provider>> {
    check_new_name(tx, name)?;
    let group = group_arn.split_once(":autoScalingGroupName/").map_or(group_arn, |(_, name)| name);
    let group = tx.active_group(group).map_err(|_| {
        Error::client(format!("The specified Auto Scaling group {group} does not exist."))
    })?;
    if tx.provider_of(&group.name).is_some() {
        return Err(Error::client(
            "The specified Auto Scaling group ARN is already being used by another capacity \
             provider. Specify a unique Auto Scaling group ARN and try again.",
        ));
    }
    let provider = Provider {
        name: name.into(),
        group: group.name.clone(),
        group_arn: group_arn.to_owned(),
        scaling: ManagedScaling {
            is_enabled: false,
            target_capacity: 100,
            minimum_step: 1,
            maximum_step: 10_000,
            warmup_seconds: 300,
        },
        protects: false,
        drains: true,
        steps: Vec::new(),
        is_updated: false,
        tags,
    };
    configure(tx, provider, settings)
}

pub(super) fn check_new_name(state: &State, name: &str) -> Result<()> {
    let is_reserved = ["aws", "ecs", "fargate"].iter().any(|p| name.to_lowercase().starts_with(p));
    if !is_valid_name(name) || is_reserved {
        return Err(Error::client(
            "The specified capacity provider name is invalid. Up to 255 letters, digits, \
             underscores and hyphens are allowed, and it cannot start with aws, ecs or fargate.",
        ));
    }
    if state.provider(name).is_some() {
        return Err(Error::client(
            "The specified capacity provider already exists. To change the configuration of an \
             existing capacity provider, update the capacity provider.",
        ));
    }
    Ok(())
}

pub fn update(tx: &mut Tx<'_>, name: &str, update: ProviderUpdate) -> Result<Arc<Provider>> {
    configure(tx, Provider { is_updated: true, ..Provider::clone(existing(tx, name)?) }, update)
}

fn configure(
    tx: &mut Tx<'_>,
    mut provider: Provider,
    update: ProviderUpdate,
) -> Result<Arc<Provider>> {
    let (scaling, protected) = (&mut provider.scaling, provider.protects);
    let numbers: [(_, _, _, RangeInclusive<u32>); 4] = [
        ("targetCapacity", &mut scaling.target_capacity, update.target_capacity, 1..=100),
        ("minimumScalingStepSize", &mut scaling.minimum_step, update.minimum_step, 1..=10_000),
        ("maximumScalingStepSize", &mut scaling.maximum_step, update.maximum_step, 1..=10_000),
        ("instanceWarmupPeriod", &mut scaling.warmup_seconds, update.warmup_seconds, 0..=10_000),
    ];
    for (name, setting, value, range) in numbers {
        *setting = value.unwrap_or(*setting);
        if !range.contains(setting) {
            let (least, most) = range.into_inner();
            return Err(Error::invalid(format!("{name} must be between {least} and {most}.")));
        }
    }
    if scaling.minimum_step > scaling.maximum_step {
        return Err(Error::invalid("minimumScalingStepSize is above maximumScalingStepSize."));
    }
    scaling.is_enabled = update.scales.unwrap_or(scaling.is_enabled);
    provider.protects = update.protects.unwrap_or(protected);
    provider.drains = update.drains.unwrap_or(provider.drains);

    let group_protects = tx.group(&provider.group).is_some_and(|group| group.protects_new);
    let lack = if !provider.scaling.is_enabled {
        Some("managed scaling must be enabled")
    } else if !protected && !group_protects {
        Some("the Auto Scaling group must have instance protection from scale in enabled")
    } else {
        None
    };
    if let Some(lack) = lack.filter(|_| provider.protects) {
        return Err(Error::client(format!(
            "The managed termination protection setting for the capacity provider is invalid. To \
             enable managed termination protection for a capacity provider, {lack}."
        )));
    }
    check_not_shared(&provider, tx.clusters_of(&provider.name).map(|cluster| &cluster.name))?;
    if provider.protects != protected {
        reset_protection(tx, &provider.group);
    }
    Ok(tx.put(provider))
}

pub fn delete(tx: &mut Tx<'_>, name: &str) -> Result<Arc<Provider>> {
    let provider = existing(tx, name)?.clone();
    if let Some(clusters) = some_of(tx.clusters_of(&provider.name).map(|cluster| &cluster.name)) {
        let message = format!(
            "The capacity provider cannot be deleted because it is associated with cluster: \
             {clusters}. Remove the capacity provider from the cluster and try again."
        );
        return Err(Error::Coded(IN_USE, message));
    }
    if provider.protects {
        reset_protection(tx, &provider.group);
    }
    tx.remove::<Provider>(&provider.name);
    Ok(provider)
}

/// For when a provider takes protection over, or gives it up. What a user asked for stays.
fn reset_protection(tx: &mut Tx<'_>, group: &Name) {
    let managed = tx.machines_of(group).filter(|each| each.protection != Protection::Asked);
    for id in managed.map(|machine| machine.id).collect::<Vec<_>>() {
        machines::edit(tx, id, |machine| machine.protection = Protection::None);
    }
}

/// PutClusterCapacityProviders.
pub fn associate(
    tx: &mut Tx<'_>,
    cluster: &str,
    providers: Vec<Name>,
    default_strategy: ProviderStrategy,
) -> Result<Arc<Cluster>> {
    let mut cluster = Cluster::clone(tx.open_cluster(cluster)?);
    for removed in cluster.providers.iter().filter(|name| !providers.contains(name)) {
        if let Some(users) = users(tx, cluster.id, removed) {
            let message = format!(
                "The specified capacity provider is in use and cannot be removed. {removed} is \
                 used by {users}."
            );
            return Err(Error::Coded(IN_USE, message));
        }
    }
    (cluster.providers, cluster.default_strategy) = (providers, default_strategy);
    check_cluster(tx, &cluster)?;
    Ok(tx.put(cluster))
}

pub(crate) fn check_cluster(state: &State, cluster: &Cluster) -> Result<()> {
    if cluster.providers.len() > MOST_IN_A_CLUSTER {
        let message = format!("A cluster can have at most {MOST_IN_A_CLUSTER} capacity providers.");
        return Err(Error::invalid(message));
    }
    for (position, name) in cluster.providers.iter().enumerate() {
        if cluster.providers[..position].contains(name) {
            return Err(Error::invalid(format!("capacityProviders has {name} twice.")));
        }
        let others = state.clusters_of(name).filter(|other| other.id != cluster.id);
        let names = others.chain([cluster]).map(|each| &each.name);
        usable(state, name)?.map_or(Ok(()), |provider| check_not_shared(provider, names))?;
    }
    check_strategy(state, cluster, &cluster.default_strategy)
}

fn check_not_shared<'a>(
    provider: &Provider,
    clusters: impl Iterator<Item = &'a Name>,
) -> Result<()> {
    match clusters.take(2).collect::<Vec<_>>()[..] {
        [first, second] if provider.scaling.is_enabled => Err(Error::invalid(format!(
            "With managed scaling, the capacity provider {} can serve one cluster, not both \
             {first} and {second}.",
            provider.name
        ))),
        _ => Ok(()),
    }
}

fn users(state: &State, cluster: ClusterId, provider: &Name) -> Option<String> {
    let services = state.services_in(cluster, None).filter(|service| {
        service.status == ServiceStatus::Active && service.providers().any(|each| each == provider)
    });
    let groups = state.indexes.provider_tasks.range((provider.clone(), cluster, Name::default())..);
    let groups = groups.take_while(|((name, of, _), _)| name == provider && *of == cluster);
    some_of(services.map(|service| format!("service {}", service.name)))
        .or_else(|| some_of(groups.map(|((.., group), count)| format!("{count} tasks of {group}"))))
}

/// What new tasks go by. Naming neither a strategy nor a launch type means the cluster's default.
pub(crate) fn choose_strategy(
    state: &State,
    cluster: &Cluster,
    launch_type: Option<LaunchType>,
    asked: ProviderStrategy,
) -> Result<ProviderStrategy> {
    match (launch_type, asked.is_empty()) {
        (None, true) => Ok(cluster.default_strategy.clone()),
        (Some(_), false) => Err(Error::invalid(
            "Specifying both a launch type and capacity provider strategy is not supported. \
             Remove one and try again.",
        )),
        _ => check_strategy(state, cluster, &asked).map(|()| asked),
    }
}

pub(crate) fn check_strategy(
    state: &State,
    cluster: &Cluster,
    strategy: &ProviderStrategy,
) -> Result<()> {
    let Some(stranger) = strategy.providers().find(|name| !cluster.providers.contains(name)) else {
        return Ok(());
    };
    usable(state, stranger)?;
    Err(Error::invalid(format!(
        "The specified capacity provider strategy cannot contain a capacity provider that is not \
         associated with the cluster. Associate {stranger} with {} first.",
        cluster.name
    )))
}

/// Fargate's have no record.
fn usable<'a>(state: &'a State, name: &str) -> Result<Option<&'a Arc<Provider>>> {
    match state.provider(name) {
        None if !FARGATE_PROVIDERS.contains(&name) => {
            Err(Error::invalid(format!("The capacity provider {name} does not exist.")))
        }
        found => Ok(found),
    }
}

pub(super) fn existing<'a>(state: &'a State, name: &str) -> Result<&'a Arc<Provider>> {
    state.provider(name).ok_or_else(|| {
        Error::client(
            "The specified capacity provider does not exist. Specify a valid name or ARN and try \
             again.",
        )
    })
}

impl State {
    pub fn provider(&self, name: &str) -> Option<&Arc<Provider>> {
        self.providers.get(name)
    }

    /// In order of name.
    pub fn providers(&self) -> impl Iterator<Item = &Provider> {
        self.providers.values().map(Arc::as_ref)
    }

    pub fn provider_of(&self, group: &str) -> Option<&Arc<Provider>> {
        self.provider(self.indexes.provider_by_group.get(group)?)
    }

    pub(crate) fn clusters_of(&self, provider: &Name) -> impl Iterator<Item = &Cluster> {
        let range = (provider.clone(), ClusterId(0))..=(provider.clone(), ClusterId(u64::MAX));
        let ids = self.indexes.clusters_by_provider.range(range);
        ids.filter_map(|(_, id)| self.clusters.get(id).map(Arc::as_ref))
    }
}
