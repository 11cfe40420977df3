//! What a resource type works with.
//!
//! After a crash its step runs again from the start. So a call either can be repeated, or goes
//! through `once` or `make`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aws::{Error, Operation};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::fit::{self, fit};
use crate::records::{Instance, Stack, Tags};
use crate::storage::{RECEIPT, Storage, part};
use crate::types::{STACK_TAGS, Type};
use crate::values::{at, digest, is_same, items, merge, text};
use crate::{Call, Host, Receipt, Result, dynamic, invalid};

pub const CANCELLED: &str = "Cancelled";
/// For what is held by something that is on its way out.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_EVERY: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];
/// A shorter wait is not worth an event.
const TELL_AFTER: Duration = Duration::from_secs(1);
const SUFFIX_LENGTH: usize = 12;
/// Hiding a shorter one would garble a message.
const SHORTEST_SECRET: usize = 4;

/// What all the work on one stack shares.
pub struct Site {
    pub host: Arc<dyn Host>,
    pub stack: Stack,
    /// Each with the logical id that it is about.
    pub notes: mpsc::UnboundedSender<(String, String)>,
    pub is_stopping: AtomicBool,
}

pub struct Context {
    site: Arc<Site>,
    kind: &'static Type,
    logical_id: String,
    seed: String,
    /// With the specification that it is to have. Its id is empty until something exists.
    pub instance: Instance,
    /// The properties that it may have now. A new resource has none.
    earlier: Vec<Value>,
    /// It must not take these away. See `Type::holds`.
    pub held_by_others: BTreeSet<String>,
    secrets: Vec<String>,
    began: Instant,
    last_note: String,
}

impl Context {
    pub fn new(
        site: Arc<Site>,
        kind: &'static Type,
        (logical_id, seed): (String, String),
        instance: Instance,
        earlier: Vec<Value>,
    ) -> Self {
        let hidden = site.stack.settings.arguments.iter().filter(|it| it.is_hidden);
        let secrets = hidden.map(|it| it.resolved.as_ref().unwrap_or(&it.value).clone()).collect();
        Self {
            site,
            kind,
            logical_id,
            seed,
            instance,
            earlier,
            held_by_others: BTreeSet::new(),
            secrets,
            began: Instant::now(),
            last_note: String::new(),
        }
    }

    pub fn id(&self) -> String {
        self.instance.id.clone()
    }

    /// Call it as soon as the resource exists, and no sooner: a rollback deletes what has an id.
    pub fn identify(&mut self, id: impl Into<String>) {
        self.instance.id = id.into();
    }

    pub fn set(&mut self, attribute: &str, value: impl Into<Value>) {
        self.instance.attributes.insert(attribute.to_owned(), value.into());
    }

    pub fn attribute(&self, name: &str) -> Value {
        self.instance.attribute(name)
    }

    pub fn arn(&self, service: &str, resource: impl std::fmt::Display) -> String {
        self.site.host.place().arn(service, resource)
    }

    pub fn properties(&self) -> &Value {
        &self.instance.specification.properties
    }

    pub fn get(&self, path: &str) -> &Value {
        at(self.properties(), path)
    }

    pub fn text(&self, path: &str) -> String {
        text(self.get(path))
    }

    pub fn text_or(&self, path: &str, default: &str) -> String {
        Some(self.text(path)).filter(|it| !it.is_empty()).unwrap_or_else(|| default.to_owned())
    }

    /// The properties with these names, between spaces. `A=B` is the property A under the name B.
    pub fn pick(&self, names: &str) -> Value {
        let pairs = names.split_whitespace().map(|it| it.split_once('=').unwrap_or((it, it)));
        let given = pairs.filter(|it| !self.get(it.0).is_null());
        given.map(|(property, name)| (name.to_owned(), self.get(property).clone())).collect()
    }

    /// The type's `passed` properties, and `more`.
    pub fn request(&self, more: Value) -> Value {
        merge(self.pick(self.kind.passed), more)
    }

    pub fn changed(&self, names: &str) -> bool {
        names
            .split_whitespace()
            .any(|name| self.earlier.iter().any(|it| !is_same(at(it, name), self.get(name))))
    }

    /// An earlier attempt at it failed.
    pub fn is_in_doubt(&self) -> bool {
        self.earlier.len() > 1
    }

    pub fn is_rolling_back(&self) -> bool {
        self.site.stack.status.name().contains("ROLLBACK")
    }

    /// The same in an update and in its rollback, and in no other.
    pub fn token_of_update(&self) -> String {
        let stack = &self.site.stack;
        let update =
            stack.stable.as_ref().filter(|_| self.is_rolling_back()).unwrap_or(&stack.settings);
        aws::hex(&digest(&format!("{} {}", update.revision, self.logical_id)).as_ref()[..16])
    }

    /// Those of these properties that changed. One that was taken away has its default.
    pub fn changes(&self, defaults: &Value) -> Option<Value> {
        let changed = defaults.as_object()?.iter().filter(|it| self.changed(it.0));
        let value = |name, default| if self.get(name).is_null() { default } else { self.get(name) };
        let all = Map::from_iter(
            changed.map(|(name, default)| (name.clone(), value(name, default).clone())),
        );
        (!all.is_empty()).then(|| all.into())
    }

    /// Of a set that the properties give, what may be missing.
    pub fn added<T: PartialEq>(&self, set: impl Fn(&Value) -> Vec<T>) -> Vec<T> {
        let earlier = Vec::from_iter(self.earlier.iter().map(&set));
        set(self.properties())
            .into_iter()
            .filter(|it| !earlier.iter().all(|set| set.contains(it)))
            .collect()
    }

    pub fn removed<T: PartialEq>(&self, set: impl Fn(&Value) -> Vec<T>) -> Vec<T> {
        let wanted = set(self.properties());
        self.held(set).into_iter().filter(|it| !wanted.contains(it)).collect()
    }

    /// What may be there.
    pub fn held<T: PartialEq>(&self, set: impl Fn(&Value) -> Vec<T>) -> Vec<T> {
        let mut all = Vec::new();
        for item in self.earlier.iter().flat_map(set) {
            all.extend((!all.contains(&item)).then_some(item));
        }
        all
    }

    /// Its own and the stack's. Null if there are none.
    pub fn tags(&self) -> Value {
        Some(tags(self.properties()))
            .filter(|it| !it.is_empty())
            .map_or(Value::Null, |it| json!(it))
    }

    /// The template's for it, or one that is made up.
    pub fn name(&self) -> String {
        self.text_or(self.kind.naming, &self.new_name())
    }

    pub fn new_name(&self) -> String {
        let room = self.kind.longest_name - SUFFIX_LENGTH - 2;
        let (stack, own) = (&self.site.stack.name, &self.logical_id);
        let first = stack.len().min(room - own.len().min(room / 2));
        format!(
            "{}-{own:.rest$}-{}",
            stack[..first].trim_end_matches('-'),
            &self.token("name")[..SUFFIX_LENGTH],
            rest = room - first
        )
    }

    /// Random, but the same if the step runs again.
    pub fn token(&self, purpose: &str) -> String {
        aws::hex(&self.bytes(purpose)[..16])
    }

    pub fn bytes(&self, purpose: &str) -> Vec<u8> {
        digest(&format!("{} {purpose}", self.seed)).as_ref().to_vec()
    }

    /// For a read, or a change that can be repeated.
    pub async fn call<O: Operation>(&mut self, input: Value) -> Result<Value> {
        self.send(Call::of::<O>(), input, None).await
    }

    /// Gives the ids of the records that it created.
    pub async fn once<O: Operation>(&mut self, input: Value) -> Result<Vec<String>> {
        self.send_once(Call::of::<O>(), input, None).await
    }

    /// Makes the type's request, with its tags. It is refused unless it creates a record whose id
    /// begins so, since some calls would take over a resource that is there.
    pub async fn make(&mut self, prefix: &'static str, more: Value) -> Result<String> {
        let mut input = self.request(more);
        if fit::member(self.kind.request.input, "Tags").is_some() && input["Tags"].is_null() {
            input["Tags"] = self.tags();
        }
        let created = self.send_once(self.kind.request, input, Some(prefix)).await?;
        Ok(created.into_iter().find(|it| it.starts_with(prefix)).unwrap_or_default())
    }

    /// What is gone counts as removed, and what is still in use is tried again for a while.
    pub async fn remove<O: Operation>(&mut self, input: Value) -> Result<()> {
        self.remove_by(Call::of::<O>(), input).await
    }

    pub async fn remove_by(&mut self, call: Call, input: Value) -> Result<()> {
        unless_gone(self.when_free(call, input).await)
    }

    /// For a part of a resource. One that is refused as malformed is that on which an earlier attempt failed.
    pub async fn withdraw(&mut self, call: Call, input: Value) -> Result<()> {
        let is_malformed = |code: &str| {
            ["Invalid", "Malformed", "Validation"].iter().any(|it| code.starts_with(it))
        };
        match self.remove_by(call, input).await {
            Err(error) if self.is_in_doubt() && is_malformed(&error.code) && !is_in_use(&error) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub async fn when_free(&mut self, call: Call, input: Value) -> Result<()> {
        let began = Instant::now();
        loop {
            match self.send(call, input.clone(), None).await {
                Err(error) if is_in_use(&error) && began.elapsed() < PATIENCE => {
                    self.rest(&error.message).await
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    pub async fn send_once(
        &mut self,
        call: Call,
        input: Value,
        must_create: Option<&'static str>,
    ) -> Result<Vec<String>> {
        let label = self.receipt(&format!("{} {input}", call.operation));
        // First, since the call's references may no longer resolve.
        let stored = self.site.host.read().get(&label)?;
        let created = match stored {
            Some(created) => serde_json::from_slice(&created).unwrap_or_default(),
            None => self.send(call, input, Some(Receipt { label, must_create })).await?,
        };
        Ok(items(&created).iter().map(text).collect())
    }

    pub async fn send(
        &mut self,
        call: Call,
        mut input: Value,
        receipt: Option<Receipt>,
    ) -> Result<Value> {
        let (host, owner) = (&*self.site.host, &self.site.stack.operation.owner);
        self.secrets.extend(dynamic::resolve(host, owner, &mut input).await?);
        let (input, misfits) = fit(call.input, &input);
        match misfits.first() {
            Some(misfit) => Err(invalid(fit::tell(misfit) + ".")),
            None => host.call(owner, call, input, receipt).await,
        }
    }

    /// For what no receipt can cover: whether this step has got so far before.
    pub fn has_passed(&self, milestone: &str) -> Result<bool> {
        Ok(Storage::of(&*self.site.host).0.get(&self.receipt(milestone))?.is_some())
    }

    pub async fn pass(&self, milestone: &str) -> Result<()> {
        self.site.host.write(vec![(self.receipt(milestone), Some(b"[]".into()))]).await
    }

    fn receipt(&self, what: &str) -> String {
        part(&self.site.stack, RECEIPT, &format!("{}/{}", self.logical_id, self.token(what)))
    }

    /// One turn of a wait. It fails if the operation is called off, or the step has taken too long.
    pub async fn pause(&mut self, reason: &str, longest: Duration) -> Result<()> {
        if self.site.is_stopping.load(Ordering::Relaxed) {
            return Err(Error::new(CANCELLED, "It was cancelled."));
        }
        if self.has_taken(longest) {
            return Err(invalid(format!(
                "It did not stabilize in {} s. {reason}",
                longest.as_secs()
            )));
        }
        self.rest(reason).await;
        Ok(())
    }

    pub fn has_taken(&self, time: Duration) -> bool {
        self.began.elapsed() > time
    }

    async fn rest(&mut self, reason: &str) {
        if self.has_taken(TELL_AFTER) {
            self.note(reason);
        }
        sleep((self.began.elapsed() / 10).clamp(LOOK_EVERY[0], LOOK_EVERY[1])).await;
    }

    /// It becomes an event.
    pub fn note(&mut self, text: &str) {
        if self.last_note != text {
            text.clone_into(&mut self.last_note);
            // Nobody listens once the run has ended.
            let _ = self.site.notes.send((self.logical_id.clone(), self.without_secrets(text)));
        }
    }

    pub fn without_secrets(&self, message: &str) -> String {
        let secrets = self.secrets.iter().filter(|it| it.len() >= SHORTEST_SECRET);
        secrets.fold(message.to_owned(), |message, secret| message.replace(secret, "****"))
    }

    pub async fn retag(&mut self) -> Result<()> {
        let Some(tagging) = &self.kind.tagging else { return Ok(()) };
        let target = (tagging.target)(self);
        let (added, keys) = (
            self.added(|it| Vec::from_iter(tags(it))),
            self.removed(|it| tags(it).into_keys().collect()),
        );
        if !keys.is_empty() {
            let gone = match fit::member(tagging.remove.input, "TagKeys") {
                Some(_) => json!({"TagKeys": keys}),
                None => {
                    json!({"Tags": Value::from_iter(keys.iter().map(|key| json!({"Key": key})))})
                }
            };
            self.withdraw(tagging.remove, merge(target.clone(), gone)).await?;
        }
        if !added.is_empty() {
            self.send(tagging.add, merge(target, json!({"Tags": Tags::from_iter(added)})), None)
                .await?;
        }
        Ok(())
    }
}

/// Some types write theirs as a list, and some as a mapping.
pub fn tags(properties: &Value) -> Tags {
    let specified = items(&properties["TagSpecifications"]).iter().map(|it| &it["Tags"]);
    let mut all = Tags::new();
    for given in [&properties[STACK_TAGS], &properties["Tags"]].into_iter().chain(specified) {
        match given {
            Value::Object(own) => all.extend(own.iter().map(|(key, it)| (key.clone(), text(it)))),
            _ => all.extend(items(given).iter().map(|it| (text(&it["Key"]), text(&it["Value"])))),
        }
    }
    all
}

/// What is gone has nothing to say, and needs no more work.
pub fn unless_gone<T: Default>(outcome: Result<T>) -> Result<T> {
    outcome.or_else(|error| if is_gone(&error) { Ok(T::default()) } else { Err(error) })
}

fn is_gone(error: &Error) -> bool {
    let is_vague =
        ["ClientException", "InvalidParameterException", "ValidationError"].contains(&&*error.code);
    ["NotFound", "NoSuch", "NotAttached"].iter().any(|it| error.code.contains(it))
        || (is_vague
            && ["not found", "does not exist", "Unable to describe"]
                .iter()
                .any(|it| error.message.contains(it)))
}

pub fn is_in_use(error: &Error) -> bool {
    ["DependencyViolation", "InUse", "ClusterContains"].iter().any(|it| error.code.contains(it))
}

/// For a call whose work may have been done already.
pub fn unless_there(outcome: Result<Value>) -> Result<()> {
    match outcome {
        Err(error) if !["Already", "Duplicate"].iter().any(|it| error.code.contains(it)) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
