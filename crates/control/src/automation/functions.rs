//! Functions. Each has a task definition, whose tasks, its runners, take its invocations.

use std::sync::Arc;

use model::automation::{
    Causes, Delivery, Destination, FUNCTIONS_CAPABILITY, Function, Kind, Lane, Order, Trigger,
    name_of,
};
use model::capacity::Ec2Tags;
use model::placement::{Constraint, Placement};
use model::{Name, StopCode, Tags, TaskDefinition, TaskId, uuid};
use serde_json::Value;

use super::deliveries;
use crate::definitions::{self, Selector};
use crate::tasks::{self, Launch, Task};
use crate::{Error, Result, Tx, clusters};

pub const CONFLICT: &str = "ResourceConflictException";
/// A tag of a function.
pub const CLUSTER_TAG: &str = "homeport:cluster";

pub struct Code {
    pub definition: TaskDefinition,
    pub timeout_seconds: u32,
    pub document: Value,
}

pub fn create(tx: &mut Tx<'_>, id: &Name, code: Code, tags: Ec2Tags) -> Result<()> {
    let function = register(tx, id, code);
    super::create(tx, id, tags, function, CONFLICT)
}

/// `code` is given the settings as they stand.
pub fn update(tx: &mut Tx<'_>, id: &Name, code: impl FnOnce(&Value) -> Result<Code>) -> Result<()> {
    let earlier = tx.get::<Function>(id)?.body.clone();
    let code = code(&earlier.document)?;
    let function = Function { permissions: earlier.permissions.clone(), ..register(tx, id, code) };
    retire(tx, &earlier);
    super::put(tx, id, Ec2Tags::new(), function)
}

pub fn delete(tx: &mut Tx<'_>, id: &Name) -> Result<()> {
    retire(tx, &tx.get::<Function>(id)?.body.clone());
    for runner in Vec::from_iter(tx.live_tasks_started_by(id).map(|task| task.id)) {
        stop_runner(tx, runner, "Its function was deleted");
    }
    super::remove(tx, id);
    Ok(())
}

fn register(tx: &mut Tx<'_>, id: &Name, code: Code) -> Function {
    let Code { definition, timeout_seconds, document } = code;
    let by = tx.account().map(|it| model::automation::arn(it, id)).unwrap_or_default();
    let definition = definitions::register(tx, definition, Tags::default(), by).id.clone();
    let permissions = Default::default();
    Function { definition, timeout_seconds, document, permissions, modified_at: tx.now }
}

/// Somebody may have done so already.
fn retire(tx: &mut Tx<'_>, function: &Function) {
    drop(definitions::deregister(tx, &function.definition));
    drop(definitions::delete(tx, &function.definition));
}

pub fn start_runner(tx: &mut Tx<'_>, id: &Name) -> Result<TaskId> {
    let function = tx.get::<Function>(id)?;
    let cluster =
        function.tags.get(CLUSTER_TAG).map_or(clusters::DEFAULT, String::as_str).to_owned();
    let (selector, name) =
        (Selector::Revision(function.definition.clone()), name_of::<Function>(id));
    let is_able = format!("attribute:{FUNCTIONS_CAPABILITY} exists").parse()?;
    let launch = Launch {
        group: Some(format!("function:{name}").into()),
        started_by: Some("lambda".into()),
        placement: Placement {
            constraints: vec![Constraint::MemberOf(is_able)],
            strategies: vec![],
        },
        trigger: Some(Arc::new(Trigger { by: Some(id.clone()), causes: Causes::default() })),
        ..Launch::default()
    };
    let unplaced = |why: &dyn std::fmt::Display| {
        Error::Coded(
            "ResourceNotReadyException",
            format!(
                "The function {name} cannot run in the cluster {cluster}, which its tag {CLUSTER_TAG} chooses. {why}"
            ),
        )
    };
    let mut launched =
        tasks::run(tx, &cluster, &selector, launch, 1, None).map_err(|it| unplaced(&it))?;
    let why = launched.failures.pop().map(|it| it.detail).unwrap_or_default();
    launched.tasks.pop().ok_or_else(|| unplaced(&why))
}

pub fn stop_runner(tx: &mut Tx<'_>, task: TaskId, reason: &str) {
    tasks::request_stop(tx, task, StopCode::UserInitiated, reason);
}

/// An invocation that nobody waits for.
pub fn queue(tx: &mut Tx<'_>, id: &Name, payload: &str, causes: Causes) -> Result<()> {
    tx.get::<Function>(id)?;
    let (order, number) = (Arc::new(Order::to(Destination::Function(id.clone()))), tx.rng.u128(..));
    let lane = Lane { is_loop: causes.is_loop(id), ..Lane::new(id, name_of::<Function>(id)) };
    let plain = Delivery::new(lane, uuid(number), order, payload, tx.now);
    let is_queued = deliveries::queue(tx, Delivery { causes: causes.and(id), ..plain });
    let full =
        || Error::Coded("TooManyRequestsException", "Too many invocations are waiting.".into());
    is_queued.then_some(()).ok_or_else(full)
}

impl Task {
    /// The id of the function that it is a runner of.
    pub fn function(&self) -> Option<&Name> {
        self.trigger.as_ref()?.by.as_ref().filter(|by| by.starts_with(Function::PREFIX))
    }
}
