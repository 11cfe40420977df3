//! The metrics that Homeport publishes, under AWS's names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use control::services::ServiceStatus;
use control::{Counts, State};
use model::metrics::{CPU, ECS, MEMORY, Metric, Statistic, Stats};
use model::network::balancing::{LoadBalancer, TargetGroup};
use model::network::plan::{Report, Tally, TargetState, Traffic};
use model::{TaskId, Timestamp};

use super::store::{Datum, MetricStore};
use crate::usage::Usage;

pub const INSIGHTS: &str = "ECS/ContainerInsights";
/// In CPU units and MiB.
const UTILIZED: [&str; 2] = ["CpuUtilized", "MemoryUtilized"];
/// What a task that reserves no CPU is measured against.
const ONE_CORE: u32 = 1024;

const CHARTED_FOR: Duration = Duration::from_hours(1);

type Dimensions<'a> = [(&'a str, &'a str)];

fn put(
    store: &MetricStore,
    (namespace, name): (&str, &str),
    of: &Dimensions<'_>,
    unit: &str,
    stats: Stats,
) {
    let metric = Metric::new(namespace, name, of);
    store.put(Datum { metric, unit: Some(unit.to_owned()), at: Timestamp::now(), stats });
}

fn one(value: impl Into<f64>) -> Stats {
    Stats::of(value.into(), 1.0)
}

/// CPU, then memory.
#[derive(Default)]
struct Used {
    amounts: [f64; 2],
    /// Of each task, in percent of what it reserves.
    shares: [Stats; 2],
}

pub fn sample_usage(store: &MetricStore, state: &State, usage: &Usage) {
    let mut sums = BTreeMap::<_, Used>::new();
    usage.each_task(state, |task, (cpu, memory)| {
        let reserved = [
            Some(task.resources.cpu).filter(|it| *it > 0).unwrap_or(ONE_CORE),
            task.resources.memory_mib.max(1),
        ];
        for service in [None].into_iter().chain(task.owner.map(|it| Some(it.service))) {
            let own = sums.entry((task.cluster, service)).or_default();
            for (at, amount) in [cpu, memory].map(f64::from).into_iter().enumerate() {
                own.amounts[at] += amount;
                own.shares[at].merge(&one(100.0 * amount / f64::from(reserved[at])));
            }
        }
    });
    for ((cluster, service), Used { amounts, mut shares }) in sums {
        let Some(cluster) = state.cluster_with_id(cluster) else { continue };
        let mut of = vec![("ClusterName", &*cluster.name)];
        match service.map(|id| state.service_with_id(id)) {
            Some(Some(service)) => of.push(("ServiceName", &service.name)),
            Some(None) => continue,
            None => {
                let whole = registered(state, cluster.id);
                shares = [0, 1].map(|at| {
                    if whole[at] > 0.0 {
                        one(100.0 * amounts[at] / whole[at])
                    } else {
                        Stats::default()
                    }
                });
            }
        }
        for (at, (name, unit)) in [(CPU, "None"), (MEMORY, "Megabytes")].into_iter().enumerate() {
            put(store, (ECS, name), &of, "Percent", std::mem::take(&mut shares[at]));
            put(store, (INSIGHTS, UTILIZED[at]), &of, unit, one(amounts[at]));
        }
    }
}

/// The CPU and the memory of a service or a whole cluster, for a chart. It may block.
pub fn utilized(
    store: &MetricStore,
    cluster: &str,
    service: Option<&str>,
) -> Result<Vec<(Timestamp, [f64; 2])>, store::Error> {
    let of = Vec::from_iter(
        [("ClusterName", cluster)].into_iter().chain(service.map(|it| ("ServiceName", it))),
    );
    let (now, mut all) = (Timestamp::now(), BTreeMap::<_, [f64; 2]>::new());
    for (position, name) in UTILIZED.into_iter().enumerate() {
        for (at, stats) in store.read(&Metric::new(INSIGHTS, name, &of), now - CHARTED_FOR, now)? {
            all.entry(at).or_default()[position] =
                stats.get(Statistic::Average).unwrap_or_default();
        }
    }
    Ok(all.into_iter().collect())
}

fn registered(state: &State, cluster: control::clusters::ClusterId) -> [f64; 2] {
    let hosts = state.instances_in(cluster, None).filter(|it| it.is_registered());
    hosts.fold([0.0; 2], |[cpu, memory], it| {
        [cpu + f64::from(it.registered.cpu), memory + f64::from(it.registered.memory_mib)]
    })
}

/// What the state itself says.
pub fn sample_state(store: &MetricStore, state: &State) {
    // One walk in their own order is ten times as quick as finding each from its host.
    let (mut reserved, mut counts) = (BTreeMap::<_, [f64; 2]>::new(), BTreeMap::<_, Counts>::new());
    let lost = BTreeSet::from_iter(
        (state.active_clusters(None).flat_map(|it| state.instances_in(it.id, None)))
            .filter_map(|host| host.lost_at.and(Some(host.id))),
    );
    for task in state.tasks_between(TaskId::MIN, TaskId::MAX).filter(|it| it.is_live()) {
        if task.instance.is_some() {
            let [cpu, memory] = reserved.entry(task.host_cluster()).or_default();
            *cpu += f64::from(task.resources.cpu);
            *memory += f64::from(task.resources.memory_mib);
        }
        if let Some(owner) =
            task.owner.filter(|_| task.instance.is_none_or(|it| !lost.contains(&it)))
        {
            counts.entry(owner.service).or_default().add(task);
        }
    }
    for cluster in state.active_clusters(None) {
        let (of, whole) = (("ClusterName", &*cluster.name), registered(state, cluster.id));
        let reserved = reserved.remove(&cluster.id).unwrap_or_default();
        for (at, name) in ["CPUReservation", "MemoryReservation"]
            .into_iter()
            .enumerate()
            .filter(|it| whole[it.0] > 0.0)
        {
            put(store, (ECS, name), &[of], "Percent", one(100.0 * reserved[at] / whole[at]));
        }
        for service in
            state.services_in(cluster.id, None).filter(|it| it.status == ServiceStatus::Active)
        {
            let counts = counts.remove(&service.id).unwrap_or_default();
            for (name, count) in [
                ("DesiredTaskCount", service.desired_count),
                ("RunningTaskCount", counts.running),
                ("PendingTaskCount", counts.pending),
            ] {
                put(
                    store,
                    (INSIGHTS, name),
                    &[of, ("ServiceName", &service.name)],
                    "Count",
                    one(count),
                );
            }
        }
    }
    for provider in state.providers() {
        if let Some((cluster, percent)) = state.reservation(provider) {
            let of = [("ClusterName", &*cluster.name), ("CapacityProviderName", &provider.name)];
            put(
                store,
                ("AWS/ECS/ManagedScaling", "CapacityProviderReservation"),
                &of,
                "Percent",
                one(percent),
            );
        }
    }
}

/// Of one gateway.
pub fn record_traffic(store: &MetricStore, state: &State, report: &Report, traffic: &Traffic) {
    for (id, tally) in &traffic.tallies {
        let group = state.find::<TargetGroup>(id).ok().map(|it| ("TargetGroup", &**it.id));
        let balancer = if group.is_some() { state.balancer_of(id) } else { Some(id) };
        let Some(balancer) = balancer.and_then(|id| state.find::<LoadBalancer>(id).ok()) else {
            continue;
        };
        let whole = ("LoadBalancer", balancer.id.split_once('/').unwrap_or_default().1);
        let namespace = if balancer.is_network { "AWS/NetworkELB" } else { "AWS/ApplicationELB" };
        let both = group.map(|group| vec![whole, group]);
        for of in [vec![whole]].iter().chain(&both) {
            record_tally(store, namespace, of, tally, balancer.is_network);
        }
        let Some(both) = both else { continue };
        let states = || report.targets.get(id).into_iter().flat_map(|it| it.values());
        let [healthy, unhealthy] = [TargetState::Healthy, TargetState::Unhealthy]
            .map(|own| states().filter(|it| it.0 == own).count() as f64);
        put(store, (namespace, "HealthyHostCount"), &both, "Count", one(healthy));
        put(store, (namespace, "UnHealthyHostCount"), &both, "Count", one(unhealthy));
        for of in [&both[..], &both[1..]].into_iter().filter(|_| !balancer.is_network) {
            put(
                store,
                (namespace, "RequestCountPerTarget"),
                of,
                "None",
                one(tally.requests as f64 / healthy.max(1.0)),
            );
        }
    }
}

fn record_tally(
    store: &MetricStore,
    namespace: &str,
    of: &Dimensions<'_>,
    tally: &Tally,
    is_network: bool,
) {
    let name = if is_network { "NewFlowCount" } else { "RequestCount" };
    put(store, (namespace, name), of, "Count", one(tally.requests as f64));
    // As in AWS, these have no data while they are nought.
    for (by, counts) in [("Target", tally.by_targets), ("ELB", tally.by_balancer)] {
        for (class, count) in (2..).zip(counts).filter(|it| it.1 > 0) {
            put(
                store,
                (namespace, &format!("HTTPCode_{by}_{class}XX_Count")),
                of,
                "Count",
                Stats::of(1.0, count as f64),
            );
        }
    }
    if tally.seconds.count > 0.0 {
        put(store, (namespace, "TargetResponseTime"), of, "Seconds", tally.seconds.clone());
    }
}
