//! `homeport run`.

use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use aws::homeport::ReadTaskLogsRequest;
use aws::{brief, ecs, short_id};
use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::job;
use super::logs::{self, Style};
use super::output::{self, warn};
use crate::cli::user::Run;
use crate::files::App;

/// As timeout(1) has it.
const TIMED_OUT: u8 = 124;
/// Of a container that has obeyed SIGTERM, or been killed for not doing so.
const STOPPED_CODES: [i32; 3] = [0, 137, 143];
const INTERRUPTED: u8 = 130;

pub async fn run(context: &Context, args: Run) -> Result<ExitCode> {
    let (app, main) = &job::load(&args.job)?;
    let containers = &app.document.container_definitions;

    // From here on, a signal must stop the task and not only us.
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled =
        async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    let task = start(context, job::prepare(context, &args.job, app, main).await?).await?;
    if args.detach {
        context.out.result(&task, || context.out.say(task.id()));
        return Ok(ExitCode::SUCCESS);
    }
    containers.iter().for_each(logs::warn_if_elsewhere);
    if task.status() == "PROVISIONING" {
        output::write_error(format!("Task {} is waiting for a host.\n", short_id(task.id())));
    }
    let style = Style { container: containers.len() > 1, keeps_pipes: true, ..Style::default() };
    let request = ReadTaskLogsRequest { task: Some(task.id().to_owned()), ..Default::default() };
    let is_interrupted = std::cell::Cell::new(false);
    let stop = async {
        signalled().await;
        is_interrupted.set(true);
        output::write_error("Stopping the task. Interrupt again to leave now.\n");
        context.cluster().stop(task.id(), "homeport run was interrupted").await?;
        signalled().await;
        Ok(INTERRUPTED.into())
    };
    tokio::select! {
        printed = logs::print(context, request, true, &style) => if let Err(error) = printed {
            context.cluster().stop(task.id(), "homeport run could not pass on its output").await?;
            return Err(error);
        },
        code = stop => return code,
    }
    let code = exit_code(context, &context.cluster().task(task.id()).await?, app, main);
    if is_interrupted.get() { Ok(INTERRUPTED.into()) } else { code }
}

async fn start(context: &Context, request: ecs::RunTaskRequest) -> Result<ecs::Task> {
    let request = ecs::RunTaskRequest { started_by: Some("homeport-run".to_owned()), ..request };
    let reply = context.cluster().call::<ecs::RunTask>(request).await?;
    let failure = reply.failures.into_iter().flatten().find_map(|each| each.detail.or(each.reason));
    reply.tasks.into_iter().flatten().next().with_context(|| {
        format!(
            "no host can take the task (see `homeport hosts`). {}",
            brief(&failure.unwrap_or_default())
        )
    })
}

fn exit_code(context: &Context, task: &ecs::Task, app: &App, main: &str) -> Result<ExitCode> {
    if context.out.is_json {
        output::write(output::json_line(task));
    }
    let own = task.each().find(|each| each.name.as_deref() == Some(main));
    let Some(code) = own.and_then(|each| each.exit_code) else {
        bail!("task {} did not run. {}", short_id(task.id()), task.note());
    };
    // A container that is stopped in good order exits 0, although its work was cut short.
    let reason = task.stopped_reason.as_deref().unwrap_or_default();
    let has_crashed = |each: &&ecs::Container| {
        each.name.as_deref() != Some(main)
            && each.exit_code.is_some_and(|code| !STOPPED_CODES.contains(&code))
    };
    let is_essential = |each: &ecs::Container| {
        app.document
            .container(each.name.as_deref().unwrap_or_default())
            .is_some_and(|own| own.is_essential())
    };
    let is_cut_short = task.stop_code != Some(ecs::TaskStopCode::EssentialContainerExited)
        || task.each().filter(has_crashed).any(is_essential);
    let is_late = reason.contains("time limit");
    if is_late || is_cut_short || own.is_some_and(|each| each.reason.is_some()) {
        warn(task.note());
    }
    let code = u8::try_from(code).unwrap_or(u8::MAX).max(is_cut_short.into());
    Ok(if is_late { TIMED_OUT } else { code }.into())
}
