//! Containers' output: agents submit it, and users read it by task or by service.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::time::Duration;

use aws::homeport::{self, OutputEvent};
use control::tasks::Task;
use model::logs::{
    EVENT_OVERHEAD_BYTES, check_group_name, check_stream_name, is_shipped, usual_group,
};
use model::{TaskId, Timestamp};
use store::logs::{Event, Group, Logs, Origin, Output, Progress, Source, Sources};
use tokio::time::{Instant, timeout_at};

use crate::api::access::Principal;
use crate::api::ecs::names::{self, Names};
use crate::api::ecs::{parameters, tasks};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::logs;

const USUAL_RETENTION_DAYS: i32 = 7;
const PAGE_BYTES: usize = 1 << 20;
const LONGEST_TAIL: usize = 10_000;
const LONGEST_WAIT_SECONDS: u32 = 20;
/// A stopped task's output has ended once it is this quiet, even if its agent has not said so.
const QUIET: Duration = Duration::from_secs(30);
/// A task can stop without a word.
const LOOK_FOR_END_EVERY: Duration = Duration::from_millis(100);

impl Handler for homeport::SubmitTaskLogs {
    const TAKES: &str = "cluster container createGroup createStream droppedCount events isEnded \
        logGroupName logStreamName position previousPosition service task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let task = Names::new(call.account(), Some(&input.cluster))?
            .member_arn(names::TASK, &input.task)?;
        let group = input.log_group_name.as_ref().map(|name| logs::group_arn(call.account(), name));
        Ok([task].into_iter().chain(group).collect())
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), Some(&input.cluster))?;
        check_sender(&call, &names, &input).await?;
        let source = Source {
            task: names.task(&input.task)?.to_string(),
            cluster: names.cluster,
            container: input.container.clone(),
            service: parameters::text("service", input.service.take(), 255)?,
        };
        let position = parameters::text("position", input.position.take(), 255)?;
        let dropped = input.dropped_count.and_then(|count| count.try_into().ok()).unwrap_or(0);
        let asked = position.clone();
        let stored = call.logs().with(move |logs| {
            let (stream, now) = (destination(logs, &source, &input)?, Timestamp::now().0);
            let Some(position) = position else { return Ok(logs.progress(&source)?) };
            let events = input.events.into_iter().flatten().map(|each| Event {
                at: each.timestamp,
                message: each.message,
                is_stderr: each.is_stderr == Some(true),
            });
            let from = input.previous_position.unwrap_or_default();
            let to = Progress { position, is_ended: input.is_ended == Some(true) };
            Ok(logs.ship((&source, stream), (&from, to), &events.collect::<Vec<_>>(), now)?)
        });
        let Progress { position, is_ended } = stored.await?;
        if asked.as_ref() == Some(&position) {
            call.shared.metrics.dropped_log_lines.inc_by(dropped);
            call.logs().news.send_replace(());
        }
        Ok(homeport::SubmitTaskLogsResponse { position, is_ended })
    }
}

/// Only a task's own host may write its output, and only where the task's definition says.
async fn check_sender(
    call: &Call,
    names: &Names<'_>,
    input: &homeport::SubmitTaskLogsRequest,
) -> Result<()> {
    if matches!(call.principal, Principal::Root) {
        return Ok(());
    }
    let id = names.task(&input.task)?;
    let is_its_own = |task: &Cow<'_, Task>| {
        let service = task.owner.and_then(|_| task.group.strip_prefix("service:"));
        let container = call
            .seen
            .definition(&task.definition)
            .map(|it| it.document.container(&input.container));
        // A stopped task's definition may have been deleted.
        let is_its_group = container.is_none_or(|found| {
            let group = found
                .filter(|it| it.log_driver() == Some("awslogs"))
                .and_then(|it| it.log_option("awslogs-group"));
            found.is_some() && group == input.log_group_name.as_deref()
        });
        is_its_group && input.service.as_deref() == service
    };
    let task = tasks::find(call, names, &call.seen, id).await?.filter(is_its_own);
    call.check_is_host(task.and_then(|task| task.instance), &names.task_arn(id))
}

/// The stream's id. It is created, with its group, as far as the container allows.
fn destination(
    logs: &Logs,
    source: &Source,
    input: &homeport::SubmitTaskLogsRequest,
) -> Result<i64> {
    let (now, is_usual) = (Timestamp::now().0, input.log_group_name.is_none());
    let name = input
        .log_group_name
        .clone()
        .unwrap_or_else(|| usual_group(&source.cluster, source.service.as_deref()));
    if (is_usual || input.create_group == Some(true)) && logs.group(&name)?.is_none() {
        check_group_name(&name)?;
        let retention_days = is_usual.then_some(USUAL_RETENTION_DAYS);
        logs.create_group(&Group {
            name: name.clone(),
            created_at: now,
            retention_days,
            ..Group::default()
        })?;
    }
    let group = logs::group(logs, &name)?;
    let name = input.log_stream_name.clone();
    let name = name.unwrap_or_else(|| format!("{}/{}", source.container, source.task));
    if input.create_stream != Some(false) && logs.stream(group.id, &name)?.is_none() {
        check_stream_name(&name)?;
        logs.create_stream(group.id, &name, now)?;
    }
    Ok(logs::stream(logs, &group, &name)?.id)
}

impl Handler for homeport::ReadTaskLogs {
    const TAKES: &str = "cluster container nextToken service since tail task waitSeconds";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let kind = if input.task.is_some() { names::TASK } else { names::SERVICE };
        names::member_resources(
            call.account(),
            &input.cluster,
            kind,
            input.task.iter().chain(&input.service),
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let task = input.task.map(|text| names.task(&text)).transpose()?;
        let origin = match (task, input.service) {
            (Some(id), None) => Origin::Task(id.to_string()),
            (None, Some(text)) => Origin::Service(names.member(names::SERVICE, &text)?.to_owned()),
            _ => return Err(invalid("Give either a task or a service.")),
        };
        let after = input.next_token.map(|token| token.parse()).transpose();
        let after = after.map_err(|_| invalid("nextToken is not from ReadTaskLogs."))?;
        let tail = parameters::count("tail", input.tail)?.map(|lines| lines as usize);
        let wait = parameters::count("waitSeconds", input.wait_seconds)?.unwrap_or(0);
        if tail > Some(LONGEST_TAIL) || wait > LONGEST_WAIT_SECONDS {
            let limits = format!(
                "tail can be {LONGEST_TAIL} at most, and waitSeconds {LONGEST_WAIT_SECONDS}."
            );
            return Err(invalid(limits));
        }
        let mut reader = Reader {
            sources: Sources { cluster: names.cluster.clone(), origin, container: input.container },
            since: input.since.map_or(0, |time| time.millis()),
            tail: tail.filter(|_| after.is_none()),
            mark: after.unwrap_or(0),
        };

        let deadline = Instant::now() + Duration::from_secs(wait.into());
        let mut news = call.logs().news.subscribe();
        loop {
            // First, so that nothing can arrive between the last read and the end.
            let is_ended = has_ended(&call, &names, task).await?;
            let (events, has_more);
            (events, has_more, reader) = call.logs().search(|logs| reader.read(logs)).await?;
            if !events.is_empty()
                || is_ended
                || deadline <= Instant::now()
                || call.shared.shutdown.is_cancelled()
            {
                let (next_token, is_ended) = (reader.mark.to_string(), is_ended && !has_more);
                return Ok(homeport::ReadTaskLogsResponse {
                    events,
                    has_more,
                    is_ended,
                    next_token,
                });
            }
            let wake_at = task.map_or(deadline, |_| Instant::now() + LOOK_FOR_END_EVERY);
            call.shared.shutdown.run_until_cancelled(timeout_at(wake_at, news.changed())).await;
        }
    }
}

async fn has_ended(call: &Call, names: &Names<'_>, task: Option<TaskId>) -> Result<bool> {
    let (Some(id), state) = (task, call.read()) else { return Ok(false) };
    let Some(task) = tasks::find(call, names, &state, id).await? else { return Ok(true) };
    let Some(stopped_at) = task.stopped_at else { return Ok(false) };
    let host = state.host_of_task(&task);
    if !host.is_some_and(|host| host.is_registered() && host.has_our_agent()) {
        return Ok(true);
    }
    let definition = state.definition(&task.definition);
    let driver = |name: &str| definition?.document.container(name)?.log_driver();
    let created = task
        .containers
        .iter()
        .filter(|each| each.runtime_id.is_some() && is_shipped(driver(&each.name)))
        .count();
    let cluster = names.cluster.clone();
    let (ended, heard_at) =
        call.logs().with(move |logs| Ok(logs.endings(&cluster, &id.to_string())?)).await?;
    Ok(ended as usize >= created || Timestamp::now() - stopped_at.max(Timestamp(heard_at)) > QUIET)
}

struct Reader {
    sources: Sources,
    since: i64,
    /// For the first read only.
    tail: Option<usize>,
    mark: i64,
}

impl Reader {
    /// The next events, and whether more are waiting.
    fn read(mut self, logs: &Logs) -> Result<(Vec<OutputEvent>, bool, Self)> {
        let surplus = self.tail.take().map_or(Ok(0), |lines| self.seek_tail(logs, lines))?;
        let (mut outputs, mut bytes) = (Vec::new(), 0);
        let mut visit = |mut output: Output| {
            if outputs.is_empty() {
                output.events.drain(..surplus.min(output.events.len()));
            }
            let sizes = output.events.iter().map(|each| each.message.len() + EVENT_OVERHEAD_BYTES);
            bytes += sizes.sum::<usize>();
            outputs.push(output);
            if bytes >= PAGE_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.mark = logs.arrivals(&self.sources, (self.mark, self.since), false, &mut visit)?;
        let events = outputs.into_iter().flat_map(|Output { task, container, events, .. }| {
            events.into_iter().map(move |event| OutputEvent {
                task: Some(task.clone()),
                container: Some(container.clone()),
                timestamp: event.at,
                message: event.message,
                is_stderr: event.is_stderr.then_some(true),
            })
        });
        let mut events: Vec<_> = events.collect();
        events.sort_by_key(|event| event.timestamp);
        Ok((events, bytes >= PAGE_BYTES, self))
    }

    /// Moves to just before the last `lines`. Returns how many too many the first output has.
    fn seek_tail(&mut self, logs: &Logs, lines: usize) -> Result<usize> {
        let mut found = 0;
        logs.arrivals(&self.sources, (0, self.since), true, &mut |output| {
            (self.mark, found) = (output.before, found + output.events.len());
            if found >= lines { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found.saturating_sub(lines))
    }
}
