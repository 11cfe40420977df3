//! What gateways have said of late. It is only in memory, and `control` hears only of changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use control::State;
use control::network::targets;
use model::network::balancing::Gateway;
use model::network::plan::{Report, Tally, TargetState, Traffic};
use model::{Name, Timestamp};
use tokio::sync::{Notify, watch};

use crate::agents::Wakers;
use crate::writer::Writer;

/// A gateway reports every 5 s. No task waits for one that has been silent for longer than this.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Gateways {
    reports: Mutex<BTreeMap<Name, (Instant, Arc<Report>)>>,
    /// Of each gateway: requests a minute, by target group, in the last span that it told of.
    rates: Mutex<BTreeMap<Name, BTreeMap<Name, f64>>>,
    news: Notify,
    heard: watch::Sender<()>,
}

impl Gateways {
    /// They have been serving while we were away, so each gets a fresh grace.
    pub fn new(state: &State) -> Self {
        let known =
            state.all::<Gateway>().map(|it| (it.id.clone(), (Instant::now(), Arc::default())));
        Self {
            reports: Mutex::new(known.collect()),
            rates: Mutex::default(),
            news: Notify::new(),
            heard: Default::default(),
        }
    }

    /// From when it may be given a plan, it must be waited for.
    pub fn greet(&self, id: &Name) {
        self.live().entry(id.clone()).or_insert_with(|| (Instant::now(), Arc::default()));
    }

    pub fn hear(&self, id: &Name, report: Report) {
        self.live().insert(id.clone(), (Instant::now(), Arc::new(report)));
        self.news.notify_one();
        self.heard.send_replace(());
    }

    /// Waits a little for each to have tried a port that is new, so that its faults are known.
    pub async fn await_port(&self, balancer: &str, port: u16) {
        let has_tried = |it: &Report| it.ports.get(balancer).is_some_and(|all| all.contains(&port));
        let mut heard = self.heard.subscribe();
        let tried = heard.wait_for(|()| self.live().values().all(|(_, it)| has_tried(it)));
        drop(tokio::time::timeout(Duration::from_secs(2), tried).await);
    }

    pub fn note_traffic(&self, id: &Name, traffic: &Traffic) {
        let rate = |it: &Tally| it.requests as f64 * 60.0 / traffic.seconds.max(1.0);
        let rates = traffic.tallies.iter().map(|(group, it)| (group.clone(), rate(it)));
        self.rates
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(id.clone(), rates.collect());
    }

    /// `None` unless every gateway has told of its traffic and one knows a group, since too few requests would scale in.
    pub fn requests_a_minute(&self, groups: &[&Name]) -> Option<f64> {
        let (live, mut rates) =
            (self.ids(), self.rates.lock().unwrap_or_else(PoisonError::into_inner));
        rates.retain(|id, _| live.contains(id));
        let all = rates.values().flat_map(|own| groups.iter().filter_map(|group| own.get(*group)));
        all.copied().reduce(|a, b| a + b).filter(|_| rates.len() == live.len())
    }

    pub fn ids(&self) -> BTreeSet<Name> {
        self.live().keys().cloned().collect()
    }

    pub fn faults(&self, balancer: &str) -> Vec<String> {
        self.live().values().filter_map(|(_, it)| it.faults.get(balancer).cloned()).collect()
    }

    /// A target's state as ELB spells it, and why.
    pub fn health(
        &self,
        state: &State,
        group: &str,
        key: &str,
        is_draining: bool,
    ) -> (&'static str, Option<String>) {
        let reports = self.live();
        let said = reports
            .values()
            .map(|(_, it)| it.targets.get(group).and_then(|all| all.get(key)).cloned());
        let said: Vec<_> = said.map(|it| it.unwrap_or((TargetState::Initial, None))).collect();
        let dissent = said.iter().find_map(|(_, reason)| reason.as_ref());
        match said.iter().min().cloned() {
            _ if state.balancer_of(group).is_none() => {
                ("unused", Some("No listener forwards to its group".to_owned()))
            }
            _ if is_draining => ("draining", None),
            Some((state, reason)) => {
                (state.as_str(), reason.or(dissent.map(|why| format!("At one gateway, {why}"))))
            }
            None => ("initial", Some("No `homeport gateway` is running".to_owned())),
        }
    }

    /// Runs for ever. Only delays and silences need its clock.
    pub async fn tend(&self, writer: &Writer, wakers: &Wakers) {
        let mut changes = wakers.for_network();
        loop {
            let (state, reports) =
                (writer.snapshot(), Vec::from_iter(self.live().values().map(|it| it.1.clone())));
            let verdicts = targets::judge(
                &state,
                &Vec::from_iter(reports.iter().map(AsRef::as_ref)),
                Timestamp::now(),
            );
            if !verdicts.is_empty() {
                let apply = writer.write_for_agent(|tx| {
                    targets::apply(tx, verdicts);
                    Ok(())
                });
                drop(apply.await);
            }
            let is_waiting =
                state.networked_tasks().any(|(_, own)| own.is_draining || !own.targets.is_empty());
            drop(state);
            tokio::select! {
                () = self.news.notified() => {}
                _ = changes.changed() => {}
                () = tokio::time::sleep(Duration::from_secs(1)), if is_waiting => {}
            }
        }
    }

    fn live(&self) -> MutexGuard<'_, BTreeMap<Name, (Instant, Arc<Report>)>> {
        let mut reports = self.reports.lock().unwrap_or_else(PoisonError::into_inner);
        reports.retain(|_, (at, _)| at.elapsed() < PATIENCE);
        reports
    }
}
