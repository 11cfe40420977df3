//! The telemetry socket of Amazon's agent, which is the only way that it tells of health.
//!
//! Its statistics are acknowledged and not kept: unanswered, it would reconnect every minute.

use std::sync::Arc;
use std::time::Duration;

use aws::tcs::{TaskHealth, ToAgent, ToServer};
use axum::extract::ws::{Message, WebSocket};
use control::tasks;
use model::{Arn, HealthStatus, InstanceId};
use tokio::time::{interval, timeout};

use super::Pass;
use crate::Shared;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(30);
/// The agent publishes every 20 s.
const MOST_SILENT_HEARTBEATS: u32 = 4;

pub async fn carry(mut socket: WebSocket, shared: Arc<Shared>, pass: Pass) {
    let (mut heartbeats, mut silent) = (interval(HEARTBEAT_EVERY), 0);
    while silent < MOST_SILENT_HEARTBEATS {
        let answer = tokio::select! {
            () = shared.shutdown.cancelled() => return,
            _ = heartbeats.tick() => {
                silent += 1;
                ToAgent::HeartbeatMessage { healthy: true }
            }
            frame = socket.recv() => {
                let (Some(Ok(frame)), Ok(())) = (frame, pass.check(&shared).await) else { return };
                silent = 0;
                let Some(answer) = receive(&shared, pass.instance, frame).await else { continue };
                answer
            }
        };
        let text = serde_json::to_string(&answer).unwrap_or_default();
        if !matches!(timeout(HEARTBEAT_EVERY, socket.send(Message::text(text))).await, Ok(Ok(()))) {
            return;
        }
    }
}

async fn receive(shared: &Shared, instance: InstanceId, frame: Message) -> Option<ToAgent> {
    let frame = ToServer::decode(frame.to_text().ok()?);
    Some(match frame.inspect_err(|error| tracing::debug!("ignored telemetry: {error}")).ok()? {
        ToServer::PublishMetricsRequest {} => ToAgent::AckPublishMetric {},
        ToServer::PublishInstanceStatusRequest { statuses } => {
            for check in statuses.iter().filter(|check| check.r#type == "ContainerRuntime") {
                let (status, reason) = match check.status.as_str() {
                    "OK" => (HealthStatus::Healthy, None),
                    "IMPAIRED" => {
                        (HealthStatus::Unhealthy, Some("Docker did not answer a ping".to_owned()))
                    }
                    _ => (HealthStatus::Unknown, None),
                };
                super::report_runtime(shared, instance, status, reason).await.await;
            }
            ToAgent::AckPublishInstanceStatus {}
        }
        ToServer::PublishHealthRequest { tasks } => {
            let tasks: Vec<_> = tasks.into_iter().filter_map(decode).collect();
            let queued = shared.writer.queue_for_agent(move |tx| {
                tasks.iter().for_each(|(id, each)| tasks::report_health(tx, instance, *id, each));
                Ok(())
            });
            queued.await.await.ok()?;
            ToAgent::AckPublishHealth {}
        }
    })
}

fn decode(task: TaskHealth) -> Option<(model::TaskId, Vec<(String, HealthStatus)>)> {
    let containers = task.containers.into_iter().filter_map(|each| {
        Some((each.container_name, HealthStatus::parse(each.health_status.as_str())?))
    });
    Some((Arn::parse(&task.task_arn)?.name.parse().ok()?, containers.collect()))
}
