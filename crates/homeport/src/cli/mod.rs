//! The command line. Scripts depend on these names.

pub mod access;
pub mod automation;
pub mod stack;
pub mod user;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use agent::config::{Config, RuntimeKind};
use aws::client::{Endpoint, Endpoints};
use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use model::attributes;
use model::capacity::InstanceTypes;

#[derive(Parser)]
#[command(version, about)]
pub struct Cli {
    /// Where state is kept [default: /var/lib/homeport for root, else ~/.local/share/homeport]
    #[arg(long, global = true, env = "HOMEPORT_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is one in a process")]
pub enum Command {
    /// Run a server, an agent and a gateway for this machine, with a `default` cluster
    Up {
        #[command(flatten)]
        server: ServerArgs,
        #[command(flatten)]
        host: HostArgs,
        #[command(flatten)]
        gateway: GatewayArgs,
        #[command(flatten)]
        daemon: DaemonArgs,
    },
    /// Run the control plane
    Server {
        #[command(flatten)]
        server: ServerArgs,
        #[command(flatten)]
        daemon: DaemonArgs,
    },
    /// Run tasks on this machine. `homeport token create` prints the whole command
    Agent {
        /// The server's address, or several between commas [default: ECS_BACKEND_HOST, else the one that it joined]
        #[arg(long, env = "HOMEPORT_SERVER", value_name = "URL")]
        server: Option<Endpoints>,
        /// Needed only the first time. Without one it signs with AWS_ACCESS_KEY_ID
        #[arg(long, env = "HOMEPORT_JOIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
        join_token: Option<String>,
        #[command(subcommand)]
        command: Option<AgentCommand>,
        #[command(flatten)]
        host: HostArgs,
        #[command(flatten)]
        daemon: DaemonArgs,
    },
    /// Serve the load balancers on this machine
    Gateway {
        /// The server's address, or several between commas [default: AWS_ENDPOINT_URL, else that of the data directory]
        #[arg(long, env = "HOMEPORT_SERVER", value_name = "URL")]
        server: Option<Endpoints>,
        /// It was started by `up`, and ends once there are no listeners
        #[arg(long, env = "HOMEPORT_OF_UP", hide = true)]
        of_up: bool,
        #[command(subcommand)]
        command: Option<GatewayCommand>,
        #[command(flatten)]
        gateway: GatewayArgs,
        #[command(flatten)]
        daemon: DaemonArgs,
    },
    /// Print the variables that point AWS's clients here: eval "$(homeport env)"
    Env {
        /// Print them as one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Load images onto this machine, with no registry
    #[command(subcommand, after_help = user::examples!("image import web.tar"))]
    Image(ImageCommand),
    /// Write all that the server has stored to a file. It may be running
    #[command(after_help = user::examples!("backup homeport.backup", "backup --store postgres://homeport@db/homeport homeport.backup"))]
    Backup {
        /// It must not exist. `-` is standard output
        file: PathBuf,
        /// Keep log groups and streams, but not their events
        #[arg(long)]
        without_logs: bool,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// Fill an empty data directory or database from a backup
    #[command(after_help = user::examples!("restore homeport.backup", "restore --store postgres://homeport@db/homeport homeport.backup"))]
    Restore {
        file: PathBuf,
        /// Only check the file
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        store: StoreArgs,
    },
    #[command(flatten)]
    User(user::UserCommand),
    #[command(flatten)]
    Access(access::AccessCommand),
    /// What the local instance driver runs inside each instance
    #[command(hide = true)]
    LocalInstance,
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Adopt the running tasks of Amazon's agent, without restarting them
    Import {
        /// Its state, usually /var/lib/ecs/data/agent.db
        file: PathBuf,
        /// Show each task, container and dependency, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Undo what a stopped agent did to this machine's network
    Reset {
        /// Also remove its tasks' containers, volumes and cgroups, running or not
        #[arg(long)]
        tasks: bool,
    },
}

#[derive(Subcommand)]
pub enum GatewayCommand {
    /// Stop the gateway of the data directory, and undo what it did to this machine's network
    Reset,
}

#[derive(Args)]
pub struct GatewayArgs {
    /// The address on which load balancers listen
    #[arg(long, env = "HOMEPORT_GATEWAY_ADDRESS", value_name = "IP", default_value = "0.0.0.0")]
    pub gateway_address: IpAddr,
    /// Append a line of JSON to this file for each request
    #[arg(long, env = "HOMEPORT_ACCESS_LOG", value_name = "FILE")]
    pub access_log: Option<PathBuf>,
    /// Serve the gateway's metrics on this address
    #[arg(long, env = "HOMEPORT_GATEWAY_METRICS", value_name = "ADDR")]
    pub gateway_metrics: Option<SocketAddr>,
    /// Where hosts send the gateway VXLAN [default: the address from which it reaches the server]
    #[arg(long, env = "HOMEPORT_OVERLAY_ADDRESS", value_name = "IP")]
    pub overlay_address: Option<Ipv4Addr>,
    /// And on which UDP port
    #[arg(long, env = "HOMEPORT_GATEWAY_OVERLAY_PORT", value_name = "PORT", default_value = "4790", value_parser = clap::value_parser!(u16).range(1..))]
    pub gateway_overlay_port: u16,
    /// Whether this machine's network may be changed, for awsvpc
    #[arg(long, env = "HOMEPORT_VPC_NETWORKING", value_name = "BOOL", default_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub vpc_networking: bool,
}

impl GatewayArgs {
    /// For a process of its own.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let all = [
            ("GATEWAY_ADDRESS", Some(self.gateway_address.to_string())),
            ("ACCESS_LOG", self.access_log.as_ref().map(|it| it.display().to_string())),
            ("GATEWAY_METRICS", self.gateway_metrics.map(|it| it.to_string())),
            ("OVERLAY_ADDRESS", self.overlay_address.map(|it| it.to_string())),
            ("GATEWAY_OVERLAY_PORT", Some(self.gateway_overlay_port.to_string())),
            ("VPC_NETWORKING", Some(self.vpc_networking.to_string())),
        ];
        all.into_iter().filter_map(|(name, value)| Some((format!("HOMEPORT_{name}"), value?)))
    }
}

#[derive(Args)]
pub struct StoreArgs {
    /// A postgres:// URL, which several servers can share [default: SQLite, in the data directory]
    // It is parsed later, since clap would print a wrong one with its password.
    #[arg(long, env = "HOMEPORT_STORE", hide_env_values = true, value_name = "URL")]
    pub store: Option<String>,
}

#[derive(Args)]
pub struct ServerArgs {
    #[command(flatten)]
    pub store: StoreArgs,

    /// The address to serve on. Port 0 takes a free port
    #[arg(long, env = "HOMEPORT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7327")]
    pub listen: SocketAddr,

    /// The account in ARNs, fixed at the first start [default: 123456789012]
    #[arg(long, env = "HOMEPORT_ACCOUNT_ID", value_name = "ID")]
    pub account_id: Option<String>,

    /// The region in ARNs, fixed at the first start [default: us-east-1]
    #[arg(long, env = "HOMEPORT_REGION")]
    pub region: Option<String>,

    /// How long a host may be silent before its services' tasks are replaced elsewhere
    #[arg(long, env = "HOMEPORT_LOST_AFTER", value_name = "TIME", default_value = "60s", value_parser = at_least(1))]
    pub lost_after: Duration,

    /// How long a task with no health check must run before a deployment relies on it
    #[arg(long, env = "HOMEPORT_SETTLE", value_name = "TIME", default_value = "2s", value_parser = at_least(0))]
    pub settle: Duration,

    /// How many stopped tasks are kept, for up to seven days. At least 10
    #[arg(long, env = "HOMEPORT_HISTORY_LIMIT", value_name = "COUNT", default_value = "100000")]
    #[arg(value_parser = clap::value_parser!(u32).range(10..))]
    pub history_limit: u32,

    /// The most disk that containers' logs may take. Beyond it the largest group loses its oldest
    #[arg(long, env = "HOMEPORT_LOGS_MAX_SIZE", value_name = "SIZE", default_value = "1g", value_parser = size)]
    pub logs_max_size: u64,

    /// The address at which other machines and servers find this one [default: from --listen]
    #[arg(long, env = "HOMEPORT_ADVERTISE", value_name = "URL")]
    pub advertise: Option<Endpoint>,
    /// What new load balancers' names end in. Point *.DOMAIN at your gateways
    #[arg(long, env = "HOMEPORT_BALANCER_DOMAIN", value_name = "DOMAIN", default_value = "elb.localhost", value_parser = domain)]
    pub balancer_domain: String,

    /// Loopback or link-local ranges that rules' HTTP targets may reach, such as 127.0.0.1/32
    #[arg(long, env = "HOMEPORT_ALLOW_DESTINATIONS", value_name = "CIDRS", value_delimiter = ',')]
    pub allow_destinations: Vec<model::network::vpc::IpNet>,

    #[command(flatten)]
    pub capacity: CapacityArgs,
    #[command(flatten)]
    pub security: SecurityArgs,
}

#[derive(Args)]
pub struct SecurityArgs {
    /// Serve TLS on loopback too. Beyond it, that is the default
    #[arg(long, env = "HOMEPORT_TLS", value_parser = BoolishValueParser::new())]
    pub tls: bool,
    /// Your certificate and its chain, in PEM. It is read again when it changes
    #[arg(long, env = "HOMEPORT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "HOMEPORT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Names for the server's own certificate besides this machine's, between commas
    #[arg(long, env = "HOMEPORT_TLS_NAMES", value_name = "NAMES", value_delimiter = ',')]
    pub tls_names: Vec<String>,
    /// The key that encrypts secrets [default: server/sealing.key in the data directory]
    #[arg(long, env = "HOMEPORT_SEALING_KEY_FILE", value_name = "FILE")]
    pub sealing_key_file: Option<PathBuf>,
    /// How long a task role's credentials last. New ones are sent after a sixth of it
    #[arg(long, env = "HOMEPORT_TASK_CREDENTIALS_LIFE", value_name = "TIME", default_value = "1h", value_parser = at_least(6))]
    pub task_credentials_life: Duration,
    /// How often each host rotates its key
    #[arg(long, env = "HOMEPORT_HOST_KEY_LIFE", value_name = "TIME", default_value = "24h", value_parser = at_least(1))]
    pub host_key_life: Duration,
    /// Calls a second of each user, role, task and host
    #[arg(long, env = "HOMEPORT_RATE_LIMIT", value_name = "COUNT", default_value = "2000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub rate_limit: u32,
    /// How many changes the audit log keeps, and as many denials. At least 10
    #[arg(long, env = "HOMEPORT_AUDIT_LIMIT", value_name = "COUNT", default_value = "200000")]
    #[arg(value_parser = clap::value_parser!(u32).range(10..))]
    pub audit_limit: u32,
}

#[derive(Args)]
pub struct CapacityArgs {
    /// What launches the machines of Auto Scaling groups. `local` runs their user data here, as root
    #[arg(long, env = "HOMEPORT_INSTANCE_DRIVER", value_name = "DRIVER")]
    pub instance_driver: Option<InstanceDriver>,

    /// The executable of the `command` driver
    #[arg(long, env = "HOMEPORT_INSTANCE_DRIVER_COMMAND", value_name = "FILE")]
    pub instance_driver_command: Option<PathBuf>,

    /// Instance types besides EC2's, as JSON: {"rack.large": {"vcpus": 16, "memoryMiB": 65536}}
    #[arg(long, env = "HOMEPORT_INSTANCE_TYPES", value_name = "FILE", value_parser = instance_types)]
    pub instance_types: Option<InstanceTypes>,

    /// The zones that groups launch in, between commas [default: the region's a, b and c]
    #[arg(long, env = "HOMEPORT_ZONES", value_delimiter = ',', value_parser = zone)]
    pub zones: Vec<String>,

    /// How long a host must be idle before managed scaling terminates it
    #[arg(long, env = "HOMEPORT_SCALE_IN_DELAY", value_name = "TIME", default_value = "60s", value_parser = at_least(1))]
    pub scale_in_delay: Duration,

    /// How long a call of the driver may take, and then a new machine's agent to connect
    #[arg(long, env = "HOMEPORT_LAUNCH_TIMEOUT", value_name = "TIME", default_value = "5m", value_parser = at_least(1))]
    pub launch_timeout: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum InstanceDriver {
    Command,
    Local,
}

fn instance_types(path: &str) -> anyhow::Result<InstanceTypes> {
    Ok(std::fs::read_to_string(path)?.parse()?)
}

fn size(text: &str) -> Result<u64, &'static str> {
    model::parse_bytes(text)
        .filter(|bytes| *bytes >= 1 << 20)
        .ok_or("expected a size like 500m or 10g, of 1m or more")
}

fn domain(name: &str) -> Result<String, &'static str> {
    model::network::is_dns_name(name)
        .then(|| name.to_owned())
        .ok_or("expected a domain like lb.example.com")
}

fn zone(name: &str) -> Result<String, model::Invalid> {
    attributes::check(attributes::ZONE, Some(name)).map(|()| name.to_owned())
}

fn at_least(seconds: u64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let days = || {
            Some(Duration::from_hours(24 * u64::from(text.strip_suffix('d')?.parse::<u16>().ok()?)))
        };
        let duration =
            model::parse_duration(text).or_else(days).filter(|time| time.as_secs() >= seconds);
        duration.ok_or_else(|| format!("expected a duration like 90s or 5m, of {seconds}s or more"))
    }
}

#[derive(Args)]
pub struct HostArgs {
    /// The agent's ECS_* settings [default: /etc/ecs/ecs.config, if it exists]
    #[arg(long, global = true, env = "HOMEPORT_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// What runs the containers [default: docker]
    #[arg(long, global = true, env = "HOMEPORT_RUNTIME", value_parser = RUNTIMES)]
    pub runtime: Option<String>,

    /// This host's ecs.availability-zone, over which services spread [default: the region's first]
    #[arg(long, env = "HOMEPORT_ZONE", visible_alias = "availability-zone")]
    pub zone: Option<String>,

    /// Its ecs.instance-type
    #[arg(long, env = "HOMEPORT_INSTANCE_TYPE", value_name = "TYPE")]
    pub instance_type: Option<String>,

    /// Its homeport.lifecycle [default: on-demand]
    #[arg(long, env = "HOMEPORT_LIFECYCLE", value_parser = attributes::LIFECYCLES)]
    pub lifecycle: Option<String>,

    /// The Auto Scaling group that this host joins
    #[arg(long, env = "HOMEPORT_GROUP", value_name = "NAME")]
    pub group: Option<String>,

    /// Where to ask for its zone, type and lifecycle, as EC2's metadata service gives them
    #[arg(long, env = "HOMEPORT_INSTANCE_METADATA", value_name = "URL")]
    pub instance_metadata: Option<Endpoint>,
}

impl HostArgs {
    /// The flags outrank `ECS_INSTANCE_ATTRIBUTES`.
    pub fn load_config(&self) -> anyhow::Result<Config> {
        let mut config = load_config(self.config.as_deref(), self.runtime.as_deref())?;
        let flags = [
            (attributes::ZONE, &self.zone),
            (attributes::INSTANCE_TYPE, &self.instance_type),
            (attributes::LIFECYCLE, &self.lifecycle),
        ];
        for (name, value) in
            flags.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
        {
            attributes::check(name, Some(value))?;
            config.attributes.insert(name.to_owned(), value.clone());
        }
        config
            .attributes
            .extend(self.group.clone().map(|name| (attributes::GROUP.to_owned(), name)));
        config.instance_metadata = self.instance_metadata.clone().or(config.instance_metadata);
        Ok(config)
    }
}

const RUNTIMES: [&str; 2] = ["docker", "containerd"];

fn load_config(file: Option<&std::path::Path>, runtime: Option<&str>) -> anyhow::Result<Config> {
    let config = Config::load(file)?;
    Ok(Config { runtime: runtime.and_then(RuntimeKind::parse).unwrap_or(config.runtime), ..config })
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Load an archive of `docker save`, or in OCI's layout, into this machine's runtime
    #[command(after_help = user::examples!("image import web.tar", "image import --runtime containerd --name web:1.2 web.tar.gz"))]
    Import(ImportImage),
}

#[derive(Args)]
pub struct ImportImage {
    /// It may be gzipped. `-` is standard input
    pub file: PathBuf,
    /// The name for its one image [default: those in the archive]
    #[arg(long)]
    pub name: Option<String>,
    /// The agent's settings [default: /etc/ecs/ecs.config, if it exists]
    #[arg(long, env = "HOMEPORT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where it goes [default: HOMEPORT_RUNTIME in those settings, else docker]
    #[arg(long, env = "HOMEPORT_RUNTIME", value_parser = RUNTIMES)]
    runtime: Option<String>,
}

impl ImportImage {
    pub fn load_config(&self, data: &crate::data_dir::DataDir) -> anyhow::Result<Config> {
        let config = load_config(self.config.as_deref(), self.runtime.as_deref())?;
        let runtime = if self.runtime.is_some() { config.runtime } else { data.runtime(&config) };
        Ok(Config { runtime, ..config })
    }
}

#[derive(Args)]
pub struct DaemonArgs {
    /// Allow plain HTTP beyond loopback, where others can read the traffic
    #[arg(long, env = "HOMEPORT_INSECURE_HTTP", value_parser = BoolishValueParser::new())]
    pub insecure_http: bool,

    /// How the log is written to standard error
    #[arg(long, env = "HOMEPORT_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// The least that is logged: error, warn, info or debug
    #[arg(long, env = "HOMEPORT_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[test]
fn every_flag_of_a_daemon_has_a_variable() {
    let mut cli = <Cli as clap::CommandFactory>::command();
    cli.build();
    for daemon in ["up", "server", "agent", "gateway"] {
        let flags = cli.find_subcommand(daemon).unwrap().get_arguments();
        for flag in flags.filter(|flag| flag.get_id() != "help") {
            let variable = format!("HOMEPORT_{}", flag.get_id().as_str().to_uppercase());
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
        }
    }
}
