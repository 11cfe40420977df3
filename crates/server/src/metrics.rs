//! `/metrics`. It needs no signature, so it holds numbers and no names of users' things.

use std::time::Duration;

use model::Status;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::node::Node;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<3>, Counter>,
    request_seconds: Family<Labels<2>, Histogram, fn() -> Histogram>,
    commit_seconds: Histogram,
    commit_failures: Counter,
    tasks: Family<Labels<1>, Gauge>,
    agents: Gauge,
    unknown_tasks: Gauge,
    is_leader: Gauge,
    can_lead: Gauge,
    has_store: Gauge,
    pub terms: Counter,
    pub forwarded: Counter,
    pub dropped_log_lines: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let seconds: fn() -> Histogram = || Histogram::new(exponential_buckets(0.00025, 4.0, 8));
        let mut metrics = Self {
            registry: Registry::with_prefix("homeport"),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(seconds),
            commit_seconds: seconds(),
            commit_failures: Counter::default(),
            tasks: Family::default(),
            agents: Gauge::default(),
            unknown_tasks: Gauge::default(),
            is_leader: Gauge::default(),
            can_lead: Gauge::default(),
            has_store: Gauge::default(),
            terms: Counter::default(),
            forwarded: Counter::default(),
            dropped_log_lines: Counter::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("api_requests", "API calls answered", metrics.requests.clone());
        registry.register("api_request_seconds", "Time to answer", metrics.request_seconds.clone());
        registry.register(
            "commit_seconds",
            "Time to store a batch",
            metrics.commit_seconds.clone(),
        );
        registry.register("commit_failures", "Batches not stored", metrics.commit_failures.clone());
        registry.register("tasks", "Tasks by their last status", metrics.tasks.clone());
        registry.register("connected_agents", "Agents with an open socket", metrics.agents.clone());
        registry.register(
            "dropped_log_lines",
            "Lines that agents had no room for",
            metrics.dropped_log_lines.clone(),
        );
        for (name, help, gauge) in [
            ("unknown_tasks", "Tasks that hosts run and the store lacks", &metrics.unknown_tasks),
            ("leader", "1 if this server leads", &metrics.is_leader),
            ("can_lead", "1 if this server can work with what is stored", &metrics.can_lead),
            ("store_reachable", "1 if the database answers this server", &metrics.has_store),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry.register("terms", "Times that this server began to lead", metrics.terms.clone());
        registry.register("forwarded_requests", "Sent on to the leader", metrics.forwarded.clone());
        metrics
    }

    /// The labels are static, so that a caller cannot invent series.
    pub fn request(&self, route: Labels<2>, outcome: &'static str, took: Duration) {
        let [service, operation] = route;
        self.requests.get_or_create(&[service, operation, ("outcome", outcome)]).inc();
        self.request_seconds.get_or_create(&route).observe(took.as_secs_f64());
    }

    pub fn commit(&self, took: Duration, succeeded: bool) {
        self.commit_seconds.observe(took.as_secs_f64());
        self.commit_failures.inc_by((!succeeded).into());
    }
}

/// A standby counts no tasks and no agents, so a sum over the servers is right.
pub fn render(node: &Node) -> String {
    let (metrics, term) = (&node.metrics, node.term());
    let state = term.as_ref().map(|term| term.shared.writer.snapshot()).unwrap_or_default();
    for &status in Status::ALL {
        let counts = state.active_clusters(None).map(|c| state.count_tasks(c.id, status));
        let gauge = metrics.tasks.get_or_create(&[("status", status.as_str())]);
        gauge.set(counts.map(i64::from).sum());
    }
    let unknown = term.as_ref().map_or(0, |term| term.shared.unknown_tasks.list(&state).len());
    metrics.unknown_tasks.set(unknown.try_into().unwrap_or(i64::MAX));
    metrics.agents.set(state.connected_agents().try_into().unwrap_or(i64::MAX));
    metrics.is_leader.set(term.is_some().into());
    metrics.can_lead.set(node.roster.can_lead().into());
    metrics.has_store.set(node.standing.borrow().outage.is_none().into());
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = encode(&mut text, &metrics.registry);
    text
}
