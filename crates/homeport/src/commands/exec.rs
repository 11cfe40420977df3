//! `homeport exec`.

use std::io::{IsTerminal, Read, stdin, stdout};
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use aws::client::Socket;
use aws::cluster::Found;
use aws::exec::{Frame, Greeting, LARGEST_BYTES, PATH};
use aws::{ecs, homeport};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use rustix::termios::{self, OptionalActions, Termios};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

use super::context::Context;
use super::output::{self, json_line};
use crate::cli::user::Exec;

/// A terminal's input ends with this key, since closing it would close its output too.
const CTRL_D: u8 = 4;
const TERMINATED: u8 = 143;

pub async fn exec(context: &Context, args: Exec) -> Result<ExitCode> {
    let is_interactive = stdin().is_terminal() && stdout().is_terminal() && !context.out.is_json;
    let terminal = args.tty || (is_interactive && !args.no_tty);
    let request = homeport::StartExecSessionRequest {
        cluster: context.cluster().named(),
        task: target(context, &args.name).await?,
        container: args.container,
        command: args.command,
        terminal: Some(terminal),
        user: args.user,
    };
    let token_value =
        context.cluster().call::<homeport::StartExecSession>(request).await?.token_value;
    let (mut sink, mut stream) = context.client.open_socket(PATH).await?.split();
    sink.send(Message::text(json!(Greeting { token_value }).to_string())).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let _raw = RawMode::enter(terminal);
    tokio::select! {
        code = receive(&mut stream, context.out.is_json) => code,
        Err(error) = send(&mut sink, terminal) => Err(error),
        _ = terminate.recv() => Ok(TERMINATED.into()),
    }
}

async fn target(context: &Context, word: &str) -> Result<String> {
    let name = match context
        .resolve(word, "service or task", |each| !matches!(each, Found::Host(_)))
        .await?
    {
        Found::Task(id) | Found::Host(id) => return Ok(id),
        Found::Service(name) => name,
    };
    let filter = ecs::ListTasksRequest { service_name: Some(name.clone()), ..Default::default() };
    let tasks = context.cluster().all_tasks(filter).await?;
    let task = tasks.iter().find(|task| task.status() == "RUNNING");
    Ok(task
        .with_context(|| format!("{name} has no running task. `homeport explain {name}` says why"))?
        .id()
        .to_owned())
}

async fn receive(stream: &mut SplitStream<Socket>, is_json: bool) -> Result<ExitCode> {
    let report = |name: &str, data: &[u8]| {
        output::write(json_line(&json!({name: String::from_utf8_lossy(data)})))
    };
    while let Some(Ok(message)) = stream.next().await {
        let Message::Binary(frame) = message else { continue };
        match Frame::decode(&frame) {
            Some(Frame::Stdout(data)) if is_json => report("stdout", &data),
            Some(Frame::Stderr(data)) if is_json => report("stderr", &data),
            Some(Frame::Stdout(data)) => output::try_write(data)?,
            Some(Frame::Stderr(data)) => output::write_error(data),
            Some(Frame::Failure(cause)) => bail!("{cause}"),
            Some(Frame::Exit(code)) => {
                if is_json {
                    output::write(json_line(&json!({"exitCode": code})));
                }
                return Ok(u8::try_from(code).unwrap_or(u8::MAX).into());
            }
            _ => {}
        }
    }
    bail!("the connection was lost before the command ended")
}

/// Ends quietly if the socket fails, because `receive` knows more of that.
async fn send(sink: &mut SplitSink<Socket, Message>, terminal: bool) -> Result<()> {
    let (mut resized, mut input) = (signal(SignalKind::window_change())?, read_input(terminal));
    let size = || {
        let size = termios::tcgetwinsize(stdout()).ok().filter(|_| terminal)?;
        Some(Frame::Resize { columns: size.ws_col, rows: size.ws_row })
    };
    let mut next = size();
    loop {
        if let Some(frame) = next
            && sink.send(Message::binary(frame.encode())).await.is_err()
        {
            return Ok(());
        }
        next = tokio::select! { Some(frame) = input.recv() => Some(frame), _ = resized.recv() => size() };
    }
}

/// On a thread of its own, which a read that never returns cannot keep from exiting.
fn read_input(terminal: bool) -> mpsc::Receiver<Frame> {
    let (frames, input) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; LARGEST_BYTES];
        while let Ok(length @ 1..) = stdin().read(&mut buffer) {
            frames.blocking_send(Frame::Stdin(buffer[..length].to_vec())).ok()?;
        }
        frames
            .blocking_send(if terminal { Frame::Stdin(vec![CTRL_D]) } else { Frame::EndOfInput })
            .ok()
    });
    input
}

/// While it lives, every key goes to the command.
struct RawMode(Termios);

impl RawMode {
    fn enter(is_wanted: bool) -> Option<Self> {
        let usual = termios::tcgetattr(stdin()).ok().filter(|_| is_wanted)?;
        let mut raw = usual.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
