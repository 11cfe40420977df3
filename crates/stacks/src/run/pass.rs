//! One pass over a stack's resources, with all at once that need not wait for each other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc;

use super::job::Job;
use crate::changes::{self, Resources};
use crate::context::Site;
use crate::order::Order;
use crate::records::{Event, Instance, Interruption, Policy, Resource, Stack, Status};
use crate::storage::{Batch, RECEIPT, RESOURCE, Storage, part};
use crate::{Host, Result, now};

const LOOK_FOR_INTERRUPTIONS: Duration = Duration::from_millis(250);
const MOST_NAMED: usize = 10;

pub trait Pass: Send {
    /// `None` if there is nothing to do. What it changes is stored before the job starts.
    fn begin(&mut self, run: &mut Run, subject: usize) -> Result<Option<Job>>;

    /// Whether those that wait for it may go on.
    fn end(&mut self, run: &mut Run, job: Job, outcome: Result<()>) -> bool;
}

pub struct Run {
    pub site: Arc<Site>,
    pub resources: Resources,
    pub batch: Batch,
    edited: BTreeSet<String>,
    /// Their receipts can go.
    ended: Vec<String>,
    notes: mpsc::UnboundedReceiver<(String, String)>,
    is_late: bool,
}

impl Run {
    pub fn new(host: Arc<dyn Host>, stack: Stack) -> Result<Self> {
        let (storage, (sender, notes)) = (Storage::of(&*host), mpsc::unbounded_channel());
        let (resources, batch) = (storage.resources(&stack)?, Batch::new(&storage, &stack));
        let site = Arc::new(Site { host, stack, notes: sender, is_stopping: false.into() });
        Ok(Self {
            site,
            resources,
            batch,
            edited: BTreeSet::new(),
            ended: Vec::new(),
            notes,
            is_late: false,
        })
    }

    pub async fn drive(&mut self, mut order: Order, pass: &mut dyn Pass) -> Result<()> {
        let (mut running, mut is_blocked) = (FuturesUnordered::new(), false);
        let mut ticks = tokio::time::interval(LOOK_FOR_INTERRUPTIONS);
        self.heed_interruptions()?;
        loop {
            let mut jobs = Vec::new();
            while let Some(subject) = order.take() {
                match pass.begin(self, subject)? {
                    Some(job) => jobs.push((subject, job)),
                    None => order.finish(subject),
                }
            }
            if jobs.is_empty() && running.is_empty() {
                if !is_blocked && order.force() { continue } else { return Ok(()) }
            }
            self.commit().await?;
            for (subject, job) in jobs {
                let held = self.held_by_others(&job.instance);
                running.push(job.perform(self.site.clone(), held).map(move |it| (subject, it)));
            }
            let mut ended = Vec::new();
            tokio::select! {
                first = running.next() => ended.extend(first),
                _ = ticks.tick() => self.heed_interruptions()?,
            }
            ended.extend(std::iter::from_fn(|| running.next().now_or_never().flatten()));
            while let Ok((name, note)) = self.notes.try_recv() {
                let status = self.edit(&name).status.clone();
                self.turn(&name, &status, None, Some(note));
            }
            for (subject, (job, outcome)) in ended {
                self.edit(&job.name).attempt = None;
                self.ended.push(job.name.clone());
                if pass.end(self, job, outcome) { order.finish(subject) } else { is_blocked = true }
            }
        }
    }

    fn held_by_others(&self, own: &Instance) -> BTreeSet<String> {
        let all = own.specification.holdings(&own.id).map(|_| self.resources.values());
        let others = all
            .into_iter()
            .flatten()
            .filter_map(|it| it.current.as_ref())
            .filter(|it| it.serial != own.serial);
        others.filter_map(|it| it.specification.holdings(&it.id)).flatten().collect()
    }

    fn heed_interruptions(&mut self) -> Result<()> {
        let Some(stack) = Storage::of(&*self.site.host).again(&self.site.stack)? else {
            return Ok(());
        };
        self.is_late |= stack.status == Status::CreateInProgress
            && stack.operation.deadline.is_some_and(|it| now() > it);
        if self.is_late || stack.operation.interruption.is_some() {
            self.stop();
        }
        Ok(())
    }

    /// Waits end, and no more work begins.
    pub fn stop(&self) {
        self.site.is_stopping.store(true, Ordering::Relaxed);
    }

    /// Work that has begun is always taken up again, since only it knows what it made.
    pub fn may_begin(&self, name: &str) -> bool {
        !self.site.is_stopping.load(Ordering::Relaxed)
            || self.resources.get(name).is_some_and(|it| it.attempt.is_some())
    }

    /// Gives the seed.
    pub fn attempt(&mut self, name: &str, status: &str, reason: Option<String>) -> Result<String> {
        if let Some(seed) = &self.edit(name).attempt {
            return Ok(seed.clone());
        }
        let seed = aws::hex(self.site.host.random()?);
        self.edit(name).attempt = Some(seed.clone());
        self.turn(name, status, None, reason);
        Ok(seed)
    }

    pub fn attribute(&self, name: &str, attribute: &str) -> Option<Value> {
        Some(changes::current(&self.resources, name)?.attribute(attribute))
    }

    pub fn edit(&mut self, name: &str) -> &mut Resource {
        self.edited.insert(name.to_owned());
        self.resources.entry(name.to_owned()).or_default()
    }

    /// Gives a resource a status, with its event. `id` is that of the instance, if it is not the current one.
    pub fn turn(&mut self, name: &str, status: &str, id: Option<&str>, reason: Option<String>) {
        let token = self.site.stack.operation.token.clone();
        let own = self.edit(name);
        let physical_id = id.or(own.physical_id()).unwrap_or_default().to_owned();
        if id.is_none() || own.current.is_none() {
            (own.status, own.reason, own.updated_at) = (status.to_owned(), reason.clone(), now());
        }
        let (logical_id, kind, status) = (name.to_owned(), own.kind.clone(), status.to_owned());
        self.batch.event(
            &self.site.stack,
            Event { at: now(), logical_id, physical_id, kind, status, reason, token },
        );
    }

    pub fn fail(&mut self, name: &str, status: &str, id: Option<&str>, reason: String) {
        self.edit(name).has_failed = true;
        self.turn(name, status, id, Some(reason));
    }

    /// `is_retained` is asked of its DeletionPolicy.
    pub fn discard(&mut self, name: &str, is_retained: impl Fn(Policy) -> bool) {
        let own = self.edit(name);
        if let Some(mut instance) = own.current.take() {
            instance.is_retained = is_retained(instance.specification.on_deletion);
            own.discarded.push(instance);
        }
    }

    /// Why the pass did not do its work.
    pub fn failure(&self, interruption: Option<Interruption>) -> Option<String> {
        let failed = Vec::from_iter(self.resources.iter().filter(|it| it.1.has_failed));
        let is_cause =
            |own: &Resource| !own.reason.as_ref().is_some_and(|it| it.contains("was cancelled"));
        let names = Vec::from_iter(
            failed.iter().filter(|it| is_cause(it.1)).take(MOST_NAMED).map(|it| &**it.0),
        );
        match failed.iter().find(|it| is_cause(it.1)) {
            _ if interruption.is_some() => Some("User Initiated".to_owned()),
            Some((name, own)) => {
                let why = own
                    .reason
                    .as_ref()
                    .filter(|_| own.status.ends_with("_FAILED"))
                    .map(|it| format!(" {name}: {it}"));
                Some(format!(
                    "The following resource(s) failed: [{}].{}",
                    names.join(", "),
                    why.unwrap_or_default()
                ))
            }
            None if self.is_late || !failed.is_empty() => {
                Some("Stack creation time exceeded the specified timeout.".to_owned())
            }
            None => None,
        }
    }

    /// Readies the records for the stack's next status.
    pub fn close(&mut self, is_beyond_undoing: bool, drops_empty: bool) {
        let is_empty =
            |own: &Resource| drops_empty && own.current.is_none() && own.discarded.is_empty();
        for (name, own) in &mut self.resources {
            let had_undo = is_beyond_undoing && own.undo.take().is_some();
            if std::mem::take(&mut own.has_failed) || had_undo || is_empty(own) {
                self.edited.insert(name.clone());
            }
        }
        self.resources.retain(|_, own| !is_empty(own));
    }

    pub async fn commit(&mut self) -> Result<()> {
        let Site { host, stack, .. } = &*self.site;
        let snapshot = host.read();
        for name in self.ended.drain(..) {
            self.batch.remove(snapshot.labels(&part(stack, RECEIPT, &format!("{name}/"))));
        }
        for name in std::mem::take(&mut self.edited) {
            match self.resources.get(&name) {
                Some(own) => self.batch.put(part(stack, RESOURCE, &name), own),
                None => self.batch.remove([part(stack, RESOURCE, &name)]),
            }
        }
        self.batch.commit(&**host).await
    }
}
