//! The provider controller: serves the queue, and sets the group's desired capacity.

use std::time::Duration;

use model::{Name, TaskId};

use super::activities::{self, ActivityStatus};
use super::groups::Group;
use super::machines::{self, Exit, Machine};
use super::packing::{self, Prospect};
use super::providers::Provider;
use super::{queue, sizing};
use crate::agenda::Next;
use crate::clusters::Cluster;
use crate::tasks::{self, Wait};
use crate::{State, Tx, services};

const KEPT: &str = "Its idle instances are protected from scale-in. Lift that with \
    SetInstanceProtection, or enable the provider's managedTerminationProtection.";

pub fn reconcile(tx: &mut Tx<'_>, name: &Name, most: usize) -> Next {
    let (snapshot, mut next) = (tx.state.clone(), Next::default());
    let Some(provider) = snapshot.provider(name) else { return next };
    let batches = queue::batches(&snapshot, provider);
    // What it changes wakes it again, and only a queue that has no room is a reason to grow.
    if !queue::serve(tx, provider, &batches, most, &mut next) || !provider.scaling.is_enabled {
        return next;
    }
    let Some(cluster) = snapshot.clusters_of(name).next() else { return next };
    let Ok(group) = snapshot.active_group(&provider.group) else {
        let reason = format!("The Auto Scaling group {} has been deleted.", provider.group);
        for task in snapshot.queued_on(name) {
            set_wait(tx, task.id, Wait { reason: reason.as_str().into(), is_stuck: true });
        }
        return next;
    };

    let packing = packing::pack(tx, group, cluster, &batches);
    let (provider, group) = (Provider::clone(provider), group.clone());
    let mut scaler = Scaler { state: &snapshot, provider, group, cluster, next };
    scaler.step_out(tx, scaler.goal(packing.used, packing.reach));
    if packing.reach == 0 {
        scaler.step_in(tx, most);
    }
    let coming = (scaler.group.desired as usize + scaler.group.surge())
        .saturating_sub(scaler.count(|machine| snapshot.has_arrived(machine)));
    for (task, prospect) in packing.prospects {
        set_wait(tx, task, wait(&scaler.group, prospect, coming));
    }
    tx.put(scaler.provider);
    tx.put(Group { next_zones: packing.zones, ..scaler.group });
    scaler.next
}

struct Scaler<'a> {
    state: &'a State,
    provider: Provider,
    group: Group,
    cluster: &'a Cluster,
    next: Next,
}

impl Scaler<'_> {
    fn count(&self, is_wanted: impl Fn(&Machine) -> bool) -> usize {
        self.state.members_of(&self.group.name).filter(|machine| is_wanted(machine)).count()
    }

    /// The capacity at which the queue has room, and `targetCapacity` of the hosts are busy.
    fn goal(&self, soon_busy: usize, reach: usize) -> u32 {
        let (target, surge) = (self.provider.scaling.target_capacity as usize, self.group.surge());
        let busy = (self.count(|each| self.state.is_busy(each)) + soon_busy).saturating_sub(surge);
        let with_spares = (busy * 100).div_ceil(target).max(usize::from(target < 100));
        let for_the_queue = match reach {
            0 => 0,
            reach => (self.count(|m| self.state.has_arrived(m)) + reach).saturating_sub(surge),
        };
        let goal = u32::try_from(with_spares.max(for_the_queue)).unwrap_or(u32::MAX);
        goal.clamp(self.group.min_size, self.group.max_size)
    }

    fn resize(&mut self, tx: &Tx<'_>, desired: u32) {
        let who = format!("The capacity provider {}", self.provider.name);
        self.group.resize(desired, &who, tx.now);
    }

    /// At most `maximumScalingStepSize` machines are warming up at once.
    fn step_out(&mut self, tx: &Tx<'_>, goal: u32) {
        let scaling = self.provider.scaling;
        let warmup = Duration::from_secs(scaling.warmup_seconds.into());
        // Protection may have kept machines that are wanted after all.
        let members = self.count(|_| true).saturating_sub(self.group.surge());
        let from = self.group.desired.max(goal.min(members.try_into().unwrap_or(u32::MAX)));
        let mut step = 0;
        if goal > from {
            self.provider.steps.retain(|(at, _)| *at + warmup > tx.now);
            let warming: u32 = self.provider.steps.iter().map(|(_, size)| size).sum();
            step = ((goal - from).max(scaling.minimum_step))
                .min(scaling.maximum_step.saturating_sub(warming))
                .min(self.group.max_size - from);
            self.provider.steps.extend((step > 0).then_some((tx.now, step)));
        }
        if let Some((at, _)) = self.provider.steps.first().filter(|_| goal > from + step) {
            self.next.no_later_than(*at + warmup);
        }
        self.resize(tx, from + step);
    }

    /// It picks the machines itself, so that only one that has long been idle can go.
    fn step_in(&mut self, tx: &mut Tx<'_>, most: usize) {
        let (delay, now) = (tx.policy.scale_in_delay, tx.now);
        let surplus =
            self.group.desired.saturating_sub(self.goal(self.failing_tasks(), 0)) as usize;
        if surplus == 0 || self.group.refresh().is_some() {
            return;
        }
        if self.group.grown_at + delay > now {
            return self.next.no_later_than(self.group.grown_at + delay);
        }
        // Nothing could start an operator's host again.
        let due = |machine: &Machine| {
            let idle_since = machine.idle_since.filter(|_| !self.state.is_busy(machine));
            Some(idle_since.filter(|_| !machine.is_operators())? + delay)
        };
        let later = self.state.members_of(&self.group.name).filter_map(due).filter(|at| *at > now);
        let wake_at = later.min();
        let unfilled =
            (self.group.desired as usize).saturating_sub(self.count(|_| true)).min(surplus);
        let is_due = |machine: &Machine| due(machine).is_some_and(|at| at <= now);
        let victims =
            sizing::victims(self.state, &self.group, (surplus - unfilled).min(most), is_due);

        let is_kept = self.count(is_due) > 0 && victims.is_empty() && surplus > unfilled;
        if is_kept && self.group.obstacle.is_none() {
            let (cause, status) =
                ("The group has more hosts than its tasks need.", ActivityStatus::Cancelled);
            activities::explain(tx, &self.group.name, sizing::TERMINATING, cause, status, KEPT);
        }
        wake_at.into_iter().for_each(|at| self.next.no_later_than(at));
        let fewer = u32::try_from(unfilled + victims.len()).unwrap_or_default();
        self.resize(tx, self.group.desired - fewer);
        for id in victims {
            machines::retire(tx, id, Exit::Orderly, &self.group.resize_cause);
        }
    }

    /// A task that keeps failing needs a host at each try, however idle that looks in between.
    fn failing_tasks(&self) -> usize {
        let services = self.state.services_in(self.cluster.id, None);
        let own = services.filter(|each| each.providers().any(|name| *name == self.provider.name));
        own.map(|service| services::failing_tasks(self.state, service) as usize).sum()
    }
}

/// No reason has a count in it, or every queued task would be written at every change.
fn wait(group: &Group, prospect: Prospect, coming: usize) -> Wait {
    let name = &group.name;
    let (is_stuck, reason) = match (prospect, &group.obstacle) {
        (Prospect::Returning, _) => {
            (false, format!("Waiting for an agent of {name} to reconnect."))
        }
        (Prospect::Hopeless(why), _) => (true, format!("The group {name} will not grow. {why}")),
        (Prospect::BeyondMaximum, _) => (
            true,
            format!("The group {name} cannot grow beyond its MaxSize of {}.", group.max_size),
        ),
        (Prospect::Coming(_), Some(why)) if coming > 0 => {
            (true, format!("The group {name} cannot grow. {why}"))
        }
        (Prospect::Coming(_), _) if group.failures > 0 => {
            (true, format!("The launches of {name} are failing. Its scaling activities say why."))
        }
        (Prospect::Coming(position), _) if position >= coming => (
            false,
            format!("Waiting for the warm-up of {name}, because of maximumScalingStepSize."),
        ),
        (Prospect::Coming(_), _) => {
            (false, format!("Waiting for a host that {name} is launching."))
        }
    };
    Wait { reason: reason.into(), is_stuck }
}

impl State {
    /// `CapacityProviderReservation`: the hosts that are needed, as a percentage of those that there are.
    pub fn reservation(&self, provider: &Provider) -> Option<(&Cluster, f64)> {
        let (cluster, group) =
            (self.clusters_of(&provider.name).next()?, self.active_group(&provider.group).ok()?);
        let members = || self.members_of(&group.name);
        let present = members().filter(|it| self.has_arrived(it)).count();
        let needed = match self.queued_on(&provider.name).next() {
            Some(_) => (group.desired as usize).max(present + 1),
            None => members().filter(|it| self.is_busy(it)).count(),
        };
        let percent = match (needed, present) {
            (0, 0) => 100.0,
            (_, 0) => 200.0,
            _ => 100.0 * needed as f64 / present as f64,
        };
        Some((cluster, percent))
    }
}

fn set_wait(tx: &mut Tx<'_>, id: TaskId, wait: Wait) {
    if tx.tasks.get(&id).and_then(|task| task.queued.as_ref()).is_some_and(|q| q.wait != wait) {
        tasks::edit(tx, id, |task, _| task.queued.iter_mut().for_each(|q| q.wait = wait.clone()));
    }
}
