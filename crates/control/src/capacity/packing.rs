//! How many more hosts a queue needs, found by placing it on those that the group would launch.

use std::collections::{BTreeMap, BTreeSet};

use model::{HealthStatus, InstanceId, Resources, TaskId, attributes};

use super::groups::Group;
use super::machines::Offer;
use super::offers::Offers;
use super::queue::Batch;
use crate::clusters::Cluster;
use crate::instances::Instance;
use crate::placement::Trial;
use crate::tasks::Template;
use crate::{Tx, services};

/// How many hosts that are of no use to a task may be launched, to reach a lifecycle that is.
const MOST_PASSED_OVER: usize = 12;

#[derive(Default)]
pub struct Packing {
    /// How many hosts that are not in service it takes, and how many of those get a task.
    pub reach: usize,
    pub used: usize,
    /// Of those that have not been requested yet.
    pub zones: Vec<String>,
    pub prospects: Vec<(TaskId, Prospect)>,
}

#[derive(Clone)]
pub enum Prospect {
    /// It fits a host whose agent is away, and not yet lost.
    Returning,
    /// It fits this one of the hosts to come, counted from zero.
    Coming(usize),
    BeyondMaximum,
    /// With the reason.
    Hopeless(String),
}

struct Packer<'a, 'tx> {
    tx: &'a Tx<'tx>,
    group: &'a Group,
    cluster: &'a Cluster,
    daemons: Vec<Template>,
    trial: Trial,
    /// The trial's first hosts are real.
    returning: usize,
    /// Those that are launching, or that an operator could start, come before the `offers`.
    given: Box<dyn Iterator<Item = Offer> + 'a>,
    offers: Option<Offers>,
    /// Of each of the offers that was taken.
    zones: Vec<String>,
    /// Why the latest offer is of no use to any task, or why there is none.
    defect: Option<String>,
}

pub fn pack(tx: &Tx<'_>, group: &Group, cluster: &Cluster, batches: &[Batch<'_>]) -> Packing {
    let mut packing = Packing::default();
    if batches.is_empty() {
        return packing;
    }
    let mut packer = Packer::new(tx, group, cluster);
    let in_service = tx.members_of(&group.name).filter(|m| tx.has_arrived(m)).count();
    let room = (group.max_size as usize + group.surge()).saturating_sub(in_service);
    let launching = tx.members_of(&group.name).count() - in_service;
    let (mut used, mut first_slots) = (BTreeSet::new(), BTreeMap::new());
    for Batch { template, tasks } in batches {
        // A host that has refused one task refuses its like, of another task group too.
        let (task, mut lasting) = (tasks[0], None);
        let is_plain = !template.demand.follows_tasks()
            && task.queued.as_ref().is_some_and(|each| each.placement.constraints.is_empty());
        let like = (
            &task.definition,
            task.resources.cpu,
            task.resources.memory_mib,
            task.owner.map(|owner| owner.service),
            (!is_plain).then_some(task.id),
        );
        let first: &mut usize = first_slots.entry(like).or_default();
        for task in tasks {
            let prospect = lasting.clone().unwrap_or_else(|| {
                let end = packer.returning + packing.reach.max(launching) + MOST_PASSED_OVER;
                match packer.first_fit(template, *first..end) {
                    Ok(slot) if slot < packer.returning + room => {
                        *first = slot;
                        packer.trial.place(template, slot);
                        slot.checked_sub(packer.returning)
                            .map_or(Prospect::Returning, Prospect::Coming)
                    }
                    Ok(_) => Prospect::BeyondMaximum,
                    Err(why) => Prospect::Hopeless(why),
                }
            });
            match prospect {
                Prospect::Returning => {}
                Prospect::Coming(position) => {
                    used.insert(position);
                    packing.reach = packing.reach.max(position + 1);
                }
                Prospect::BeyondMaximum | Prospect::Hopeless(_) => lasting = Some(prospect.clone()),
            }
            packing.prospects.push((task.id, prospect));
        }
    }
    packer.zones.truncate(packing.reach.saturating_sub(launching));
    Packing { used: used.len(), zones: packer.zones, ..packing }
}

impl<'a, 'tx> Packer<'a, 'tx> {
    fn new(tx: &'a Tx<'tx>, group: &'a Group, cluster: &'a Cluster) -> Self {
        let mut trial = Trial::default();
        let (serving, launching): (Vec<_>, Vec<_>) =
            tx.members_of(&group.name).partition(|machine| tx.has_arrived(machine));
        // Or each restart of the server, or of an agent, would launch hosts.
        for host in serving.iter().filter_map(|machine| tx.host_of(machine)) {
            if host.cluster == cluster.id && host.is_usable() && tx.connection(host.id).is_none() {
                trial.add(Instance::clone(host), true, tx.live_tasks_on(host.id));
            }
        }
        let launching = launching.into_iter().map(|machine| machine.offer.clone());
        let joined = group.samples.iter().find(|s| s.kind.is_none() && !tx.policy.has_driver);
        let (given, offers, defect): (Box<dyn Iterator<Item = Offer>>, _, _) =
            match (joined, Offers::of(tx, group)) {
                (Some(sample), _) => {
                    let offer = Offer { kind: None, zone: String::new(), is_spot: sample.is_spot };
                    (Box::new(std::iter::repeat(offer)), None, None)
                }
                (None, Ok(offers)) => (Box::new(launching), Some(offers), None),
                (None, Err(error)) => (Box::new(launching), None, Some(error.to_string())),
            };
        let (daemons, returning) = (services::daemon_templates(tx, cluster.id), trial.hosts());
        Self {
            tx,
            group,
            cluster,
            daemons,
            trial,
            returning,
            given,
            offers,
            zones: Vec::new(),
            defect,
        }
    }

    fn first_fit(
        &mut self,
        template: &Template,
        slots: std::ops::Range<usize>,
    ) -> Result<usize, String> {
        let mut need = None;
        for slot in slots {
            if slot == self.trial.hosts() && !self.add_next_host(template) {
                break;
            }
            match self.trial.refusal(&template.demand, slot) {
                None => return Ok(slot),
                refusal => need = refusal,
            }
        }
        let need = need.map(|filter| filter.need()).unwrap_or_default();
        Err(self.defect.clone().unwrap_or_else(|| {
            let besides = if self.daemons.is_empty() { "" } else { " besides its daemons" };
            let for_now = if self.group.shunned.is_empty() { "" } else { " Types and zones whose launches have failed are left out for five minutes." };
            format!("The task needs {need}, which a new host of the group would not have{besides}.{for_now}")
        }))
    }

    /// In a zone that suits `template`, if there is a choice.
    fn add_next_host(&mut self, template: &Template) -> bool {
        let suits = |offer: &Offer| {
            let mut alone = Trial::default();
            let slot = self.add_to(&mut alone, offer);
            alone.refusal(&template.demand, slot).is_none()
        };
        let mut choices = self.offers.iter().flat_map(Offers::choices).map(|(offer, _)| offer);
        let zone = choices.find(suits).map(|offer| offer.zone);
        let Some(offer) = self.given.next().or_else(|| {
            let (offer, _) = self.offers.as_mut()?.take(zone.as_deref())?;
            self.zones.push(offer.zone.clone());
            Some(offer)
        }) else {
            return false;
        };
        if let Some(sample) = self.group.sample(&offer).filter(|s| s.cluster != self.cluster.name) {
            self.defect = Some(format!(
                "The group's hosts join the cluster {}. Set ECS_CLUSTER={} in their user data.",
                sample.cluster, self.cluster.name
            ));
        }
        let mut trial = std::mem::take(&mut self.trial);
        self.add_to(&mut trial, &offer);
        self.trial = trial;
        true
    }

    /// The host that `offer` would become, with its daemons. Returns its slot.
    fn add_to(&self, trial: &mut Trial, offer: &Offer) -> usize {
        let id = InstanceId(trial.hosts() as u128);
        let mut host = Instance::new(id, self.cluster.id, self.tx.now);
        (host.attributes, host.runtime.status) = (offer.attributes(), HealthStatus::Healthy);
        let sample = self.group.sample(offer);
        match sample {
            Some(sample) => {
                host.attributes.extend(sample.attributes.clone());
                (host.registered, host.agent) = (sample.resources.clone(), sample.agent.clone());
            }
            None => {
                let types = &self.tx.policy.instance_types;
                let size = offer.kind.as_ref().and_then(|kind| types.get(&kind.instance_type).ok());
                let (cpu, memory_mib) = size.map_or((0, 0), |s| (s.cpu_units(), s.memory_mib));
                host.registered = Resources { cpu, memory_mib, ..Default::default() };
            }
        }
        // One that joins another cluster is of no use to any task.
        let joins = sample.is_none_or(|sample| sample.cluster == self.cluster.name);
        host.attributes
            .insert(attributes::GROUP.to_owned(), joins.then(|| self.group.name.to_string()));
        let slot = trial.add(host, sample.is_some(), std::iter::empty());
        // One that only might run there could keep the group from launching the host that would tell.
        for daemon in &self.daemons {
            if trial.surely_takes(&daemon.demand, slot) {
                trial.place(daemon, slot);
            }
        }
        slot
    }
}
