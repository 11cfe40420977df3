//! The arguments of `homeport stack`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueHint};

use super::user::{Waiting, examples};

#[derive(Args)]
pub struct Stack {
    #[command(subcommand)]
    pub command: StackCommand,
}

#[derive(Subcommand)]
pub enum StackCommand {
    /// Create or update stacks: show the change set, and then its progress
    #[command(after_help = examples!("stack deploy web.yaml -p Count=3", "stack deploy cdk.out", "stack deploy worker.json --skip-type AWS::SQS::Queue --dry-run"))]
    Deploy(DeployStack),
    /// List the stacks, or one's resources and outputs
    #[command(after_help = examples!("stack ls", "stack ls web"))]
    Ls { name: Option<String> },
    /// Print what has happened to a stack
    #[command(after_help = examples!("stack events web -f"))]
    Events {
        name: String,
        /// Go on until the stack is at rest
        #[arg(short, long)]
        follow: bool,
    },
    /// Call off an update, or take up a rollback that failed or was left out
    #[command(after_help = examples!("stack rollback web", "stack rollback web --skip Service"))]
    Rollback {
        name: String,
        /// Leave this resource as it is, after a rollback that failed on it
        #[arg(long, value_name = "LOGICAL_ID")]
        skip: Vec<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete stacks with their resources, in the order given
    #[command(after_help = examples!("stack rm web network", "stack rm web --retain Logs"))]
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        /// Keep this resource
        #[arg(long, value_name = "LOGICAL_ID")]
        retain: Vec<String>,
        /// Keep whatever cannot be deleted
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(Args)]
pub struct DeployStack {
    /// A template in JSON or YAML, - for standard input, or the directory that `cdk synth` wrote
    #[arg(value_hint = ValueHint::AnyPath)]
    pub path: PathBuf,
    /// The stack's name [default: the file's]. Of a directory, the stacks to deploy, with those that they need [default: all]
    #[arg(long, value_name = "NAME")]
    pub name: Vec<String>,
    /// A parameter. One that is not given keeps its value
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    pub parameter: Vec<(String, String)>,
    /// A tag for the stack and its resources. Giving any replaces them all
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub tag: Vec<(String, String)>,
    /// From now on, leave out a type (AWS::SQS::Queue) or a service (AWS::SQS). An empty one ends that
    #[arg(long, value_name = "TYPE")]
    pub skip_type: Vec<String>,
    /// From now on, act with this role's rights
    #[arg(long, value_name = "ARN")]
    pub role: Option<String>,
    /// Show the change set, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// After a failure, keep what succeeded
    #[arg(long)]
    pub no_rollback: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
