//! Tells an instance's sessions, and the instance driver, that the committed state has news for them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use control::Change;
use control::session::concerned;
use model::InstanceId;
use tokio::sync::{Notify, watch};

#[derive(Default)]
pub struct Wakers {
    sessions: Mutex<HashMap<InstanceId, watch::Sender<()>>>,
    driver: Notify,
    stacks: Notify,
    audit: Notify,
    network: watch::Sender<()>,
    connections: watch::Sender<()>,
    automation: watch::Sender<()>,
}

impl Wakers {
    pub fn subscribe(&self, instance: InstanceId) -> watch::Receiver<()> {
        self.senders().entry(instance).or_default().subscribe()
    }

    /// Call it once for each `subscribe`, while the receiver still exists.
    pub fn unsubscribe(&self, instance: InstanceId, receiver: &mut watch::Receiver<()>) {
        let mut senders = self.senders();
        // Dropped under the lock, so that of two sessions that end together one sees none left.
        *receiver = watch::channel(()).1;
        if senders.get(&instance).is_some_and(watch::Sender::is_closed) {
            senders.remove(&instance);
        }
    }

    /// It has one caller, who misses no wake-up between two calls.
    pub async fn for_driver(&self) {
        self.driver.notified().await;
    }

    /// As `for_driver`.
    pub async fn for_stacks(&self) {
        self.stacks.notified().await;
    }

    /// As `for_driver`.
    pub async fn for_audit(&self) {
        self.audit.notified().await;
    }

    pub fn for_network(&self) -> watch::Receiver<()> {
        self.network.subscribe()
    }

    pub fn for_connections(&self) -> watch::Receiver<()> {
        self.connections.subscribe()
    }

    pub fn for_automation(&self) -> watch::Receiver<()> {
        self.automation.subscribe()
    }

    pub fn wake_for(&self, changes: &[Change]) {
        if changes
            .iter()
            .any(|change| matches!(change, Change::Automation(_) | Change::Delivery(_)))
        {
            self.automation.send_replace(());
        }
        if changes.iter().any(|change| matches!(change, Change::Connection(_))) {
            self.connections.send_replace(());
        }
        if changes.iter().any(control::network::changes_plans) {
            self.network.send_replace(());
        }
        if changes.iter().any(|change| matches!(change, Change::Machine(_))) {
            self.driver.notify_one();
        }
        if changes.iter().any(|change| matches!(change, Change::AuditEntry(_))) {
            self.audit.notify_one();
        }
        let is_head = |it: &control::vault::Sealed| it.label.starts_with(stacks::storage::HEADS);
        if changes
            .iter()
            .any(|change| matches!(change, Change::Sealed(it) if it.either().is_some_and(is_head)))
        {
            self.stacks.notify_one();
        }
        let senders = self.senders();
        for sender in changes.iter().filter_map(concerned).filter_map(|id| senders.get(&id)) {
            sender.send_replace(());
        }
    }

    pub fn wake(&self, instance: InstanceId) {
        if let Some(sender) = self.senders().get(&instance) {
            sender.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        self.automation.send_replace(());
        self.network.send_replace(());
        self.driver.notify_one();
        self.stacks.notify_one();
        self.audit.notify_one();
        self.senders().values().for_each(|sender| sender.send_replace(()));
    }

    fn senders(&self) -> MutexGuard<'_, HashMap<InstanceId, watch::Sender<()>>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
