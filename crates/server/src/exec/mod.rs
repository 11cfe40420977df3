//! Commands in containers. The client and the agent each open a socket to us, and we join the two.

mod session_manager;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use aws::exec::{Frame, Greeting, LARGEST_BYTES, PING_EVERY};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Extension, FromRequestParts, Path, State};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt, future};
use http::request::Parts;
use model::Timestamp;
use tokio::time::timeout;

pub use sessions::{Dialect, Sessions, Ticket};

use crate::api::call::Call;
use crate::api::errors::ApiError;
use crate::listener::Place;
use crate::{Shared, agents};

const DEADLINE: Duration = Duration::from_secs(10);

pub async fn accept_client(
    State(shared): State<Arc<Shared>>,
    Extension(place): Extension<Place>,
    upgrade: WebSocketUpgrade,
) -> Response {
    bounded(upgrade).on_upgrade(async move |client| {
        shared.shutdown.run_until_cancelled(serve(&shared, client, place)).await;
    })
}

pub async fn accept_agent(
    State(shared): State<Arc<Shared>>,
    Path(session): Path<String>,
    mut request: Parts,
) -> Response {
    let accept = async {
        let call = Call::for_socket(&shared, &request, "homeport:AnswerExecSession").await?;
        let ended = || aws::Error::invalid_parameter("The session has ended.");
        let ticket = shared.exec.summoned(&session).ok_or_else(ended)?;
        call.act_as(ticket.instance, ticket.order.task_arn).await?;
        let upgrade = WebSocketUpgrade::from_request_parts(&mut request, &()).await;
        let upgrade = upgrade.map_err(|rejection| aws::Error::client(rejection.body_text()))?;
        let answer = shared.exec.answer(&session).ok_or_else(ended)?;
        Ok::<_, ApiError>(bounded(upgrade).on_upgrade(async |socket| drop(answer.send(socket))))
    };
    accept.await.unwrap_or_else(agents::refusal)
}

fn bounded(upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    let most = 2 * LARGEST_BYTES;
    upgrade
        .read_buffer_size(aws::acs::READ_BUFFER_BYTES)
        .max_frame_size(most)
        .max_message_size(most)
}

async fn serve(shared: &Shared, mut client: WebSocket, place: Place) {
    // The plugin may ping before it greets.
    let mut messages =
        client.by_ref().filter(|each| future::ready(!matches!(each, Ok(Message::Ping(_)))));
    let Ok(Some(Ok(Message::Text(greeting)))) = timeout(DEADLINE, messages.next()).await else {
        return;
    };
    let token = serde_json::from_str(&greeting).map(|Greeting { token_value }| token_value);
    let Some(ticket) = shared.exec.redeem(&token.unwrap_or_default(), Timestamp::now()) else {
        return fail(client, "The token is wrong, used or expired.").await;
    };
    drop(place);
    let socket = shared.exec.summon(ticket.clone());
    shared.wakers.wake(ticket.instance);
    let agent = timeout(DEADLINE, socket).await.ok().and_then(Result::ok);
    match (ticket.dialect, agent.ok_or("The agent of the task's host did not answer.")) {
        (Dialect::SessionManager, agent) => {
            session_manager::relay(client, agent, &ticket.order.session_id).await
        }
        (Dialect::Native, Err(cause)) => fail(client, cause).await,
        (Dialect::Native, Ok(agent)) => {
            let ((to_client, from_client), (to_agent, from_agent)) =
                (client.split(), agent.split());
            tokio::select! {
                () = forward(from_client, to_agent) => {}
                () = forward(from_agent, to_client) => {}
            }
        }
    }
}

async fn fail(mut client: WebSocket, cause: &str) {
    let _ = client.send(Message::binary(Frame::Failure(cause.to_owned()).encode())).await;
}

async fn forward(mut from: SplitStream<WebSocket>, mut to: SplitSink<WebSocket, Message>) {
    loop {
        let message = match timeout(PING_EVERY, from.next()).await {
            Err(_) => Message::Ping(Default::default()),
            Ok(Some(Ok(message @ Message::Binary(_)))) => message,
            Ok(None | Some(Err(_) | Ok(Message::Close(_)))) => return,
            Ok(Some(Ok(_))) => continue,
        };
        if to.send(message).await.is_err() {
            return;
        }
    }
}
