//! Where each record lies. A head is `stack/NAME/ID`, and its parts are under `stack-part/ID/`.

use std::collections::BTreeMap;

use aws::Error;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::records::{ChangeSet, Event, Resource, Revision, STACK_TYPE, Stack, Status};
use crate::{Host, Result, Snapshot, Write, invalid, now};

pub const HEADS: &str = "stack/";
pub(crate) const RESOURCE: &str = "resource";
pub(crate) const REVISION: &str = "revision";
pub(crate) const RECEIPT: &str = "receipt";
pub(crate) const CHANGE_SET: &str = "change-set";
const EVENT: &str = "event";
const FORMAT: u32 = 1;
const MOST_EVENTS: u64 = 5000;
const MOST_DELETED: usize = 20;
/// A deleted stack keeps only its last.
const EVENTS_OF_DELETED: usize = 1200;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

pub(crate) fn part(stack: &Stack, kind: &str, name: &str) -> String {
    format!("stack-part/{}/{kind}/{name}", stack.id)
}

fn head(stack: &Stack) -> String {
    format!("{HEADS}{}/{}", stack.name, stack.id)
}

pub struct Storage(pub Box<dyn Snapshot>);

impl Storage {
    pub fn of(host: &dyn Host) -> Self {
        Self(host.read())
    }

    /// In order of name, the deleted ones too.
    pub fn stacks(&self) -> Result<Vec<Stack>> {
        Ok(self.all(HEADS)?.into_values().collect())
    }

    /// A deleted one is found only by its ARN.
    pub fn find(&self, name_or_arn: &str) -> Result<Option<Stack>> {
        if let Some((_, path)) = name_or_arn.split_once(":stack/") {
            return self.get(&format!("{HEADS}{path}"));
        }
        let all = self.all::<Stack>(&format!("{HEADS}{name_or_arn}/"))?;
        Ok(all.into_values().find(|it| it.status != Status::DeleteComplete))
    }

    pub fn stack(&self, name_or_arn: &str) -> Result<Stack> {
        self.find(name_or_arn)?
            .ok_or_else(|| invalid(format!("Stack with id {name_or_arn} does not exist")))
    }

    pub(crate) fn again(&self, stack: &Stack) -> Result<Option<Stack>> {
        self.get(&head(stack))
    }

    /// Each with its stack and its value.
    pub fn exports(&self) -> Result<BTreeMap<String, (Stack, String)>> {
        let mut all = BTreeMap::new();
        for mut stack in self.stacks()? {
            let outputs = std::mem::take(&mut stack.outputs);
            let brief =
                Stack { name: stack.name, id: stack.id, status: stack.status, ..Stack::default() };
            all.extend(
                outputs.into_iter().filter_map(|it| Some((it.export?, (brief.clone(), it.value)))),
            );
        }
        Ok(all)
    }

    pub fn importers(&self, export: &str) -> Result<Vec<String>> {
        Ok(self.stacks()?.into_iter().filter(|it| it.imports(export)).map(|it| it.name).collect())
    }

    pub fn resources(&self, stack: &Stack) -> Result<BTreeMap<String, Resource>> {
        self.all(&part(stack, RESOURCE, ""))
    }

    pub fn change_sets(&self, stack: &Stack) -> Result<Vec<ChangeSet>> {
        Ok(self.all(&part(stack, CHANGE_SET, ""))?.into_values().collect())
    }

    pub fn revision(&self, stack: &Stack, name: &str) -> Result<Revision> {
        self.get(&part(stack, REVISION, name))?
            .ok_or_else(|| invalid(format!("The stack {} has no template.", stack.name)))
    }

    /// The newest first, each with its number.
    pub fn events(
        &self,
        stack: &Stack,
        before: Option<u64>,
        most: usize,
    ) -> Result<Vec<(u64, Event)>> {
        let numbers = self
            .event_numbers(stack)
            .into_iter()
            .rev()
            .filter(|it| before.is_none_or(|before| *it < before));
        let read = |number| {
            self.get(&event_label(stack, number)).map(|it| Some((number, it?))).transpose()
        };
        numbers.take(most).filter_map(read).collect()
    }

    fn event_numbers(&self, stack: &Stack) -> Vec<u64> {
        let labels = self.0.labels(&part(stack, EVENT, ""));
        labels.iter().filter_map(|it| it.rsplit('/').next()?.parse().ok()).collect()
    }

    /// By what follows the prefix.
    fn all<T: DeserializeOwned>(&self, prefix: &str) -> Result<BTreeMap<String, T>> {
        let read = |label: String| {
            self.get(&label).map(|it| Some((label[prefix.len()..].to_owned(), it?))).transpose()
        };
        self.0.labels(prefix).into_iter().filter_map(read).collect()
    }

    fn get<T: DeserializeOwned>(&self, label: &str) -> Result<Option<T>> {
        let Some(bytes) = self.0.get(label)? else { return Ok(None) };
        let damaged = |why| Error::server(format!("The record {label} is damaged: {why}."));
        match serde_json::from_slice::<Envelope<&RawValue>>(&bytes).map_err(damaged)? {
            Envelope { format: FORMAT, record } => {
                serde_json::from_str(record.get()).map_err(damaged)
            }
            _ => Err(Error::server(format!("The record {label} was written by a newer Homeport."))),
        }
    }
}

/// Changes to one stack, to be committed together. Only one at a time may add events.
pub(crate) struct Batch {
    writes: Vec<Write>,
    next_event: u64,
}

impl Batch {
    pub fn new(storage: &Storage, stack: &Stack) -> Self {
        Self {
            writes: Vec::new(),
            next_event: storage.event_numbers(stack).last().map_or(0, |it| it + 1),
        }
    }

    pub fn put(&mut self, label: String, record: &impl Serialize) {
        let bytes = serde_json::to_vec(&Envelope { format: FORMAT, record });
        self.writes.push((label, Some(bytes.unwrap_or_default())));
    }

    pub fn put_head(&mut self, stack: &Stack) {
        self.put(head(stack), stack);
    }

    pub fn remove(&mut self, labels: impl IntoIterator<Item = String>) {
        self.writes.extend(labels.into_iter().map(|it| (it, None)));
    }

    pub fn event(&mut self, stack: &Stack, event: Event) {
        self.put(event_label(stack, self.next_event), &event);
        self.remove(
            self.next_event.checked_sub(MOST_EVENTS).map(|oldest| event_label(stack, oldest)),
        );
        self.next_event += 1;
    }

    /// Gives the stack a status, with its event.
    pub fn turn(
        &mut self,
        host: &dyn Host,
        stack: &mut Stack,
        status: Status,
        reason: Option<String>,
    ) {
        (stack.status, stack.reason) = (status, reason.clone());
        let (logical_id, physical_id, token) =
            (stack.name.clone(), stack.arn(&host.place()), stack.operation.token.clone());
        let (kind, status) = (STACK_TYPE.to_owned(), status.name());
        self.event(
            stack,
            Event { at: now(), logical_id, physical_id, kind, status, reason, token },
        );
        self.put_head(stack);
    }

    /// Drops every change set but `kept`, and the revisions that nothing names then.
    pub fn keep_only(&mut self, storage: &Storage, stack: &Stack, kept: &[ChangeSet]) {
        let settings =
            kept.iter().map(|it| &it.settings).chain(&stack.stable).chain([&stack.settings]);
        let mut wanted = Vec::from_iter(settings.map(|it| part(stack, REVISION, &it.revision)));
        wanted.extend(kept.iter().map(|it| part(stack, CHANGE_SET, &it.name)));
        let all = [CHANGE_SET, REVISION]
            .into_iter()
            .flat_map(|kind| storage.0.labels(&part(stack, kind, "")));
        self.remove(all.filter(|it| !wanted.contains(it)));
    }

    /// For a stack that has just been deleted. It makes room by forgetting those deleted longest ago.
    pub fn bury(&mut self, storage: &Storage, stack: &Stack) -> Result<()> {
        let all =
            [CHANGE_SET, REVISION, RECEIPT].map(|kind| storage.0.labels(&part(stack, kind, "")));
        self.remove(all.into_iter().flatten());
        self.remove(
            storage.0.labels(&part(stack, EVENT, "")).into_iter().rev().skip(EVENTS_OF_DELETED),
        );
        let mut deleted = storage.stacks()?;
        deleted.retain(|it| it.status == Status::DeleteComplete);
        deleted.sort_by_key(|it| std::cmp::Reverse(it.deleted_at));
        for old in deleted.iter().skip(MOST_DELETED - 1) {
            self.remove(
                storage.0.labels(&format!("stack-part/{}/", old.id)).into_iter().chain([head(old)]),
            );
        }
        Ok(())
    }

    pub async fn commit(&mut self, host: &dyn Host) -> Result<()> {
        if self.writes.is_empty() {
            Ok(())
        } else {
            host.write(std::mem::take(&mut self.writes)).await
        }
    }
}

fn event_label(stack: &Stack, number: u64) -> String {
    part(stack, EVENT, &format!("{number:012}"))
}
