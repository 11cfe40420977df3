//! Calls the driver for the machines that wait for it, and compares its list with ours.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use aws::join::Token;
use aws::sigv4::AccessKey;
use control::Tx;
use control::capacity::machines::{self, Answer, Machine, Phase};
use control::identity::hosts;
use model::{MachineId, StopCode};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::{Driver, Order};
use crate::Shared;

/// Of launches, and apart from those of terminations, so that neither holds up the other.
const MOST_AT_ONCE: usize = 16;
/// A spot notice is two minutes.
const LIST_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const NO_DRIVER: &str = "The server has no --instance-driver.";

struct Tender {
    shared: Arc<Shared>,
    driver: Option<Arc<Driver>>,
    launches: Semaphore,
    terminations: Semaphore,
}

/// Never returns. With no driver, an earlier one's machines are told why nothing happens.
pub async fn tend(shared: Arc<Shared>, driver: Option<Arc<Driver>>) {
    let [launches, terminations] = [MOST_AT_ONCE; 2].map(Semaphore::new);
    let tender = Arc::new(Tender { shared, driver, launches, terminations });
    let watch = async {
        if let Some(driver) = &tender.driver {
            tokio::join!(driver.serve(), tender.watch(driver));
        }
    };
    tokio::join!(tender.dispatch(), watch);
}

impl Tender {
    /// A machine has one call at a time. That ends after its outcome is committed, so none is doubled.
    async fn dispatch(self: &Arc<Self>) {
        let (mut calls, mut tasks) =
            (HashMap::<MachineId, (Phase, AbortHandle)>::new(), JoinSet::new());
        loop {
            calls.retain(|_, (_, call)| !call.is_finished());
            for Machine { id, phase, .. } in
                self.shared.writer.snapshot().machines_awaiting_driver()
            {
                let (tender, id, phase) = (self.clone(), *id, *phase);
                let call = || (phase, tasks.spawn(async move { tender.call(id, phase).await }));
                // A launch that is no longer wanted may be hanging.
                if let (Phase::Requested, launch) = calls.entry(id).or_insert_with(call)
                    && phase != Phase::Requested
                {
                    launch.abort();
                }
            }
            tokio::select! {
                () = self.shared.wakers.for_driver() => {}
                Some(_) = tasks.join_next() => {}
            }
        }
    }

    async fn call(&self, id: MachineId, phase: Phase) {
        if phase == Phase::Requested {
            let answer = self.launch(id).await.unwrap_or_else(failure);
            return self.commit(move |tx| machines::launched(tx, id, answer.clone())).await;
        }
        for failures in 1.. {
            let answer = self.terminate(id).await;

            self.commit(move |tx| machines::terminated(tx, id, answer.clone())).await;
            if !self.shared.writer.snapshot().machine(id).is_some_and(Machine::awaits_driver) {
                break;
            }
            sleep(model::backoff(failures, FIRST_RETRY, LONGEST_RETRY)).await;
        }
    }

    async fn launch(&self, id: MachineId) -> Result<Answer, String> {
        let _turn = self.launches.acquire().await;
        let driver = self.driver.as_ref().ok_or(NO_DRIVER)?;
        let (secret, sealer) =
            (crate::secret().map_err(|error| error.message)?, self.shared.sealer.clone());
        let issued = self.shared.writer.queue_for_agent(move |tx| {
            Ok((hosts::token_for_machine(tx, &*sealer, id, secret)?, control::State::clone(tx)))
        });
        let ((key_id, secret), state) =
            issued.await.await.map_err(|refused| refused.to_string())?;
        let token = Token {
            key: AccessKey::new(&*key_id, secret),
            pin: self.shared.reach.pin,
            cluster: None,
        };
        let machine = state.existing_machine(id).map_err(|error| error.to_string())?;
        let order = Order::of(&self.shared, driver, &state, machine, &token)?;
        drop(state);
        Ok(driver.launch(&order, self.shared.policy.launch_timeout).await)
    }

    async fn terminate(&self, id: MachineId) -> Answer {
        let _turn = self.terminations.acquire().await;
        match &self.driver {
            Some(driver) => driver.terminate(id, self.shared.policy.launch_timeout).await,
            None => failure(NO_DRIVER.to_owned()),
        }
    }

    async fn commit(&self, report: impl Fn(&mut Tx<'_>) + Clone + Send + 'static) {
        loop {
            let report = report.clone();
            let command = move |tx: &mut Tx<'_>| {
                report(tx);
                Ok(())
            };
            if self.shared.writer.queue_for_agent(command).await.await.is_ok() {
                return;
            }
            sleep(FIRST_RETRY).await;
        }
    }

    async fn watch(&self, driver: &Driver) {
        let (mut strangers, mut last_complaint) = (BTreeSet::new(), None);
        // Once at the start, for machines that the store does not know.
        let mut is_needed = true;
        loop {
            if is_needed {
                let complaint = self.compare(driver, &mut strangers).await.err();
                if let Some(cause) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                    tracing::warn!(cause, "cannot list the instance driver's machines");
                }
                last_complaint = complaint;
            }
            sleep(LIST_EVERY).await;
            is_needed = self.shared.writer.snapshot().machines().any(|each| !each.is_operators());
        }
    }

    async fn compare(
        &self,
        driver: &Driver,
        strangers: &mut BTreeSet<MachineId>,
    ) -> Result<(), String> {
        let before = self.shared.writer.snapshot();
        let serving = before.machines().filter(|each| !each.is_operators());
        let serving: Vec<_> =
            serving.filter(|m| matches!(m.phase, Phase::InService | Phase::Draining)).collect();
        for machine in &serving {
            let notice =
                machine.departure.as_ref().filter(|d| d.stop_code == StopCode::SpotInterruption);
            notice
                .and_then(|notice| notice.gone_at)
                .into_iter()
                .for_each(|at| driver.warn(machine.id, at));
        }
        let listing = Arc::new(driver.list(self.shared.policy.launch_timeout).await?);

        let (expected, present) =
            (serving.iter().map(|each| each.id).collect::<Arc<_>>(), listing.clone());
        self.commit(move |tx| machines::listed(tx, &expected, &present)).await;
        let after = self.shared.writer.snapshot();
        for &instance in listing.keys() {
            match before.machine(instance).map(|machine| machine.phase) {
                // A launch that was cut short may have taken effect after its termination.
                Some(Phase::Terminated) => {
                    tracing::warn!(%instance, "a terminated machine is still there; terminating it again");
                    self.terminate(instance).await;
                }
                None if after.machine(instance).is_none() && strangers.insert(instance) => {
                    tracing::warn!(%instance, "the driver has a machine that no group has; it is left alone");
                }
                _ => {}
            }
        }
        strangers.retain(|id| listing.contains_key(id));
        Ok(())
    }
}

fn failure(cause: String) -> Answer {
    Answer { failure: Some(cause), ..Answer::default() }
}
