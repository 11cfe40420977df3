use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::cli::LogFormat;

pub fn start(format: LogFormat, level: Level) {
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    // A log that cannot be written, on a full disk or a closed pipe, must not stop the daemon.
    let lines = tracing_subscriber::fmt::layer().log_internal_errors(false);
    let lines = lines.with_writer(std::io::stderr).with_target(false);
    let registry = tracing_subscriber::registry().with(filter(level));
    match format {
        LogFormat::Text => registry.with(lines.with_ansi(colour)).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
}

/// For a command that is no daemon, on this thread.
pub fn show_warnings() -> tracing::subscriber::DefaultGuard {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = lines.without_time().with_ansi(false);
    tracing_subscriber::registry().with(filter(Level::WARN)).with(lines).set_default()
}

/// Libraries stay quiet: at their lower levels they log signing material and whole bodies.
fn filter(level: Level) -> Targets {
    let ours = ["homeport", "server", "agent", "gateway", "overlay", "stacks", "store"];
    Targets::new().with_default(Level::ERROR).with_targets(ours.map(|target| (target, level)))
}
