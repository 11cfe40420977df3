//! What a container uses, from its cgroup.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::record::Container;
use crate::cgroups::Layout;
use crate::runtime::Used;

const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);
/// Linux counts time in hundredths of a second in `/proc`.
const NANOS_IN_TICK: u64 = 10_000_000;

struct Cgroup<'a>(Layout, &'a str);

impl Cgroup<'_> {
    /// By its names in versions 1 and 2.
    fn read(&self, [first, second]: [&str; 2]) -> String {
        let path = match self.0 {
            Layout::V1 => format!(
                "/sys/fs/cgroup/{}{}/{first}",
                first.split('.').next().unwrap_or_default(),
                self.1
            ),
            _ => format!("/sys/fs/cgroup{}/{second}", self.1),
        };
        std::fs::read_to_string(path).unwrap_or_default()
    }

    fn number(&self, names: [&str; 2]) -> Option<u64> {
        self.read(names).trim().parse().ok()
    }

    fn table(&self, names: [&str; 2]) -> Value {
        let row = |line: &str| {
            line.split_once(' ')
                .and_then(|(key, it)| Some((key.to_owned(), it.parse::<u64>().ok()?)))
        };
        self.read(names).lines().filter_map(row).collect()
    }

    /// In all, as a user and in the kernel.
    fn cpu_nanos(&self) -> [Option<u64>; 3] {
        match self.0 {
            Layout::V1 => {
                ["", "_user", "_sys"].map(|part| self.number([&format!("cpuacct.usage{part}"), ""]))
            }
            _ => {
                let all = self.table(["cpu.stat"; 2]);
                ["usage_usec", "user_usec", "system_usec"]
                    .map(|key| Some(all[key].as_u64()? * 1000))
            }
        }
    }

    fn memory(&self) -> (Option<u64>, Value) {
        (self.number(["memory.usage_in_bytes", "memory.current"]), self.table(["memory.stat"; 2]))
    }

    fn disks(&self) -> Vec<Value> {
        let mut all = Vec::new();
        for line in self.read(["blkio.throttle.io_service_bytes", "io.stat"]).lines() {
            let Some((device, rest)) = line.split_once(' ') else { continue };
            let Some((major, minor)) = device.split_once(':') else { continue };
            let counts =
                rest.split(' ').filter_map(|it| it.split_once('=')).chain(rest.split_once(' '));
            for (name, bytes) in counts {
                let op = match name {
                    "Read" | "rbytes" => "Read",
                    "Write" | "wbytes" => "Write",
                    _ => continue,
                };
                let [major, minor, value] = [major, minor, bytes].map(|it| it.parse::<u64>().ok());
                all.push(json!({"major": major, "minor": minor, "op": op, "value": value}));
            }
        }
        all
    }
}

pub fn has_run_out_of_memory(layout: Layout, cgroup: &str) -> bool {
    Cgroup(layout, cgroup).table(["memory.oom_control", "memory.events"])["oom_kill"].as_u64()
        > Some(0)
}

pub fn used(layout: Layout, cgroup: &str) -> Option<Used> {
    let own = Cgroup(layout, cgroup);
    let (bytes, counts) = own.memory();
    let cache = counts["total_inactive_file"].as_u64().or(counts["inactive_file"].as_u64());
    Some(Used {
        cpu: Duration::from_nanos(own.cpu_nanos()[0]?),
        memory_bytes: bytes?.saturating_sub(cache.unwrap_or(0)),
    })
}

/// In Docker's format.
pub async fn samples(layout: Layout, container: &Container) -> Vec<Value> {
    let Some(first) = sample(layout, container, &Value::Null) else { return Vec::new() };
    tokio::time::sleep(BETWEEN_SAMPLES).await;
    let second = sample(layout, container, &first);
    [first].into_iter().chain(second).collect()
}

fn sample(layout: Layout, container: &Container, before: &Value) -> Option<Value> {
    let (own, pid) = (Cgroup(layout, &container.record.cgroup), container.pid()?);
    let ([total, user, kernel], (usage, stats), limits) =
        (own.cpu_nanos(), own.memory(), own.table(["cpu.stat"; 2]));
    let (machine, memory) =
        (std::fs::read_to_string("/proc/stat").ok()?, rustix::system::sysinfo());
    let ticks: u64 =
        machine.split_whitespace().skip(1).take(7).filter_map(|it| it.parse::<u64>().ok()).sum();
    let limit = own.number(["memory.limit_in_bytes", "memory.max"]).unwrap_or(u64::MAX);
    let throttled =
        limits["throttled_time"].as_u64().or(limits["throttled_usec"].as_u64().map(|it| it * 1000));
    Some(json!({
        "id": container.record.id, "name": format!("/{}", container.record.name),
        "read": jiff::Timestamp::now().to_string(), "preread": before["read"], "precpu_stats": before["cpu_stats"],
        "cpu_stats": {
            "cpu_usage": {"total_usage": total, "usage_in_usermode": user, "usage_in_kernelmode": kernel},
            "system_cpu_usage": ticks * NANOS_IN_TICK,
            "online_cpus": machine.lines().skip(1).filter(|it| it.starts_with("cpu")).count(),
            "throttling_data": {"periods": limits["nr_periods"], "throttled_periods": limits["nr_throttled"], "throttled_time": throttled},
        },
        "memory_stats": {
            "usage": usage, "max_usage": own.number(["memory.max_usage_in_bytes", "memory.peak"]), "stats": stats,
            "limit": limit.min(memory.totalram * u64::from(memory.mem_unit)),
        },
        "pids_stats": {"current": own.number(["pids.current"; 2])},
        "blkio_stats": {"io_service_bytes_recursive": own.disks()},
        "networks": networks(pid),
    }))
}

/// One in our own namespace has none of its own.
fn networks(pid: u32) -> Option<Map<String, Value>> {
    let namespace = |of: &str| std::fs::read_link(format!("/proc/{of}/ns/net")).ok();
    let text = std::fs::read_to_string(format!("/proc/{pid}/net/dev")).ok();
    let text = text.filter(|_| namespace("self") != namespace(&pid.to_string()))?;
    let device = |(name, counts): (&str, &str)| {
        let counts =
            Vec::from_iter(counts.split_whitespace().map(|it| it.parse::<u64>().unwrap_or(0)));
        let named = ["rx", "tx"].iter().zip(counts.chunks(8)).flat_map(|(way, counts)| {
            ["bytes", "packets", "errors", "dropped"]
                .iter()
                .zip(counts)
                .map(move |(what, n)| (format!("{way}_{what}"), *n))
        });
        (name.to_owned(), named.collect())
    };
    Some(
        text.lines()
            .filter_map(|it| it.trim().split_once(':'))
            .filter(|it| it.0 != "lo")
            .map(device)
            .collect(),
    )
}
