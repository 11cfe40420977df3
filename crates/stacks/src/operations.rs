//! What callers ask of a stack. Each checks all that it can, and stores what `run` is to do.

use std::collections::{BTreeMap, BTreeSet};

use aws::Error;

use crate::inputs::{Gatherer, apart};
use crate::records::*;
use crate::storage::{Batch, CHANGE_SET, REVISION, Storage, part};
use crate::template::Fact;
use crate::values::{is_unknown, text};
use crate::{Host, Result, changes, invalid, now};

pub const NO_UPDATES: &str = "No updates are to be performed.";
const MOST_CHANGE_SETS: usize = 50;
const MOST_TAGS: usize = 50;

/// A template with what goes with it.
#[derive(Default)]
pub struct Request {
    pub stack_name: String,
    /// `None` is the one that the stack has, here and below.
    pub template: Option<String>,
    pub parameters: Vec<(String, Option<String>)>,
    pub tags: Option<Tags>,
    pub role: Option<String>,
    pub capabilities: Vec<String>,
    pub operation: Operation,
}

/// A request that has passed its checks.
struct Proposal {
    settings: Settings,
    revision: Revision,
    changes: Option<Vec<Change>>,
}

pub async fn create(host: &dyn Host, request: Request, is_protected: bool) -> Result<Stack> {
    if let Some(there) = Storage::of(host).find(&request.stack_name)? {
        return if is_repeat(&there, &request.operation) {
            Ok(there)
        } else {
            Err(already_exists(&there))
        };
    }
    let stack = Stack { is_protected, ..new_stack(host, &request.stack_name)? };
    submit(host, stack, request).await
}

pub async fn update(host: &dyn Host, request: Request) -> Result<Stack> {
    let stack = Storage::of(host).stack(&request.stack_name)?;
    if is_repeat(&stack, &request.operation) {
        return Ok(stack);
    }
    check_updatable(host, &stack)?;
    submit(host, stack, request).await
}

async fn submit(host: &dyn Host, mut stack: Stack, request: Request) -> Result<Stack> {
    let Proposal { settings, revision, changes } = propose(host, &stack, &request).await?;
    changes.ok_or_else(|| invalid(NO_UPDATES))?;
    let _held = host.lock().lock().await;
    let storage = Storage::of(host);
    check_unchanged(&storage, &stack)?;
    let mut batch = Batch::new(&storage, &stack);
    batch.put(part(&stack, REVISION, &settings.revision), &revision);
    start(host, &storage, &mut batch, &mut stack, settings, request.operation)?;
    batch.keep_only(&storage, &stack, &[]);
    batch.commit(host).await.and(Ok(stack))
}

/// `draft` has its name, and what else the caller chose.
pub async fn create_change_set(
    host: &dyn Host,
    request: Request,
    is_creation: bool,
    draft: ChangeSet,
) -> Result<(Stack, ChangeSet)> {
    check_name("change set", &draft.name)?;
    let mut stack = match (Storage::of(host).find(&request.stack_name)?, is_creation) {
        (None, true) => new_stack(host, &request.stack_name)?,
        (None, false) => {
            return Err(invalid(format!("Stack [{}] does not exist", request.stack_name)));
        }
        (Some(there), true) if there.status == Status::ReviewInProgress => there,
        (Some(there), true) => return Err(already_exists(&there)),
        (Some(there), false) => check_updatable(host, &there).and(Ok(there))?,
    };
    let Proposal { settings, revision, changes } = propose(host, &stack, &request).await?;
    let _held = host.lock().lock().await;
    let storage = Storage::of(host);
    check_unchanged(&storage, &stack)?;
    let mut others = storage.change_sets(&stack)?;
    if let Some(there) = others.iter().find(|it| it.name == draft.name) {
        return match there.token.is_some() && there.token == draft.token {
            true => Ok((stack, there.clone())),
            false => Err(Error::new(
                "AlreadyExistsException",
                format!("ChangeSet [{}] already exists", draft.name),
            )),
        };
    }
    // `aws cloudformation deploy` leaves one behind whenever it has nothing to do.
    if others.len() >= MOST_CHANGE_SETS {
        others.retain(|it| it.changes.is_some());
    }
    if others.len() >= MOST_CHANGE_SETS {
        return Err(Error::new(
            "LimitExceededException",
            format!("A stack can have {MOST_CHANGE_SETS} change sets."),
        ));
    }
    let own = ChangeSet { id: uuid(host)?, created_at: now(), settings, changes, ..draft };
    let mut batch = Batch::new(&storage, &stack);
    batch.keep_only(&storage, &stack, &others);
    batch.put(part(&stack, REVISION, &own.settings.revision), &revision);
    batch.put(part(&stack, CHANGE_SET, &own.name), &own);
    if storage.again(&stack)?.is_none() {
        batch.turn(host, &mut stack, Status::ReviewInProgress, Some("User Initiated".to_owned()));
    }
    batch.commit(host).await.and(Ok((stack, own)))
}

pub async fn execute_change_set(
    host: &dyn Host,
    stack: &Stack,
    id: &str,
    mut operation: Operation,
) -> Result<()> {
    edit(host, stack, |storage, batch, stack| {
        if is_repeat(stack, &operation) {
            return Ok(());
        }
        let own = storage.change_sets(stack)?.into_iter().find(|it| it.id == id);
        let own = own.filter(|it| execution_status(stack, it) == "AVAILABLE").ok_or_else(|| {
            Error::new("InvalidChangeSetStatus", "The change set cannot be executed: it has been, or it has no changes, or the stack has changed since.")
        })?;
        (operation.change_set, operation.on_failure) = (Some(own.id.clone()), own.on_failure.unwrap_or(operation.on_failure));
        start(host, storage, batch, stack, own.settings.clone(), operation)?;
        batch.keep_only(storage, stack, &[own]);
        Ok(())
    })
    .await
}

pub fn execution_status(stack: &Stack, own: &ChangeSet) -> &'static str {
    use Status::*;
    match (stack.operation.change_set.as_ref() == Some(&own.id), stack.status) {
        _ if own.changes.is_none() => "UNAVAILABLE",
        (true, CreateInProgress | UpdateInProgress | UpdateCompleteCleanupInProgress) => {
            "EXECUTE_IN_PROGRESS"
        }
        (true, CreateComplete | UpdateComplete) => "EXECUTE_COMPLETE",
        (true, _) => "EXECUTE_FAILED",
        (false, status) if status == ReviewInProgress || is_updatable(status) => "AVAILABLE",
        (false, _) => "OBSOLETE",
    }
}

pub async fn delete_change_set(host: &dyn Host, stack: &Stack, id: &str) -> Result<()> {
    edit(host, stack, |storage, batch, stack| {
        let (own, others): (Vec<_>, Vec<_>) =
            storage.change_sets(stack)?.into_iter().partition(|it| it.id == id);
        if own.iter().any(|it| execution_status(stack, it) == "EXECUTE_IN_PROGRESS") {
            return Err(Error::new("InvalidChangeSetStatus", "The change set is being executed."));
        }
        batch.keep_only(storage, stack, &others);
        Ok(())
    })
    .await
}

/// Whatever is under way is called off first.
pub async fn delete(host: &dyn Host, stack: &Stack, operation: Operation) -> Result<()> {
    edit(host, stack, |storage, batch, stack| {
        let asks = |it: &Operation| (it.left_alone.clone(), it.is_forced);
        match stack.status {
            Status::DeleteInProgress if ![asks(&stack.operation), Default::default()].contains(&asks(&operation)) => {
                return Err(invalid("The stack is being deleted already, so it is too late to retain or force anything."));
            }
            Status::DeleteInProgress | Status::DeleteComplete => return Ok(()),
            _ => {}
        }
        if stack.is_protected {
            return Err(invalid(format!(
                "Stack [{}] cannot be deleted while TerminationProtection is enabled",
                stack.name
            )));
        }
        check_resources(storage, stack, &operation.left_alone)?;
        check_exports(storage, stack, &[])?;
        (stack.operation, stack.outputs) = (operation, Vec::new());
        if stack.status.is_busy() {
            stack.operation.interruption = Some(Interruption::Delete);
        } else {
            batch.turn(host, stack, Status::DeleteInProgress, Some("User Initiated".to_owned()));
        }
        Ok(())
    })
    .await
}

pub async fn cancel_update(host: &dyn Host, stack: &Stack) -> Result<()> {
    edit(host, stack, |_, _, stack| {
        if stack.status != Status::UpdateInProgress {
            return Err(cannot(stack, "CancelUpdateStack"));
        }
        stack.operation.interruption.get_or_insert(Interruption::Cancel);
        Ok(())
    })
    .await
}

/// Of an operation that was told not to roll back, or whose rollback failed.
pub async fn roll_back(
    host: &dyn Host,
    stack: &Stack,
    continues: bool,
    operation: Operation,
) -> Result<()> {
    edit(host, stack, |storage, batch, stack| {
        check_resources(storage, stack, &operation.left_alone)?;
        let next = match (stack.status, continues) {
            _ if is_repeat(stack, &operation) => return Ok(()),
            (Status::CreateFailed, false) => Status::RollbackInProgress,
            (Status::UpdateFailed, false) => {
                stack.return_to_stable();
                Status::UpdateRollbackInProgress
            }
            (Status::UpdateRollbackFailed, true) => Status::UpdateRollbackInProgress,
            _ => {
                return Err(cannot(
                    stack,
                    if continues { "ContinueUpdateRollback" } else { "RollbackStack" },
                ));
            }
        };
        stack.operation = operation;
        batch.keep_only(storage, stack, &[]);
        batch.turn(host, stack, next, Some("User Initiated".to_owned()));
        Ok(())
    })
    .await
}

pub async fn protect(host: &dyn Host, stack: &Stack, is_protected: bool) -> Result<()> {
    edit(host, stack, |_, _, stack| {
        if matches!(stack.status, Status::DeleteInProgress | Status::DeleteComplete) {
            return Err(cannot(stack, "UpdateTerminationProtection"));
        }
        stack.is_protected = is_protected;
        Ok(())
    })
    .await
}

async fn edit(
    host: &dyn Host,
    stack: &Stack,
    change: impl FnOnce(&Storage, &mut Batch, &mut Stack) -> Result<()>,
) -> Result<()> {
    let _held = host.lock().lock().await;
    let storage = Storage::of(host);
    let mut stack = storage.stack(&stack.arn(&host.place()))?;
    let mut batch = Batch::new(&storage, &stack);
    change(&storage, &mut batch, &mut stack)?;
    batch.put_head(&stack);
    batch.commit(host).await
}

async fn propose(host: &dyn Host, stack: &Stack, request: &Request) -> Result<Proposal> {
    let storage = Storage::of(host);
    let earlier = || storage.revision(stack, &stack.settings.revision).map(|it| it.template);
    let template = request.template.clone().map_or_else(earlier, Ok)?;
    let tags = request.tags.clone().unwrap_or_else(|| stack.settings.tags.clone());
    if tags.len() > MOST_TAGS
        || tags.iter().any(|(key, value)| !(1..=128).contains(&key.len()) || value.len() > 1024)
    {
        return Err(invalid(format!(
            "A stack can have {MOST_TAGS} tags, with keys of 1 to 128 bytes and values of up to 1024."
        )));
    }
    let mut given = BTreeMap::new();
    for (key, value) in &request.parameters {
        let previous =
            || stack.settings.arguments.iter().find(|it| it.key == *key).map(|it| it.value.clone());
        let value = value
            .clone()
            .or_else(previous)
            .ok_or_else(|| invalid(format!("The parameter {key} has no previous value.")))?;
        if given.insert(key.clone(), value).is_some() {
            return Err(invalid(format!("The parameter {key} is given twice.")));
        }
    }
    let gatherer = Gatherer { host, owner: &request.operation.owner, stack };
    let (plan, arguments) = gatherer.plan(&template, given, &tags).await?;
    let has = |name: &str| request.capabilities.iter().any(|it| it == name);
    if let Some(needed) = plan.capability().filter(|it| !has(it) && !has("CAPABILITY_NAMED_IAM")) {
        return Err(Error::new(
            "InsufficientCapabilitiesException",
            format!("Requires capabilities : [{needed}]"),
        ));
    }
    let resources = storage.resources(stack)?;
    let (plan, (changes, outputs)) =
        apart(move || changes::foresee(&plan, &resources).map(|it| (plan, it))).await?;
    check_exports(&storage, stack, &outputs)?;

    let imported = |(fact, value): &(Fact, std::result::Result<_, _>)| match fact {
        Fact::Export(name) => Some((name.clone(), text(value.as_ref().ok()?))),
        _ => None,
    };
    let unchecked =
        plan.template.parameters.iter().filter(|it| it.1.pattern().is_some_and(|it| it.is_err()));
    let unchecked = Vec::from_iter(unchecked.map(|it| &**it.0)).join(", ");
    let settings = Settings {
        revision: uuid(host)?,
        description: plan.template.text_of("Description").map(|it| format!("{it:.1024}")),
        arguments,
        tags,
        capabilities: request.capabilities.clone(),
        role: request.role.clone().or(stack.settings.role.clone()),
        imports: plan.inputs.facts.iter().filter_map(imported).collect(),
        note: (!unchecked.is_empty()).then(|| format!("The AllowedPattern of {unchecked} is beyond Homeport's patterns, and was not checked.")),
    };
    let is_same = changes.is_empty()
        && matches!(
            stack.status,
            Status::CreateComplete | Status::UpdateComplete | Status::UpdateRollbackComplete
        )
        && (&outputs, &settings.tags, &settings.role)
            == (&stack.outputs, &stack.settings.tags, &stack.settings.role)
        && (&settings.arguments, &settings.imports)
            == (&stack.settings.arguments, &stack.settings.imports);
    Ok(Proposal {
        settings,
        revision: Revision { template, inputs: plan.inputs },
        changes: (!is_same).then_some(changes),
    })
}

fn start(
    host: &dyn Host,
    storage: &Storage,
    batch: &mut Batch,
    stack: &mut Stack,
    settings: Settings,
    operation: Operation,
) -> Result<()> {
    let exports = storage.exports()?;
    if let Some((name, _)) = settings
        .imports
        .iter()
        .find(|(name, value)| exports.get(*name).is_none_or(|it| it.1 != **value))
    {
        return Err(invalid(format!("The export {name} has changed since the template was read.")));
    }
    let reason =
        Vec::from_iter(["User Initiated"].into_iter().chain(settings.note.as_deref())).join(". ");
    let earlier = std::mem::replace(&mut stack.settings, settings);
    stack.operation = operation;
    let is_creation = stack.status == Status::ReviewInProgress;
    if !is_creation {
        stack.stable.get_or_insert(earlier);
        stack.updated_at = Some(now());
    }
    batch.turn(
        host,
        stack,
        if is_creation { Status::CreateInProgress } else { Status::UpdateInProgress },
        Some(reason),
    );
    Ok(())
}

/// Whether the stack may have these outputs in place of its own.
pub(crate) fn check_exports(storage: &Storage, stack: &Stack, outputs: &[Output]) -> Result<()> {
    let mut wanted = BTreeMap::new();
    for (name, value) in outputs.iter().filter_map(|it| Some((it.export.as_ref()?, &it.value))) {
        if wanted.insert(name, value).is_some() {
            return Err(invalid(format!("Two outputs are exported as {name}.")));
        }
    }
    for (name, (owner, value)) in storage.exports()? {
        let new = wanted.get(&name);
        if owner.id != stack.id && new.is_some() {
            return Err(invalid(format!(
                "Export with name {name} is already exported by stack {}.",
                owner.name
            )));
        }
        if owner.id == stack.id
            && new.is_none_or(|it| **it != value && !is_unknown(&it.as_str().into()))
        {
            let (importers, verb) = (
                storage.importers(&name)?.join(", "),
                if new.is_some() { "updated" } else { "deleted" },
            );
            if !importers.is_empty() {
                return Err(invalid(format!(
                    "Export {name} cannot be {verb} as it is in use by {importers}."
                )));
            }
        }
    }
    Ok(())
}

fn check_resources(storage: &Storage, stack: &Stack, names: &BTreeSet<String>) -> Result<()> {
    let resources = storage.resources(stack)?;
    let stranger = names.iter().find(|it| !resources.contains_key(*it));
    stranger.map_or(Ok(()), |name| {
        Err(invalid(format!("The stack {} has no resource {name}.", stack.name)))
    })
}

/// Planning takes time, and holds no lock.
fn check_unchanged(storage: &Storage, stack: &Stack) -> Result<()> {
    match storage.find(&stack.name)? {
        Some(there) if there.id != stack.id => Err(already_exists(&there)),
        Some(there) if there == *stack => Ok(()),
        None if storage.again(stack)?.is_none() => Ok(()),
        _ => Err(invalid(format!(
            "The stack {} changed while the template was read. Try again.",
            stack.name
        ))),
    }
}

fn is_updatable(status: Status) -> bool {
    use Status::*;
    matches!(
        status,
        CreateComplete | CreateFailed | UpdateComplete | UpdateFailed | UpdateRollbackComplete
    )
}

fn check_updatable(host: &dyn Host, stack: &Stack) -> Result<()> {
    match is_updatable(stack.status) {
        true => Ok(()),
        false => Err(invalid(format!(
            "Stack:{} is in {} state and can not be updated.",
            stack.arn(&host.place()),
            stack.status.name()
        ))),
    }
}

fn is_repeat(stack: &Stack, operation: &Operation) -> bool {
    operation.token.is_some() && operation.token == stack.operation.token
}

fn new_stack(host: &dyn Host, name: &str) -> Result<Stack> {
    check_name("stack", name)?;
    Ok(Stack { name: name.to_owned(), id: uuid(host)?, created_at: now(), ..Stack::default() })
}

fn check_name(what: &str, name: &str) -> Result<()> {
    let is_valid = name.len() <= 128 && name.starts_with(|it: char| it.is_ascii_alphabetic());
    match is_valid && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-') {
        true => Ok(()),
        false => Err(invalid(format!(
            "A {what}'s name is a letter and then up to 127 letters, digits and hyphens, unlike '{name:.200}'."
        ))),
    }
}

fn uuid(host: &dyn Host) -> Result<String> {
    let bytes = host.random()?;
    Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|range| aws::hex(&bytes[range])).join("-"))
}

fn already_exists(stack: &Stack) -> Error {
    Error::new("AlreadyExistsException", format!("Stack [{}] already exists", stack.name))
}

fn cannot(stack: &Stack, operation: &str) -> Error {
    invalid(format!(
        "{operation} cannot be called from current stack status, which is {}.",
        stack.status.name()
    ))
}
