//! The commands for daily work.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueHint};

use super::{at_least, automation};

/// A command's own arguments, and those that all have.
#[derive(Args)]
pub struct With<T: Args> {
    #[command(flatten)]
    pub args: T,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Common {
    /// The cluster [default: default]
    #[arg(long, global = true, env = "HOMEPORT_CLUSTER", value_name = "NAME", display_order = 100)]
    pub cluster: Option<String>,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  homeport ", $line),+) };
}

pub(super) use examples;

#[derive(Subcommand)]
pub enum UserCommand {
    /// Create or update services from a task definition or a Compose file, and wait until they serve
    #[command(after_help = examples!("deploy web.json --count 3", "deploy compose.yaml --dry-run", "deploy web.json --service service.json", "deploy web.json --publish 80:8080 --canary 10 --bake 5m --alarm web-errors"))]
    Deploy(With<Deploy>),
    /// Run one task, stream its output, and exit with its code
    #[command(after_help = examples!("run busybox echo hello", "run -e DEBUG=1 migrate.json -- ./migrate --up"))]
    Run(With<Run>),
    /// Show the servers and the services, or one service in detail
    #[command(after_help = examples!("status", "status web"))]
    Status(With<Status>),
    /// List tasks
    #[command(after_help = examples!("ps", "ps web --all"))]
    Ps(With<Ps>),
    /// Print the output of a task, or of all of a service's tasks
    #[command(after_help = examples!("logs web -f", "logs 3fa8 --tail 20 --timestamps"))]
    Logs(With<Logs>),
    /// Run a command in a container, and exit with its code
    #[command(after_help = examples!("exec web", "exec 3fa8 -- sh -c 'cat > /tmp/f' < f"))]
    Exec(With<Exec>),
    /// Say why a service, a task or a host is as it is, and what to change
    #[command(after_help = examples!("explain web", "explain 3fa8"))]
    Explain(With<Explain>),
    /// Print what services have done, and what is in their way
    #[command(after_help = examples!("events", "events web -f"))]
    Events(With<Events>),
    /// Change how many tasks a service has
    #[command(after_help = examples!("scale web 5"))]
    Scale(With<Scale>),
    /// Return a service to its previous version
    #[command(after_help = examples!("rollback web"))]
    Rollback(With<Rollback>),
    /// Let a deployment that is paused at a hook go on
    #[command(after_help = examples!("continue web", "continue web --rollback"))]
    Continue(With<automation::Continue>),
    /// Show or set how a service scales by itself
    #[command(after_help = examples!("autoscale web --min 2 --max 10 --cpu 60", "autoscale web", "autoscale web --off"))]
    Autoscale(With<automation::Autoscale>),
    /// List, add or remove schedules, which run tasks
    #[command(after_help = examples!("schedule", "schedule add report 'cron(0 3 * * ? *)' report.json", "schedule history report"))]
    Schedule(With<automation::Schedule>),
    /// List rules, schedules and functions, and show the deliveries that failed
    #[command(after_help = examples!("rules", "rules label-hosts"))]
    Rules(With<automation::Rules>),
    /// Deploy, list and delete CloudFormation and CDK stacks
    #[command(after_help = examples!("stack deploy web.yaml", "stack deploy cdk.out", "stack ls", "stack rm web"))]
    Stack(With<super::stack::Stack>),
    /// Stop tasks. A service replaces its own
    #[command(after_help = examples!("stop 3fa8 91c2"))]
    Stop(With<Stop>),
    /// Remove services or hosts or, with --cascade, a cluster and all that is in it
    #[command(after_help = examples!("rm web", "rm --cascade staging --dry-run"))]
    Rm(With<Rm>),
    /// List hosts, and how full they are
    #[command(after_help = examples!("hosts", "hosts --filter 'attribute:rack == a'"))]
    Hosts(With<Hosts>),
    /// Move services' tasks off a host, and place no more there
    #[command(after_help = examples!("drain node1", "drain node1 --undo"))]
    Drain(With<Drain>),
    /// Show or edit a host's attributes
    #[command(after_help = examples!("attributes node1 rack=a disk=ssd", "attributes node1 --remove disk"))]
    Attributes(With<Attributes>),
    /// List, add or remove capacity providers, which add and remove hosts
    #[command(after_help = examples!("capacity", "capacity add workers --instance-type t3.large --max 10", "capacity rm workers"))]
    Capacity(With<Capacity>),
    /// Print a link that signs one browser in to the web console
    #[command(after_help = examples!("console"))]
    Console(Common),
    /// Check this machine, and the server that it uses
    #[command(after_help = examples!("doctor"))]
    Doctor(Common),
    /// Print a script that completes commands in a shell
    #[command(after_help = examples!("completions bash > ~/.local/share/bash-completion/completions/homeport"))]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Waiting {
    /// Return at once, without waiting for the outcome
    #[arg(short, long)]
    pub detach: bool,
    /// How long to wait, besides the time that a deployment bakes
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = at_least(1))]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Deploy {
    /// JSON or YAML, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    /// The service's name [default: the family], or the Compose project's
    #[arg(long)]
    pub name: Option<String>,
    /// The service's settings, as `aws ecs create-service` takes them. Flags outrank it
    #[arg(long, value_name = "FILE")]
    pub service: Option<PathBuf>,
    /// How many tasks [default: as it is, or 1]
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    pub count: Option<i32>,
    /// One task on each host
    #[arg(long, conflicts_with = "count")]
    pub daemon: bool,
    /// The share of the count that must stay healthy meanwhile
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u16).range(..=100))]
    pub min_healthy: Option<u16>,
    /// The share of the count that may run at once
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u16).range(100..))]
    pub max_percent: Option<u16>,
    /// Only on hosts that match, such as 'attribute:rack == a'. An empty one lifts them all
    #[arg(long, value_name = "EXPRESSION")]
    pub constraint: Vec<String>,
    /// Only on this capacity provider's hosts
    #[arg(long, value_name = "NAME")]
    pub capacity_provider: Option<String>,
    /// Serve a container's port through a load balancer, as in 80:8080, app.example.com:80:8080 or 5432:5432/tcp
    #[arg(short, long, value_name = "[HOST:]PORT:CONTAINER_PORT", value_parser = published_port)]
    pub publish: Vec<aws::homeport::PublishedPort>,
    /// From now on, leave a deployment that fails as it is
    #[arg(long)]
    pub no_rollback: bool,
    /// From now on, roll it back, as a new service does
    #[arg(long, conflicts_with = "no_rollback")]
    pub rollback: bool,
    /// Replace the tasks even if nothing has changed, as for a new image under the same tag, or if an alarm has gone off
    #[arg(long)]
    pub force: bool,
    /// Check the file and show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// How long tasks with no health check must stay up before they count as serving
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = at_least(0))]
    pub min_uptime: Duration,
    #[command(flatten)]
    pub release: automation::Release,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Run {
    /// Print the task's id, and return
    #[arg(short, long)]
    pub detach: bool,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Args)]
pub struct Job {
    /// Set a variable. A bare NAME passes on its value here
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// The most memory that the container may use
    #[arg(short, long, value_name = "MIB")]
    pub memory: Option<i32>,
    /// The CPU to reserve, 1024 to a core
    #[arg(long, value_name = "UNITS")]
    pub cpu: Option<i32>,
    /// The container, or Compose service, to run the command in [default: the first essential]
    #[arg(short, long, value_name = "NAME")]
    pub container: Option<String>,
    /// Stop the task after this long
    #[arg(long, value_name = "TIME", value_parser = at_least(1))]
    pub timeout: Option<Duration>,
    /// An image, or a task definition or a Compose file, and a command in place of its own
    #[arg(required = true, trailing_var_arg = true, value_names = ["IMAGE|FILE", "COMMAND"], num_args = 1..)]
    pub words: Vec<String>,
}

#[derive(Args)]
pub struct Status {
    /// Show only the servers, and which of them leads
    #[arg(long, conflicts_with = "service")]
    pub servers: bool,
    pub service: Option<String>,
}

#[derive(Args)]
pub struct Ps {
    /// Only those of this service, or on this host
    pub name: Option<String>,
    /// Stopped ones too
    #[arg(short, long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Logs {
    /// A service, or the start of a task's id
    pub name: String,
    /// Go on as more is written
    #[arg(short, long)]
    pub follow: bool,
    /// Begin with the last lines, 10000 at most [default: all]
    #[arg(short = 'n', long, value_name = "LINES", value_parser = clap::value_parser!(i32).range(0..=10_000))]
    pub tail: Option<i32>,
    /// Begin this long ago, such as 10m
    #[arg(long, value_name = "TIME", value_parser = at_least(0))]
    pub since: Option<Duration>,
    /// Only this container's
    #[arg(short, long, value_name = "NAME")]
    pub container: Option<String>,
    /// Show when each line was written
    #[arg(short, long)]
    pub timestamps: bool,
}

#[derive(Args)]
pub struct Exec {
    /// The start of a task's id, or a service for its newest running task
    pub name: String,
    /// Needed if the task has several
    #[arg(short, long, value_name = "NAME")]
    pub container: Option<String>,
    /// Run as this user [default: the container's]
    #[arg(short, long)]
    pub user: Option<String>,
    /// Give it a terminal [default: if input and output are one]
    #[arg(short, long, conflicts_with = "json")]
    pub tty: bool,
    /// Give it none
    #[arg(short = 'T', long, conflicts_with = "tty")]
    pub no_tty: bool,
    /// Input is always passed on. This is for hands that are used to Docker
    #[arg(short, long, hide = true)]
    pub interactive: bool,
    #[arg(trailing_var_arg = true, default_value = "sh")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Explain {
    /// A service, a host, or the start of a task's or a host's id
    pub name: String,
}

#[derive(Args)]
pub struct Events {
    /// [default: all]
    pub service: Option<String>,
    /// Go on as more happens
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Args)]
pub struct Scale {
    pub service: String,
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    pub count: i32,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Rollback {
    pub service: String,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Stop {
    /// The start of each one's id
    #[arg(required = true)]
    pub tasks: Vec<String>,
    /// Why, for whoever looks later
    #[arg(long, default_value = "Stopped with homeport stop")]
    pub reason: String,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Rm {
    #[arg(required = true, value_name = "NAME")]
    pub names: Vec<String>,
    /// NAME is a cluster: remove its services, tasks, hosts, launched machines and providers too
    #[arg(long)]
    pub cascade: bool,
    /// Show what --cascade would remove
    #[arg(long, requires = "cascade")]
    pub dry_run: bool,
    /// Do not ask before --cascade
    #[arg(short, long)]
    pub yes: bool,
    /// Remove a host although it has tasks, whose containers may run on
    #[arg(long, conflicts_with = "cascade")]
    pub force: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Hosts {
    /// In ECS's cluster query language
    #[arg(long, value_name = "EXPRESSION")]
    pub filter: Option<String>,
}

#[derive(Args)]
pub struct Drain {
    /// Its name, or the start of its id
    pub host: String,
    /// Let it take tasks again
    #[arg(long)]
    pub undo: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Attributes {
    /// Its name, or the start of its id
    pub host: String,
    /// Attributes to set. NAME= sets one with no value
    #[arg(value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// An attribute to remove
    #[arg(long, value_name = "NAME")]
    pub remove: Vec<String>,
}

#[derive(Args)]
pub struct Capacity {
    #[command(subcommand)]
    pub command: Option<CapacityCommand>,
}

#[derive(Subcommand)]
pub enum CapacityCommand {
    /// Make an Auto Scaling group and its provider, with managed scaling and protection on
    #[command(after_help = examples!("capacity add workers --instance-type t3.large --max 10 --spot"))]
    Add(AddCapacity),
    /// Remove a provider and its group, and end their machines
    #[command(after_help = examples!("capacity rm workers"))]
    Rm {
        name: String,
        /// Although its hosts have tasks
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct AddCapacity {
    pub name: String,
    /// One of EC2's, or of the server's --instance-types
    #[arg(long, value_name = "TYPE")]
    pub instance_type: String,
    /// The fewest hosts
    #[arg(long, default_value = "0")]
    pub min: i32,
    /// The most hosts
    #[arg(long, default_value = "10")]
    pub max: i32,
    /// Ask the driver for spot machines
    #[arg(long)]
    pub spot: bool,
    /// The machine image, for the driver
    #[arg(long, value_name = "ID")]
    pub image: Option<String>,
    /// What each machine runs first [default: a line that sets ECS_CLUSTER]
    #[arg(long, value_name = "FILE")]
    pub user_data: Option<PathBuf>,
    /// Place tasks that name no provider on it, as a cluster with no host does anyway
    #[arg(long)]
    pub default: bool,
}

fn published_port(text: &str) -> Result<aws::homeport::PublishedPort, &'static str> {
    let mut parts = text.trim_end_matches("/tcp").rsplitn(3, ':');
    let mut number = || match parts.next().map(str::parse::<std::num::NonZeroU16>) {
        Some(Ok(port)) => Ok(port.get().into()),
        _ if text.ends_with("/udp") => Err("a load balancer takes no UDP"),
        _ => Err("expected two ports from 1 to 65535, like 80:8080"),
    };
    let (container_port, port, host) = (number()?, number()?, parts.next());
    let is_name = |host: &str| {
        model::network::is_dns_name(host.trim_start_matches("*."))
            && host.parse::<std::net::IpAddr>().is_err()
    };
    if !host.is_none_or(is_name) {
        return Err(
            "HOST is a name that clients ask for, like shop.example.com. --gateway-address limits where a gateway listens",
        );
    }
    let (is_tcp, host) = (text.ends_with("/tcp"), host.map(str::to_owned));
    Ok(aws::homeport::PublishedPort { port, container_port, is_tcp, host })
}
