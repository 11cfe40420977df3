//! A client of EC2's instance metadata service, which is used only when the operator names one.

use std::time::Duration;

use aws::client::{Client, Endpoint, root_cause};
use aws::ecs;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioExecutor;
use model::attributes;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Fatal;
use crate::config::Config;

const DEADLINE: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_secs(2);
const MOST_BYTES: usize = 4096;
const FACTS: [(&str, &str); 3] = [
    (attributes::INSTANCE_TYPE, "instance-type"),
    (attributes::LIFECYCLE, "instance-life-cycle"),
    (attributes::ZONE, "placement/availability-zone"),
];

/// Fills in the attributes that the operator has not given. A spot host that started without its
/// lifecycle would be given the wrong tasks, so a failure is fatal.
pub async fn describe(config: &mut Config) -> Result<(), Fatal> {
    let Some(service) = &config.instance_metadata else { return Ok(()) };
    for (name, path) in FACTS {
        if config.attributes.contains_key(name) {
            continue;
        }
        let unusable =
            |cause| Fatal(format!("cannot read {path} from the metadata at {service}: {cause}"));
        let mut value = read(service, path)
            .await
            .and_then(|found| found.ok_or("it has none".into()))
            .map_err(unusable)?;
        // EC2 has further lifecycles, none of which is interrupted.
        if name == attributes::LIFECYCLE {
            value =
                attributes::LIFECYCLES[usize::from(value == attributes::LIFECYCLES[1])].to_owned();
        }
        attributes::check(name, Some(&value)).map_err(|why| unusable(why.0))?;
        config.attributes.insert(name.to_owned(), value);
    }
    Ok(())
}

/// Drains this host when it is about to be interrupted. Never returns.
pub async fn heed_notices(
    config: &Config,
    client: Client,
    instance: watch::Receiver<Option<String>>,
) {
    match (&config.instance_metadata, config.drains_on_spot_notice) {
        (Some(service), true) => {
            while !matches!(read(service, "spot/instance-action").await, Ok(Some(_))) {
                sleep(ASK_EVERY).await;
            }
            tracing::warn!("this spot instance is about to be interrupted, so it is being drained");
            let request = || ecs::UpdateContainerInstancesStateRequest {
                cluster: Some(config.cluster.clone()),
                container_instances: instance.borrow().iter().cloned().collect(),
                status: ecs::ContainerInstanceStatus::Draining,
            };
            while client.call::<ecs::UpdateContainerInstancesState>(&request()).await.is_err() {
                sleep(ASK_EVERY).await;
            }
        }
        // The server hears of a launched machine's interruption from its driver.
        (None, true) if !config.attributes.contains_key(attributes::MACHINE) => {
            tracing::warn!(
                "ECS_ENABLE_SPOT_INSTANCE_DRAINING has no effect without --instance-metadata"
            );
        }
        _ => {}
    }
    std::future::pending().await
}

/// With a token if the service gives one, and otherwise as version 1.
async fn read(service: &Endpoint, path: &str) -> Result<Option<String>, String> {
    let ask = Request::put(format!("{service}/latest/api/token"));
    let ask =
        ask.header("x-aws-ec2-metadata-token-ttl-seconds", "60").header("content-length", "0");
    let mut request = Request::get(format!("{service}/latest/meta-data/{path}"));
    if let Ok((StatusCode::OK, token)) = send(ask).await {
        request = request.header("x-aws-ec2-metadata-token", token);
    }
    match send(request).await? {
        (StatusCode::OK, text) => Ok(Some(text)),
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, _) => Err(format!("it answered HTTP {status}")),
    }
}

async fn send(request: http::request::Builder) -> Result<(StatusCode, String), String> {
    let exchange = async {
        let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
        let (head, body) = client.request(request.body(String::new())?).await?.into_parts();
        let body = Limited::new(body, MOST_BYTES).collect().await?.to_bytes();
        Ok((head.status, String::from_utf8_lossy(&body).trim().to_owned()))
    };
    let answer: Result<_, Box<dyn std::error::Error + Send + Sync>> =
        timeout(DEADLINE, exchange).await.map_err(|_| "it did not answer")?;
    answer.map_err(|error| root_cause(&*error))
}
