//! Runs a user's command in a container, over a socket that we open to the server.

use std::sync::Arc;
use std::time::Duration;

use aws::client::{Client, Socket};
use aws::exec::{self, Frame, LARGEST_BYTES, Order, PING_EVERY};
use engine::runtime::CallError;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use crate::runtime::{Input, Process, Records, Streams};

/// For the client to read what is on its way and hang up. Closing first could lose that.
const LAST_WAIT: Duration = Duration::from_secs(60);

type Sink = SplitSink<Socket, Message>;

pub async fn serve(
    runtime: Arc<dyn Streams>,
    client: Client,
    order: Order,
    container: Option<String>,
) {
    let (mut sink, mut stream) =
        match client.open_socket(&exec::agent_path(&order.session_id)).await {
            Ok(socket) => socket.split(),
            Err(error) => return tracing::warn!("cannot join a command's session: {error}"),
        };
    let started = match &container {
        Some(id) => runtime.execute(id, &order).await.map_err(|error| match error {
            CallError::Unknown(why) => {
                format!("The host's container runtime does not answer: {why}")
            }
            CallError::Refused(why) => why,
        }),
        None => Err("The container is not running.".to_owned()),
    };
    let last = match started {
        Err(cause) => Frame::Failure(cause),
        Ok(Process { id, mut input, mut output }) => {
            let ended = tokio::select! {
                () = feed(&mut stream, &mut input, &*runtime, &id) => None,
                ended = pass_on(&mut output, &mut sink) => ended,
            };
            if ended.is_none() {
                return drop(runtime.hang_up(&id).await);
            }
            runtime
                .exit_code(&id)
                .await
                .map_or_else(|error| Frame::Failure(error.to_string()), Frame::Exit)
        }
    };
    let farewell = async {
        let listen = async { while let Some(Ok(_)) = stream.next().await {} };
        tokio::join!(send(&mut sink, last), listen)
    };
    let _ = timeout(LAST_WAIT, farewell).await;
}

/// Ends when the client has gone.
async fn feed(
    stream: &mut SplitStream<Socket>,
    input: &mut Input,
    runtime: &dyn Streams,
    id: &str,
) {
    while let Some(Ok(message)) = stream.next().await {
        let Message::Binary(frame) = message else { continue };
        // A command that no longer reads may still have something to say.
        match Frame::decode(&frame) {
            Some(Frame::Stdin(data)) => drop(input.write_all(&data).await),
            Some(Frame::EndOfInput) => drop(input.shutdown().await),
            Some(Frame::Resize { columns, rows }) => drop(runtime.resize(id, columns, rows).await),
            _ => {}
        }
    }
}

/// `None` if the client has gone.
async fn pass_on(output: &mut Records, sink: &mut Sink) -> Option<()> {
    loop {
        match timeout(PING_EVERY, output.next()).await {
            Err(_) => sink.send(Message::Ping(Default::default())).await.ok()?,
            Ok(None | Some(Err(_))) => return Some(()),
            Ok(Some(Ok(record))) => {
                let frame = if record.is_stderr { Frame::Stderr } else { Frame::Stdout };
                for piece in record.text.chunks(LARGEST_BYTES) {
                    send(sink, frame(piece.to_vec())).await?;
                }
            }
        }
    }
}

async fn send(sink: &mut Sink, frame: Frame) -> Option<()> {
    sink.send(Message::binary(frame.encode())).await.ok()
}
