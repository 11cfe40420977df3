//! Starts several like tasks, each on a host or in a queue, as a provider strategy shares them out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::capacity::{ProviderStrategy, Split};
use model::{InstanceId, Name, TaskId};

use super::{Queued, Task, Template};
use crate::Tx;
use crate::placement::{Failure, Peers, Placer, Reason};

/// For each provider. Every queued task is packed again whenever the queue or the group changes.
const MOST_QUEUED: u32 = 5000;
const FALL_BACK_AGAIN_AFTER: Duration = Duration::from_secs(120);

pub struct Launcher {
    template: Template,
    strategy: ProviderStrategy,
    split: Split,
    /// Whether a task whose provider is full may go to another.
    falls_back: bool,
    peers: Option<Peers>,
    /// With the provider that it chooses within.
    placer: Option<(Option<Name>, Placer)>,
    refusals: BTreeMap<Option<Name>, Failure>,
    closed: BTreeSet<Option<Name>>,
}

impl Launcher {
    /// `has` is how many such tasks each provider has already.
    pub fn new(
        template: Template,
        strategy: ProviderStrategy,
        has: impl Fn(&Name) -> usize,
    ) -> Self {
        let (split, (falls_back, peers, placer, refusals, closed)) =
            (strategy.split(has), Default::default());
        Self { template, strategy, split, falls_back, peers, placer, refusals, closed }
    }

    pub fn for_service(self, peers: Peers, falls_back: bool) -> Self {
        Self { peers: Some(peers), falls_back, ..self }
    }

    /// A task that fails still takes its turn, so that a full provider holds up no other.
    pub fn start(&mut self, tx: &mut Tx<'_>) -> Result<TaskId, (Option<Name>, Failure)> {
        let first = self.split.add();
        let refusal = match self.start_in(tx, first.as_ref()) {
            Ok(task) => return Ok(task),
            Err(refusal) => refusal,
        };
        let others: Vec<_> =
            self.strategy.providers().filter(|_| self.falls_back).cloned().collect();
        let started = others.iter().find_map(|other| self.start_in(tx, Some(other)).ok());
        if started.is_none() {
            self.closed.extend(others.into_iter().map(Some).chain([first.clone()]));
        }
        started.ok_or((first, refusal))
    }

    fn start_in(&mut self, tx: &mut Tx<'_>, provider: Option<&Name>) -> Result<TaskId, Failure> {
        let placed = self.place(tx, provider);
        self.template.task.provider = provider.cloned();
        let Some(provider) = provider.filter(|name| placed.is_err() && scales(tx, name)) else {
            return placed.map(|host| self.template.start_on(tx, host));
        };
        let refuse = |reason, detail| Err(Failure { instance: None, reason, detail });
        match self.template.demand.unsupported() {
            Some(detail) => refuse(Reason::Attribute, detail),
            None if has_room(tx, provider) => Ok(self.template.enqueue(tx)),
            None => refuse(
                Reason::NoInstances,
                format!(
                    "The capacity provider {provider} has {MOST_QUEUED} tasks waiting already."
                ),
            ),
        }
    }

    /// Moves a task for which its provider will not grow: to a host of another, or else to the
    /// queue of one that it has not tried, and at last back to its first. Returns whether it moved.
    pub fn relocate(&mut self, tx: &mut Tx<'_>, task: &Task) -> bool {
        let Some((own, queued)) = task.provider.as_ref().zip(task.queued.as_ref()) else {
            return false;
        };
        let others: Vec<_> =
            self.strategy.providers().filter(|each| *each != own).cloned().collect();
        for other in &others {
            if let Ok(host) = self.place(tx, Some(other)) {
                super::dequeue(tx, task.id, host, other);
                return true;
            }
        }
        let is_open = |name: &&Name| *name != own && scales(tx, name) && has_room(tx, name);
        let mut queued = Queued { wait: Default::default(), ..Queued::clone(queued) };
        if queued.tried.first() == Some(own) && queued.retry_at <= tx.now {
            queued.tried.clear();
        }
        let untried = others.iter().filter(|name| !queued.tried.contains(name)).find(is_open);
        let Some(to) = untried.or(queued.tried.first().filter(is_open)).cloned() else {
            return false;
        };
        queued.retry_at = tx.now + FALL_BACK_AGAIN_AFTER;
        queued.tried.extend((!queued.tried.contains(own)).then(|| own.clone()));
        super::edit(tx, task.id, |task, _| {
            (task.provider, task.queued) = (Some(to), Some(Box::new(queued)));
        });
        true
    }

    /// The caller starts a task there before it asks again.
    pub fn place(
        &mut self,
        tx: &mut Tx<'_>,
        provider: Option<&Name>,
    ) -> Result<InstanceId, Failure> {
        let key = provider.cloned();
        if let Some(refusal) = self.refusals.get(&key) {
            return Err(refusal.clone());
        }
        let mut placer = self.placer.take().filter(|(of, _)| *of == key).unwrap_or_else(|| {
            self.template.confine_to(tx, provider);
            let Template { task, demand, .. } = &self.template;
            (key.clone(), Placer::new(tx, task.cluster, demand, self.peers.as_ref()))
        });
        let mut placed = placer.1.next(tx, &self.template.demand);
        self.placer = Some(placer);
        match &mut placed {
            Ok(host) => self.peers.iter_mut().for_each(|each| *each.entry(*host).or_default() += 1),
            Err(failure) => {
                if self.template.demand.is_for_pool() && failure.reason == Reason::NoInstances {
                    failure.detail = "No active host is in the pool for Fargate tasks. `homeport attributes HOST homeport.fargate=true` adds one.".to_owned();
                } else if let Some(name) =
                    provider.filter(|_| failure.reason == Reason::NoInstances)
                {
                    failure.detail = format!(
                        "No Container Instances were found in your capacity provider {name}."
                    );
                }
                self.refusals.insert(key, failure.clone());
            }
        }
        placed
    }

    /// Whether every provider has turned a task away.
    pub fn is_exhausted(&self) -> bool {
        self.closed.len() >= self.strategy.shares().len().max(1)
    }

    pub fn into_template(mut self, tx: &Tx<'_>, provider: Option<&Name>) -> Template {
        self.template.confine_to(tx, provider);
        self.template
    }
}

fn scales(tx: &Tx<'_>, provider: &Name) -> bool {
    tx.provider(provider).is_some_and(|provider| provider.scaling.is_enabled)
}

fn has_room(tx: &Tx<'_>, provider: &Name) -> bool {
    tx.indexes.queue_lengths.get(provider).is_none_or(|length| *length < MOST_QUEUED)
}
