//! The arguments of schedules, scaling and releases.

use std::time::Duration;

use clap::{Args, Subcommand};

use super::at_least;
use super::user::{Job, Waiting, examples};

#[derive(Args)]
pub struct Schedule {
    #[command(subcommand)]
    pub command: Option<ScheduleCommand>,
}

#[derive(Subcommand)]
pub enum ScheduleCommand {
    /// Run a task on a schedule. One of the same name is replaced
    #[command(after_help = examples!("schedule add report 'cron(0 3 * * ? *)' --time-zone Europe/Paris report.json", "schedule add sync 'rate(5 minutes)' --skip-if-running busybox sync"))]
    Add(AddSchedule),
    /// Remove a schedule. Its tasks run on
    #[command(after_help = examples!("schedule rm report"))]
    Rm { name: String },
    /// Show its latest firings, and those that were skipped or missed
    #[command(after_help = examples!("schedule history report"))]
    History { name: String },
}

#[derive(Args)]
pub struct AddSchedule {
    pub name: String,
    /// rate(5 minutes), cron(0 3 * * ? *) or at(2030-12-31T23:59:00)
    pub when: String,
    /// The zone of cron and at, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub time_zone: Option<String>,
    /// Leave a firing out while the last one's task still runs
    #[arg(long)]
    pub skip_if_running: bool,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Args)]
pub struct Rules {
    /// Show what has happened to this one
    pub name: Option<String>,
}

#[derive(Args)]
pub struct Autoscale {
    /// [default: list those that scale]
    pub service: Option<String>,
    #[command(flatten)]
    pub settings: ScalingSettings,
    /// Stop scaling it, and leave it the tasks that it has
    #[arg(long, requires = "service", conflicts_with = "ScalingSettings")]
    pub off: bool,
}

#[derive(Args, Default, PartialEq)]
#[group(requires = "service")]
pub struct ScalingSettings {
    /// The fewest tasks [default: as it is, or 1]
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    pub min: Option<i32>,
    /// The most tasks. It is needed the first time
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    pub max: Option<i32>,
    /// Keep its tasks at this share of the CPU that they reserve. 0 ends that
    #[arg(long, value_name = "PERCENT")]
    pub cpu: Option<u16>,
    /// The same, of their memory
    #[arg(long, value_name = "PERCENT")]
    pub memory: Option<u16>,
    /// The same, of the requests that each gets in a minute
    #[arg(long, value_name = "COUNT")]
    pub requests: Option<u32>,
    /// How long its load must have been low before it shrinks [default: as it is, or 15m]
    #[arg(long, value_name = "TIME", value_parser = at_least(0))]
    pub scale_in_after: Option<Duration>,
}

#[derive(Args)]
pub struct Continue {
    pub service: String,
    /// Go back to the old version instead
    #[arg(long)]
    pub rollback: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

/// The service keeps each of these for its later deployments.
#[derive(Args)]
pub struct Release {
    /// From now on, give a new version this share of the traffic first, and then all
    #[arg(long, value_name = "PERCENT", group = "strategy")]
    pub canary: Option<f64>,
    /// From now on, shift the traffic in steps of this share
    #[arg(long, value_name = "PERCENT", group = "strategy")]
    pub linear: Option<f64>,
    /// From now on, start all the new tasks, and then shift all the traffic at once
    #[arg(long, group = "strategy")]
    pub blue_green: bool,
    /// From now on, replace tasks a few at a time, as a new service does
    #[arg(long, group = "strategy")]
    pub rolling: bool,
    /// How long each share is watched, the last too, in whole minutes [default: as it is, or ECS's]
    #[arg(long, value_name = "TIME", value_parser = minutes)]
    pub bake: Option<u64>,
    /// Roll back if this alarm goes off meanwhile. An empty name lifts them all
    #[arg(long, value_name = "NAME")]
    pub alarm: Vec<String>,
}

fn minutes(text: &str) -> Result<u64, &'static str> {
    let seconds = model::parse_duration(text).map(|it| it.as_secs());
    seconds
        .filter(|it| it % 60 == 0)
        .map(|it| it / 60)
        .ok_or("expected whole minutes, like 0m or 5m")
}
