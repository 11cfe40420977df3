//! The two ways to ask for a command in a container: ECS's, and our own.

use crate::api::access::Needs;
use aws::{Error, ecs, exec, homeport};
use control::State;
use control::tasks::Task;
use model::Status;

use super::ecs::names::{Names, TASK, member_resources};
use super::errors::{Result, invalid, unsupported};
use super::handler::{Call, Handler};
use crate::exec::{Dialect, Ticket};

const LONGEST_COMMAND_BYTES: usize = 128 << 10;

impl Handler for ecs::ExecuteCommand {
    const TAKES: &str = "cluster command container interactive task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, TASK, [&input.task])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        name_container(needs, call, &input.cluster, &input.task, &input.container)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        if !input.interactive {
            return Err(invalid("Interactive is the only mode supported currently."));
        }
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let (task, position) = target(&names, &state, &input.task, input.container.as_deref())?;
        if !task.allows_exec {
            return Err(invalid(
                "The execute command failed because execute command was not enabled when the task \
                 was run or the execute command agent isn't running. Run a new task with execute \
                 command enabled, or use `homeport exec`.",
            ));
        }
        let command = shlex::split(&input.command)
            .ok_or_else(|| invalid("command has an unclosed quote."))?;
        let order = exec::Order {
            command,
            terminal: true,
            user: Some("0".to_owned()),
            ..order(&names, task, position)?
        };
        let (session_id, container_name) =
            (Some(order.session_id.clone()), Some(order.container.clone()));
        let token = issue(&call, task, order, Dialect::SessionManager)?;
        Ok(ecs::ExecuteCommandResponse {
            cluster_arn: Some(names.cluster_arn()),
            task_arn: Some(names.task_arn(task.id)),
            container_arn: Some(names.account.container_arn(&names.cluster, task.id, position)),
            container_name,
            interactive: Some(true),
            session: Some(ecs::Session {
                session_id,
                stream_url: Some(stream_url(&call)),
                token_value: Some(token),
            }),
        })
    }
}

impl Handler for homeport::StartExecSession {
    const TAKES: &str = "cluster command container task terminal user";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, TASK, [&input.task])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        // So that a policy that denies exec denies ours too.
        needs.resources.clone().into_iter().for_each(|task| needs.also("ecs:ExecuteCommand", task));
        name_container(needs, call, &input.cluster, &input.task, &input.container)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let (task, position) = target(&names, &state, &input.task, input.container.as_deref())?;
        let order = exec::Order {
            command: input.command,
            terminal: input.terminal == Some(true),
            user: super::ecs::parameters::text("user", input.user, 255)?,
            ..order(&names, task, position)?
        };
        let token_value = issue(&call, task, order, Dialect::Native)?;
        Ok(homeport::StartExecSessionResponse { stream_url: stream_url(&call), token_value })
    }
}

/// A request need not name a task's only container.
fn name_container(
    needs: &mut Needs,
    call: &Call,
    cluster: &Option<String>,
    task: &str,
    given: &Option<String>,
) -> Result<()> {
    let id = Names::new(call.account(), cluster.as_deref())?.task(task)?;
    let first = || Some(&*call.seen.task_anywhere(id)?.containers.first()?.name);
    let name = given.as_deref().filter(|name| !name.is_empty()).or_else(first);
    name.into_iter().for_each(|name| needs.key("ecs:container-name", name));
    Ok(())
}

/// A running container that we can reach, by its position in its task.
fn target<'s>(
    names: &Names<'_>,
    state: &'s State,
    task: &str,
    container: Option<&str>,
) -> Result<(&'s Task, usize)> {
    let cluster = names.cluster(state)?;
    let logging =
        cluster.configuration.as_ref().map(|all| &all["executeCommandConfiguration"]["logging"]);
    if logging.is_some_and(|logging| logging == "OVERRIDE") {
        return Err(unsupported(
            "recording commands, which this cluster's executeCommandConfiguration asks for",
        ));
    }
    let task = state.task(cluster.id, names.task(task)?);
    let task = task.ok_or_else(|| invalid("The specified task was not found, or has stopped."))?;
    let all: Vec<_> = task.containers.iter().map(|each| &*each.name).collect();
    let position = match container.filter(|name| !name.is_empty()) {
        None => (all.len() == 1).then_some(0),
        Some(name) => all.iter().position(|each| *each == name),
    };
    let position = position.ok_or_else(|| {
        invalid(format!("Name one of the task's containers: {}.", all.join(", ")))
    })?;
    let status = task.containers[position].status;
    if status != Status::Running {
        return Err(invalid(format!("The container {} is {status}, not RUNNING.", all[position])));
    }
    let host = state.host_of_task(task);
    let obstacle = match host.filter(|host| state.connection(host.id).is_some()) {
        Some(host) if host.has_our_agent() => return Ok((task, position)),
        Some(_) => "The task's host runs Amazon's agent. Commands need Homeport's.",
        None => "The agent of the task's host is not connected.",
    };
    Err(Error::new("TargetNotConnectedException", obstacle).into())
}

fn order(names: &Names<'_>, task: &Task, position: usize) -> Result<exec::Order> {
    Ok(exec::Order {
        session_id: format!("ecs-execute-command-{}", crate::secret()?),
        task_arn: names.task_arn(task.id),
        container: task.containers[position].name.to_string(),
        command: Vec::new(),
        terminal: false,
        user: None,
    })
}

fn issue(call: &Call, task: &Task, order: exec::Order, dialect: Dialect) -> Result<String> {
    let bytes: usize = order.command.iter().map(|word| word.len() + 1).sum();
    if !(2..=LONGEST_COMMAND_BYTES).contains(&bytes) {
        return Err(invalid(format!("command must have 1 to {LONGEST_COMMAND_BYTES} bytes.")));
    }
    let instance = task.instance.ok_or_else(|| invalid("The task has no host."))?;
    let (caller, container) = (call.caller_arn(), order.container.as_str());
    tracing::info!(caller, task = %task.id, container, "a command was asked for");
    Ok(call.shared.exec.issue(Ticket { instance, order, dialect }, model::Timestamp::now())?)
}

fn stream_url(call: &Call) -> String {
    call.origin.socket_url(exec::PATH)
}
