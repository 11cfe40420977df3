//! The operator's commands, most of which are about who may do what.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};

use super::at_least;
use super::user::{With, examples};

#[derive(Subcommand)]
pub enum AccessCommand {
    /// Make, list or revoke the tokens with which hosts join
    #[command(after_help = examples!("token create", "token create --cluster prod --uses 3 --ttl 10m"))]
    Token(With<Of<Token>>),
    /// Make or remove a user with an access key
    #[command(after_help = examples!("user create viewer --read-only", "user create ci --deploy-only --cluster prod"))]
    User(With<Of<User>>),
    /// Set, list or remove secrets, and let roles read them
    #[command(after_help = examples!("secret set db --role web-execution < password.txt", "secret ls"))]
    Secret(With<Of<Secret>>),
    /// Encrypt every secret under a new key
    #[command(after_help = examples!("sealing-key rotate"))]
    SealingKey(With<Of<SealingKey>>),
    /// List, adopt or stop tasks that hosts run and the server does not know, as after a restore
    #[command(after_help = examples!("unknown ls", "unknown adopt 3fa8", "unknown stop --all"))]
    Unknown(With<Of<Unknown>>),
    /// Show who changed what, and who was refused
    #[command(after_help = examples!("audit", "audit --denied --since 1d --principal ci"))]
    Audit(With<Audit>),
}

#[derive(Args)]
pub struct Of<T: Subcommand> {
    #[command(subcommand)]
    pub command: T,
}

#[derive(Subcommand)]
pub enum Token {
    /// Print the command that joins a host to the cluster
    Create {
        /// How long it can be used
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = at_least(1))]
        ttl: Duration,
        /// How many hosts can join with it
        #[arg(long, value_name = "COUNT", default_value = "1")]
        uses: i32,
        /// The Auto Scaling group that they join
        #[arg(long, value_name = "NAME")]
        group: Option<String>,
        /// Give a new key to this host, which is registered already
        #[arg(long, conflicts_with_all = ["group", "uses"])]
        host: Option<String>,
    },
    /// List the cluster's tokens that can still be used
    Ls,
    /// Revoke one. Hosts that have joined with it stay
    Rm { id: String },
}

#[derive(Subcommand)]
pub enum User {
    /// Print the variables with which the new user calls
    #[command(group = ArgGroup::new("access").required(true))]
    Create {
        name: String,
        /// It can see everything but the values of secrets
        #[arg(long, group = "access")]
        read_only: bool,
        /// It can deploy and run tasks in one cluster
        #[arg(long, group = "access")]
        deploy_only: bool,
        /// It is for `homeport gateway`, and can read the private keys of listeners
        #[arg(long, group = "access", conflicts_with_all = ["pass_role", "host_access"])]
        gateway: bool,
        /// A role that its tasks may have, besides ecsTaskExecutionRole
        #[arg(long, value_name = "ROLE", conflicts_with = "read_only")]
        pass_role: Vec<String>,
        /// Let its tasks be privileged, or use the host's paths, network or devices
        #[arg(long, conflicts_with = "read_only")]
        host_access: bool,
    },
    /// Remove one, with its keys and sessions
    Rm { name: String },
}

#[derive(Subcommand)]
pub enum Secret {
    /// Store standard input as its value, less one final line break, and print its ARN
    Set {
        name: String,
        /// An execution role that may read it, which is made if it does not exist
        #[arg(long)]
        role: Vec<String>,
        /// Keep the final line break too
        #[arg(long)]
        raw: bool,
    },
    /// Let an execution role read it. The role is made if it does not exist
    Grant { name: String, role: String },
    /// List them, without their values
    Ls,
    /// Remove one. It can be restored for 30 days
    Rm {
        name: String,
        /// For good
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum SealingKey {
    /// Make a new key, and drop the old one from its file
    Rotate,
}

#[derive(Subcommand)]
pub enum Unknown {
    /// List those of every cluster
    Ls,
    /// Make them known again, as tasks of no service. Their containers are not touched
    Adopt {
        #[command(flatten)]
        which: Which,
        /// In place of the one that they were started from, which the server may lack too
        #[arg(long, value_name = "FAMILY:REVISION")]
        definition: Option<String>,
        /// For awsvpc [default: those of the service that started it, else the VPC's default]
        #[arg(long, value_name = "ID")]
        security_group: Vec<String>,
    },
    /// Stop them
    Stop(Which),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// Ids, or their beginnings
    pub tasks: Vec<String>,
    /// Every unknown task
    #[arg(long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Audit {
    /// How many of the latest entries
    #[arg(short = 'n', long, value_name = "COUNT", default_value = "50")]
    pub limit: usize,
    /// Begin this long ago, such as 10m or 7d
    #[arg(long, value_name = "TIME", value_parser = at_least(0))]
    pub since: Option<Duration>,
    /// Only denials
    #[arg(long)]
    pub denied: bool,
    /// Only callers with this in their ARN or access key id
    #[arg(long, value_name = "TEXT")]
    pub principal: Option<String>,
    /// Only actions with this in their name
    #[arg(long, value_name = "TEXT")]
    pub action: Option<String>,
}
