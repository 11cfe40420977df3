//! A launch template, a group and a capacity provider of one name, made and removed as one.

use model::capacity::{Ec2Tags, LaunchSource, ProviderStrategy, Share};
use model::{Name, Tags};

use super::groups::{self, GroupUpdate};
use super::providers::{self, ProviderUpdate};
use super::templates::{self, NewVersion};
use crate::clusters::{self, ClusterSpec};
use crate::{Error, Result, Tx};

/// Marks a template that is ours to delete.
const TAG: &str = "homeport:capacity";

pub struct NewPool {
    pub launch: NewVersion,
    pub min_size: u32,
    pub max_size: u32,
    pub is_default: bool,
}

/// It creates a cluster that is missing. One with no default and no host takes it as its default.
pub fn add(tx: &mut Tx<'_>, cluster: &str, name: &str, new: NewPool) -> Result<()> {
    if tx.provider(name).is_some() {
        return Err(Error::invalid(format!("The capacity provider {name} already exists.")));
    }
    if tx.active_cluster(cluster).is_err() {
        clusters::create(tx, ClusterSpec::named(cluster))?;
    }
    let template = template_name(name);
    templates::create(tx, &template, Ec2Tags::from([(TAG.into(), name.into())]), new.launch)?;
    let settings = GroupUpdate {
        min_size: Some(new.min_size),
        max_size: Some(new.max_size),
        source: Some(LaunchSource::Template(templates::named(&template))),
        protects_new: Some(true),
        ..Default::default()
    };
    groups::create(tx, name, settings)?;
    let managed = ProviderUpdate { scales: Some(true), protects: Some(true), ..Default::default() };
    let provider = providers::create(tx, name, name, managed, Tags::default())?.name.clone();

    let own = tx.open_cluster(cluster)?.clone();
    let is_bare = own.default_strategy.is_empty()
        && !tx.instances_in(own.id, None).any(|host| host.is_registered());
    let strategy = match new.is_default || is_bare {
        true => {
            ProviderStrategy::new(vec![Share { provider: provider.clone(), base: 0, weight: 1 }])?
        }
        false => own.default_strategy.clone(),
    };
    let all = own.providers.iter().cloned().chain([provider]).collect();
    providers::associate(tx, cluster, all, strategy).map(drop)
}

/// Returns how many machines it ends. A provider that a service uses stays, even with `force`.
pub fn remove(tx: &mut Tx<'_>, cluster: &str, name: &str, force: bool) -> Result<usize> {
    let own = tx.open_cluster(cluster)?.clone();
    let provider = tx.provider(name).filter(|each| own.providers.contains(&each.name));
    let absent =
        || Error::invalid(format!("The cluster {cluster} has no capacity provider {name}."));
    let group = provider.ok_or_else(absent)?.group.clone();
    let others: Vec<Name> = own.providers.iter().filter(|each| ***each != *name).cloned().collect();
    let shares = own.default_strategy.shares().iter().filter(|each| *each.provider != *name);
    let strategy = ProviderStrategy::new(shares.cloned().collect())?;
    providers::associate(tx, cluster, others, strategy)?;
    providers::delete(tx, name)?;

    if !force && tx.members_of(&group).any(|machine| tx.is_busy(machine)) {
        let message =
            format!("Hosts of {name} have tasks. Drain them, or use force to stop those.");
        return Err(Error::Coded("ResourceInUseException", message));
    }
    let machines = tx.machines_of(&group).count();
    if tx.group(&group).is_some() {
        groups::delete(tx, &group, true)?;
    }
    let template = templates::named(&template_name(name));
    if tx.launch_template(&template).is_ok_and(|found| found.tags.contains_key(TAG)) {
        templates::delete(tx, &template)?;
    }
    Ok(machines)
}

fn template_name(pool: &str) -> String {
    format!("homeport-{pool}")
}
