//! Translates between `session-manager-plugin` and an agent.

use std::collections::VecDeque;
use std::time::Duration;

use aws::exec::Frame;
use aws::session_manager as wire;
use axum::extract::ws::{Message, WebSocket};
use futures_util::stream::SplitStream;
use futures_util::{SinkExt, StreamExt};
use model::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

/// The plugin drops what comes before it is ready, so we send one message at a time, and again.
const RESEND_AFTER: Duration = Duration::from_millis(200);
/// ECS's.
const LONGEST_IDLE: Duration = Duration::from_mins(20);
const MOST_QUEUED_INPUTS: usize = 256;

pub async fn relay(client: WebSocket, agent: Result<WebSocket, &str>, session: &str) {
    let (input, mut inputs) = mpsc::channel::<Frame>(MOST_QUEUED_INPUTS);
    let mut channel = Channel { client, input, unsent: VecDeque::new(), sequence: 0, expected: 0 };
    let farewell = match agent.map(StreamExt::split) {
        Err(cause) => cause.to_owned(),
        Ok((mut to_agent, from_agent)) => {
            let feed = async {
                while let Some(frame) = inputs.recv().await {
                    // The other direction tells why.
                    let _ = to_agent.send(Message::binary(frame.encode())).await;
                }
            };
            let ended = tokio::select! {
                ended = channel.carry(from_agent) => ended,
                () = feed => None,
            };
            let Some(farewell) = ended else { return };
            farewell
        }
    };
    let closed = json!({"MessageType": wire::CLOSED, "SchemaVersion": 1, "SessionId": session, "Output": farewell});
    channel.send(&message(wire::CLOSED, 0, 0, closed.to_string().into())).await;
    // If we closed first, the plugin would try to connect again.
    let hang_up = async { while let Some(Ok(_)) = channel.client.recv().await {} };
    let _ = tokio::time::timeout(super::DEADLINE, hang_up).await;
}

struct Channel {
    client: WebSocket,
    input: mpsc::Sender<Frame>,
    /// The first is on its way.
    unsent: VecDeque<wire::Message>,
    sequence: i64,
    expected: i64,
}

impl Channel {
    /// Returns what to tell the user, unless they have gone.
    async fn carry(&mut self, mut agent: SplitStream<WebSocket>) -> Option<String> {
        let action = json!({"ActionType": "SessionType", "ActionParameters": {"SessionType": "InteractiveCommands"}});
        let request = json!({"AgentVersion": "3.0.0.0", "RequestedClientActions": [action]});
        self.queue(wire::HANDSHAKE_REQUEST, request.to_string().into());
        self.queue(wire::HANDSHAKE_COMPLETE, b"{}".into());
        let (mut send_at, mut active_at) = (Instant::now(), Instant::now());
        loop {
            tokio::select! {
                () = sleep_until(active_at + LONGEST_IDLE) => return Some("The session was idle for 20 minutes.".to_owned()),
                () = sleep_until(send_at), if !self.unsent.is_empty() => {
                    self.send(&self.unsent.front()?.clone()).await?;
                    send_at = Instant::now() + RESEND_AFTER;
                }
                frame = self.client.recv() => {
                    let Message::Binary(frame) = frame?.ok()? else { continue };
                    let (message, waiting) = (wire::Message::decode(&frame)?, self.unsent.len());
                     self.receive(message).await?;
                    active_at = Instant::now();
                    if self.unsent.len() < waiting {
                        send_at = active_at;
                    }
                }
                frame = agent.next(), if self.unsent.is_empty() => match frame {
                    Some(Ok(Message::Binary(frame))) => match Frame::decode(&frame) {
                        Some(Frame::Stdout(data) | Frame::Stderr(data)) => self.queue(wire::DATA, data),
                        Some(Frame::Failure(cause)) => return Some(cause),
                        _ => return Some(String::new()),
                    },
                    Some(Ok(_)) => {}
                    _ => return Some("The connection to the task's host was lost.".to_owned()),
                },
            }
        }
    }

    async fn receive(&mut self, received: wire::Message) -> Option<()> {
        let json = || serde_json::from_slice::<Value>(&received.payload).unwrap_or_default();
        if received.kind == wire::ACKNOWLEDGE {
            let sequence = json()["AcknowledgedMessageSequenceNumber"].as_i64();
            self.unsent.pop_front_if(|first| Some(first.sequence) == sequence);
        }
        if received.kind != wire::INPUT || received.sequence > self.expected {
            return Some(());
        }
        if received.sequence == self.expected {
            let size =
                |name: &str| json()[name].as_u64().and_then(|n| n.try_into().ok()).unwrap_or(0);
            let frame = match received.payload_type {
                wire::DATA => Some(Frame::Stdin(received.payload.clone())),
                wire::SIZE => Some(Frame::Resize { columns: size("cols"), rows: size("rows") }),
                _ => None,
            };
            // What is not acknowledged comes again.
            if frame.is_some_and(|frame| self.input.try_send(frame).is_err()) {
                return Some(());
            }
            self.expected += 1;
        }
        let receipt = json!({
            "AcknowledgedMessageType": received.kind,
            "AcknowledgedMessageId": model::uuid(received.id),
            "AcknowledgedMessageSequenceNumber": received.sequence,
            "IsSequentialMessage": true,
        });
        self.send(&message(wire::ACKNOWLEDGE, 0, 0, receipt.to_string().into())).await
    }

    fn queue(&mut self, payload_type: u32, payload: Vec<u8>) {
        self.unsent.push_back(message(wire::OUTPUT, self.sequence, payload_type, payload));

        self.sequence += 1;
    }

    async fn send(&mut self, message: &wire::Message) -> Option<()> {
        self.client.send(Message::binary(message.encode(Timestamp::now().0))).await.ok()
    }
}

fn message(kind: &str, sequence: i64, payload_type: u32, payload: Vec<u8>) -> wire::Message {
    wire::Message {
        kind: kind.to_owned(),
        sequence,
        id: crate::random().unwrap_or(1),
        payload_type,
        payload,
    }
}
