//! The one binary: flags, wiring, and the user's commands.

mod cli;
mod commands;
mod daemons;
mod data_dir;
mod env;
mod files;
mod gateway;
mod images;
mod joining;
mod logging;
mod root_key;
mod storage;
mod takeover;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::cli::{AgentCommand, Cli, Command, GatewayCommand, HostArgs, ImageCommand};
use crate::data_dir::DataDir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(code) => code,
        Err(error) => {
            if tracing::enabled!(tracing::Level::ERROR) {
                tracing::error!("{error:#}");
            } else {
                commands::complain(&error);
            }
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let data = DataDir::choose(cli.data_dir)?;
    let outcome = match cli.command {
        Command::User(command) => return commands::run(&data, command),
        Command::Access(command) => commands::run_access(&data, command),
        Command::Up { server, host, gateway, daemon } => {
            daemons::run(&daemon, |stop| daemons::up(&data, server, host, gateway, &daemon, stop))
        }
        Command::Gateway { command: Some(GatewayCommand::Reset), daemon, .. } => {
            daemons::run(&daemon, |_| gateway::reset(&data))
        }
        Command::Gateway { command: None, server, of_up, gateway, daemon } => {
            daemons::run(&daemon, |stop| gateway::run(&data, server, of_up, gateway, &daemon, stop))
        }
        Command::Server { server, daemon } => {
            daemons::run(&daemon, |stop| daemons::server(&data, server, &daemon, stop))
        }
        Command::Agent { command: Some(command), host, daemon, .. } => {
            daemons::run(&daemon, |_| tend_agent(&data, host, command))
        }
        Command::Agent { command: None, server, join_token, host, daemon } => {
            daemons::run(&daemon, |stop| {
                daemons::agent(&data, server, join_token, host, &daemon, stop)
            })
        }
        Command::LocalInstance => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Ok(runtime.block_on(server::run_local_instance())?)
        }
        Command::Backup { file, without_logs, store } => {
            storage::back_up(&data, &store, &file, !without_logs)
        }
        Command::Restore { file, dry_run, store } => {
            storage::restore(&data, &store, &file, dry_run)
        }
        Command::Image(ImageCommand::Import(it)) => {
            let _warnings = logging::show_warnings();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(images::import(&it.load_config(&data)?, &it.file, it.name.as_deref()))
        }
        Command::Env { json } => env::print(&data, json),
    };
    outcome.and(Ok(ExitCode::SUCCESS))
}

async fn tend_agent(data: &DataDir, host: HostArgs, command: AgentCommand) -> anyhow::Result<()> {
    let (config, directory) = (host.load_config()?, data.agent());
    match command {
        AgentCommand::Import { file, dry_run, json } => {
            takeover::run(&config, &file, &directory, dry_run, json).await
        }
        AgentCommand::Reset { tasks } => {
            let removed = agent::reset(&config, &directory, tasks).await?;
            Ok(writeln!(std::io::stdout(), "The network is reset. Tasks removed: {removed}.")?)
        }
    }
}
