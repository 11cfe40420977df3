//! `homeport logs`, and the output of `homeport run`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use aws::cluster::Found;
use aws::homeport::{OutputEvent, ReadTaskLogs, ReadTaskLogsRequest};
use aws::{EpochSeconds, short_id};
use model::Timestamp;

use super::context::Context;
use super::definitions::Registered;
use super::output::{self, paint, printable, warn};
use crate::cli::user::Logs;

/// Within the client's own deadline.
const WAIT_SECONDS: i32 = 8;
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// What each line is shown with.
#[derive(Default)]
pub struct Style {
    pub time: bool,
    pub task: bool,
    pub container: bool,
    /// The container's standard error goes to ours.
    pub keeps_pipes: bool,
}

pub async fn logs(context: &Context, args: Logs) -> Result<()> {
    let cluster = context.cluster();
    let mut request = ReadTaskLogsRequest {
        container: args.container.clone(),
        tail: args.tail,
        since: args.since.map(|ago| EpochSeconds::from_millis((Timestamp::now() - ago).0)),
        ..Default::default()
    };
    let definition = match context
        .resolve(&args.name, "service or task", |each| !matches!(each, Found::Host(_)))
        .await?
    {
        Found::Service(name) => {
            cluster.service(request.service.insert(name)).await?.task_definition
        }
        Found::Task(id) | Found::Host(id) => {
            cluster.task(request.task.insert(id)).await?.task_definition_arn
        }
    };
    let definition = Registered::find(context, &definition.unwrap_or_default()).await?;
    let mut containers =
        definition.map(|each| each.document.container_definitions).unwrap_or_default();
    if let Some(name) = args.container.as_ref().filter(|_| !containers.is_empty()) {
        let all = containers.iter().map(|each| &*each.name).collect::<Vec<_>>().join(", ");
        containers.retain(|each| each.name == *name);
        ensure!(!containers.is_empty(), "there is no container {name:?}, only {all}");
    }
    containers.iter().for_each(warn_if_elsewhere);
    let style = Style {
        time: args.timestamps,
        task: request.service.is_some(),
        container: containers.len() > 1,
        keeps_pipes: false,
    };
    print(context, request, args.follow, &style).await
}

pub fn warn_if_elsewhere(container: &model::task_definition::ContainerDefinition) {
    if !model::logs::is_shipped(container.log_driver()) {
        warn(format!(
            "the output of {} goes to {}, not here",
            container.name,
            container.log_driver().unwrap_or_default()
        ));
    }
}

/// To follow a task is to go on until its output has ended.
pub async fn print(
    context: &Context,
    mut request: ReadTaskLogsRequest,
    follow: bool,
    style: &Style,
) -> Result<()> {
    (request.cluster, request.wait_seconds) =
        (context.cluster().named(), follow.then_some(WAIT_SECONDS));
    let mut is_cut_off = false;
    // Lines that arrive while the tail is read would lengthen it.
    let mut left = request.tail.filter(|_| !follow).and_then(|lines| usize::try_from(lines).ok());
    loop {
        let mut page = match context.cluster().call::<ReadTaskLogs>(request.clone()).await {
            Err(cause) if follow && cause.is_outage() => {
                if !std::mem::replace(&mut is_cut_off, true) {
                    warn(format!(
                        "cannot reach the server ({cause}); the output will go on when it is back"
                    ));
                }
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
            page => page?,
        };
        if let Some(left) = &mut left {
            page.events.truncate(*left);
            *left -= page.events.len();
        }
        let is_error = |event: &OutputEvent| {
            style.keeps_pipes && !context.out.is_json && event.is_stderr == Some(true)
        };
        for run in page.events.chunk_by(|a, b| is_error(a) == is_error(b)) {
            match run.first().is_some_and(is_error) {
                true => output::write_error(style.render(run, std::io::stderr().is_terminal())),
                false if context.out.is_json => {
                    output::try_write(run.iter().map(output::json_line).collect::<String>())?
                }
                false => output::try_write(style.render(run, std::io::stdout().is_terminal()))?,
            }
        }
        if page.is_ended || left == Some(0) || !(follow || page.has_more) {
            return Ok(());
        }
        (request.next_token, is_cut_off) = (Some(page.next_token), false);
    }
}

impl Style {
    /// A pipe gets the lines as they were written.
    fn render(&self, events: &[OutputEvent], is_terminal: bool) -> String {
        let (has_colour, mut text) = (output::has_colour(), String::new());
        for event in events {
            let task = short_id(event.task.as_deref().unwrap_or_default());
            let time = self.time.then(|| EpochSeconds::from_millis(event.timestamp).spelt());
            let labels = [
                time.as_deref(),
                self.task.then_some(task),
                event.container.as_deref().filter(|_| self.container),
            ];
            let mut prefix: String =
                labels.into_iter().flatten().map(|label| printable(label) + " ").collect();
            if has_colour && !prefix.is_empty() {
                prefix = paint(32 + task.bytes().fold(0, u8::wrapping_add) % 5, &prefix);
            }
            for line in event.message.split('\n') {
                text += &prefix;
                if is_terminal {
                    text += &tame(line, has_colour)
                } else {
                    text += line
                }
                text.push('\n');
            }
        }
        text
    }
}

/// Keeps tabs and, if we have any, colours. Any other control character is spelt out.
fn tame(line: &str, has_colour: bool) -> String {
    let plain = |text: &str| text.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    let mut pieces = line.split("\x1b[");
    let (mut text, mut is_coloured) = (plain(pieces.next().unwrap_or_default()), false);
    for piece in pieces {
        match piece
            .split_once('m')
            .filter(|(codes, _)| codes.bytes().all(|b| b.is_ascii_digit() || b == b';'))
        {
            Some((codes, rest)) if has_colour => {
                is_coloured = true;
                text += &format!("\x1b[{codes}m{}", plain(rest));
            }
            Some((_, rest)) => text += &plain(rest),
            None => text += &plain(&format!("\x1b[{piece}")),
        }
    }
    text + if is_coloured { "\x1b[0m" } else { "" }
}

#[test]
fn only_colours_reach_a_terminal() {
    let line = "\x1b[31ma\tb\x1b[2J\x1b]0;x\x07";
    assert_eq!(tame(line, false), "a\tb\\u{1b}[2J\\u{1b}]0;x\\u{7}");
    assert_eq!(tame(line, true), format!("\x1b[31m{}\x1b[0m", tame(line, false)));
}
