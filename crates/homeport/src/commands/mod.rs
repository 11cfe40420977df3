//! The commands for daily work. Each is a client of the API, and has no other way in.

mod access;
mod autoscale;
mod capacity;
mod changes;
mod context;
mod definitions;
mod deploy;
mod diff;
mod doctor;
mod exec;
mod explain;
mod job;
mod lists;
mod logs;
pub mod output;
mod removal;
mod rollout;
mod run;
mod schedules;
mod stack;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use aws::client::CallError;
use aws::homeport;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::cli::access::AccessCommand;
use crate::cli::user::{Common, UserCommand};
use crate::data_dir::DataDir;
use context::Context;

/// As in Docker, so that our failure is not taken for the container's.
const COULD_NOT_RUN: u8 = 125;

pub fn run(data: &DataDir, command: UserCommand) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let passes_code = matches!(command, UserCommand::Run(_) | UserCommand::Exec(_));
    match runtime.block_on(dispatch(data, command)).map_err(in_plain_words) {
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            Ok(output::BROKEN_PIPE.into())
        }
        Err(error) if passes_code => {
            complain(&error);
            Ok(COULD_NOT_RUN.into())
        }
        outcome => outcome,
    }
}

pub fn run_access(data: &DataDir, command: AccessCommand) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(access::dispatch(data, command)).map_err(in_plain_words)
}

pub fn complain(error: &anyhow::Error) {
    for line in format!("{error:#}").lines() {
        output::write_error(format!("homeport: {}\n", output::printable(line)));
    }
}

async fn dispatch(data: &DataDir, command: UserCommand) -> Result<ExitCode> {
    use UserCommand::*;
    let open = |common: &Common| Context::open(data, common);
    match command {
        Deploy(it) => return deploy::deploy(data, it.args, it.common).await,
        Run(it) => return run::run(&open(&it.common)?, it.args).await,
        Exec(it) => return exec::exec(&open(&it.common)?, it.args).await,
        Doctor(common) => return doctor::doctor(data, &common).await,
        Scale(it) => return changes::scale(&open(&it.common)?, it.args).await,
        Rollback(it) => return changes::rollback(&open(&it.common)?, it.args).await,
        Continue(it) => return changes::resume(&open(&it.common)?, it.args).await,
        Stack(it) => return stack::stack(&open(&it.common)?, it.args.command).await,
        Autoscale(it) => autoscale::autoscale(&open(&it.common)?, it.args).await?,
        Schedule(it) => schedules::schedule(&open(&it.common)?, it.args).await?,
        Rules(it) => schedules::rules(&open(&it.common)?, it.args.name).await?,
        Stop(it) => changes::stop(&open(&it.common)?, it.args).await?,
        Drain(it) => changes::drain(&open(&it.common)?, it.args).await?,
        Attributes(it) => changes::attributes(&open(&it.common)?, it.args).await?,
        Rm(it) => removal::rm(&open(&it.common)?, it.args).await?,
        Status(it) => lists::status(&open(&it.common)?, it.args).await?,
        Ps(it) => lists::ps(&open(&it.common)?, it.args).await?,
        Hosts(it) => lists::hosts(&open(&it.common)?, it.args).await?,
        Events(it) => lists::events(&open(&it.common)?, it.args).await?,
        Logs(it) => logs::logs(&open(&it.common)?, it.args).await?,
        Explain(it) => explain::explain(&open(&it.common)?, it.args).await?,
        Capacity(it) => capacity::capacity(&open(&it.common)?, it.args).await?,
        Console(common) => console(&open(&common)?).await?,
        Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "homeport", &mut script);
            output::write(script);
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn console(context: &Context) -> Result<()> {
    let link = context.cluster().call::<homeport::CreateSignInLink>(Default::default()).await?;
    context.out.result(&link, || {
        output::write_error("Open this within five minutes. It works once.\n");
        context.out.say(&link.url);
    });
    Ok(())
}

fn in_plain_words(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(CallError::Unreachable(cause)) => {
            anyhow!("cannot reach the server: {cause}. `homeport doctor` may say why")
        }
        Some(CallError::Refused(refusal)) if refusal.code == "ClusterNotFoundException" => {
            anyhow!(
                "there is no such cluster. Name another with --cluster; `homeport deploy` creates one"
            )
        }
        Some(CallError::Refused(refusal)) => anyhow!("{}", refusal.message),
        None => error,
    }
}

fn exit_code(is_success: bool) -> ExitCode {
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
