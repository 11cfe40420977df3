//! Many agents in one process. They speak the real protocol, and their tasks start and stop at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aws::acs::{ToAgent, ToServer};
use aws::client::{Client, Endpoints, Socket};
use aws::ecs;
use aws::sigv4::AccessKey;
use aws::tls::Trust;
use clap::Parser;
use futures_util::{SinkExt, StreamExt};
use model::attributes::{LIFECYCLE, LIFECYCLES, ZONE};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message;

const JOINING_AT_ONCE: usize = 64;

/// Joins simulated hosts to a server, with the variables that `homeport env` prints.
#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100)]
    hosts: usize,
    /// The number of the first, so that several processes have different hosts
    #[arg(long, default_value_t = 0)]
    first: usize,
    /// Hosts take turns among zones named zone-0, zone-1 and so on
    #[arg(long, default_value = "3")]
    zones: std::num::NonZeroUsize,
    /// Of each hundred hosts, how many are spot
    #[arg(long, default_value_t = 0)]
    spot_percent: usize,
    #[arg(long, default_value_t = 4096)]
    cpu: u32,
    /// In MiB
    #[arg(long, default_value_t = 8192)]
    memory: u32,
    #[arg(long, default_value = "default")]
    cluster: String,
    /// Take tasks, and start none
    #[arg(long)]
    inert: bool,
    /// How long it runs
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    #[arg(long, env = "AWS_ENDPOINT_URL")]
    server: Endpoints,
    #[arg(long, env = "AWS_ACCESS_KEY_ID", hide = true)]
    key_id: String,
    #[arg(long, env = "AWS_SECRET_ACCESS_KEY", hide = true)]
    secret: String,
    #[arg(long, env = "AWS_CA_BUNDLE", hide = true)]
    ca_bundle: Option<std::path::PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Arc::new(Args::parse());
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let key = AccessKey::new(&args.key_id, &args.secret);
    let trust = args.ca_bundle.clone().map(Trust::Bundle).unwrap_or_default();
    let client = Client::new(args.server.clone(), &trust, key, "us-east-1".to_owned())
        .map_err(anyhow::Error::msg)?;

    let run = async {
        let joins = futures_util::stream::iter(args.first..args.first + args.hosts)
            .map(|number| join(&client, &args, number));
        let (mut joins, mut hosts) = (joins.buffer_unordered(JOINING_AT_ONCE), JoinSet::new());
        while let Some(host) = joins.next().await {
            hosts.spawn(stay(client.clone(), args.clone(), host?));
        }
        println!("{} hosts have joined", args.hosts);
        hosts.join_all().await;
        Ok(())
    };
    tokio::time::timeout(Duration::from_secs(args.seconds), run).await.unwrap_or(Ok(()))
}

async fn join(client: &Client, args: &Args, number: usize) -> Result<(String, Socket)> {
    let zone = format!("zone-{}", number % args.zones);
    let lifecycle = LIFECYCLES[usize::from(number % 100 < args.spot_percent)];
    let attributes =
        [(ZONE, &*zone), (LIFECYCLE, lifecycle), (model::AGENT_ATTRIBUTE, "simulated")];
    let request = ecs::RegisterContainerInstanceRequest {
        cluster: Some(args.cluster.clone()),
        // Run again, it is the same hosts.
        client_token: Some(format!("simulated-{number}")),
        attributes: Some(
            attributes.map(|(name, value)| ecs::Attribute::new(name, Some(value))).into(),
        ),
        total_resources: Some(ecs::Resource::list(
            args.cpu,
            args.memory,
            [].into_iter(),
            [].into_iter(),
        )),
        ..Default::default()
    };
    let instance =
        client.call::<ecs::RegisterContainerInstance>(&request).await?.container_instance;
    let arn = instance.and_then(|each| each.container_instance_arn).context("no ARN came")?;
    let socket = agent::open_socket(client, &args.cluster, &arn).await?;
    Ok((arn, socket))
}

/// Connects again whenever it is cut off, after a pause that is spread as real agents' are.
async fn stay(client: Client, args: Arc<Args>, (arn, mut socket): (String, Socket)) {
    let pause = Duration::from_millis(1000 + model::network::digest(&arn) % 4000);
    loop {
        drop(obey(socket, args.inert).await);
        socket = loop {
            tokio::time::sleep(pause).await;
            if let Ok(socket) = agent::open_socket(&client, &args.cluster, &arn).await {
                break socket;
            }
        };
    }
}

async fn obey(mut socket: Socket, is_inert: bool) -> Result<()> {
    let mut replies = vec![ToServer::HomeportRuntimeHealth { fault: None }];
    loop {
        for reply in replies {
            socket.feed(Message::text(serde_json::to_string(&reply)?)).await?;
        }
        socket.flush().await?;
        let frame = socket.next().await.context("the server hung up")??;
        replies = match serde_json::from_str(frame.to_text()?)? {
            ToAgent::HeartbeatMessage { message_id, .. } => {
                vec![ToServer::HeartbeatAckRequest { message_id }]
            }
            ToAgent::PayloadMessage { message_id, cluster_arn, container_instance_arn, tasks } => {
                let (cluster, container_instance) = (cluster_arn, container_instance_arn);
                let ack = ToServer::AckRequest { message_id, cluster, container_instance };
                tasks.iter().filter(|_| !is_inert).map(report).chain([ack]).collect()
            }
            _ => Vec::new(),
        };
    }
}

/// That the task is as the server wants it.
fn report(task: &Value) -> ToServer {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let status = text(&task["desiredStatus"]);
    let containers = task["containers"].as_array().into_iter().flatten().map(|container| {
        ecs::ContainerStateChange {
            container_name: text(&container["name"]),
            status: status.clone(),
            exit_code: (task["desiredStatus"] == "STOPPED").then_some(0),
            ..Default::default()
        }
    });
    let containers = Some(containers.collect());
    let change = ecs::SubmitTaskStateChangeRequest {
        task: text(&task["arn"]),
        containers,
        status,
        ..Default::default()
    };
    let (message_id, health) = Default::default();
    ToServer::HomeportReport { message_id, change: Box::new(change), started_at: None, health }
}
