//! How far a deployment has got through its stages, and the traffic that it has.

use std::sync::Arc;

use model::automation::AlarmState;
use model::network::balancing::{Action, Listener, Rule, TargetGroup};
use model::network::{Shifting, TargetPort};
use model::release::{Release, Stage, WHOLE};
use model::{Name, Timestamp};

use super::hooks::HookRun;
use super::{Deployment, Service};
use crate::tasks::Task;
use crate::{Error, Result, State, Tx, network};

/// Of a deployment that has stages or alarms.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    /// As it was when the deployment began.
    pub release: Release,
    pub stage: Stage,
    pub since: Timestamp,
    /// Of production traffic, in thousandths.
    pub share: u32,
    pub hooks: Vec<HookRun>,
    /// Those that were in alarm already, and still are. The deployment may be their cure.
    pub ignored_alarms: Vec<String>,
    pub triggered_alarms: Vec<String>,
}

impl Progress {
    pub fn has_test_traffic(&self) -> bool {
        self.stage >= Stage::TestTrafficShift
    }

    /// Whether the old version is still kept whole.
    pub(super) fn is_side_by_side(&self) -> bool {
        self.release.is_staged() && self.stage < Stage::CleanUp
    }

    pub(super) fn firing_alarms(&self, state: &State) -> Vec<String> {
        let watched = self.release.watched_alarms().iter();
        let firing =
            watched.filter(|it| state.alarm(it).is_some_and(|it| it.state == AlarmState::Alarm));
        firing.filter(|name| !self.ignored_alarms.contains(name)).cloned().collect()
    }
}

impl Service {
    /// The deployment that the PRIMARY one takes over from, whatever the strategy.
    pub fn blue(&self) -> Option<&Deployment> {
        self.deployments.get(self.rollback_target()?)
    }

    pub fn progress(&self) -> Option<&Progress> {
        self.deployments.first()?.progress.as_deref()
    }

    pub(super) fn progress_mut(&mut self) -> Option<&mut Progress> {
        self.deployments.first_mut()?.progress.as_deref_mut()
    }

    /// The PRIMARY deployment's shares of production and of test traffic.
    pub fn shares(&self) -> (u32, u32) {
        match self.progress().filter(|it| it.is_side_by_side() && self.blue().is_some()) {
            Some(own) => (own.share, if own.has_test_traffic() { WHOLE } else { 0 }),
            None => (WHOLE, WHOLE),
        }
    }

    /// A deployment from before its service had two target groups learns of the second.
    pub(super) fn inherit_shifting(earlier: &mut Deployment, failed: &[TargetPort]) {
        let ports = &mut Arc::make_mut(&mut earlier.networking).load_balancers;
        for port in ports.iter_mut().filter(|it| it.shifting.is_none()) {
            let both_ways = failed.iter().flat_map(|it| {
                let mut swapped = it.clone();
                swapped.swap();
                [it.clone(), swapped]
            });
            port.shifting =
                { both_ways }.find(|it| it.group == port.group).and_then(|it| it.shifting);
        }
    }

    /// For a PRIMARY deployment that has just been made: chooses its target groups.
    pub(super) fn begin_progress(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        self.check_balancers()?;
        let release = self.configuration.release()?;
        let (blue, others) = (self.blue().cloned(), self.deployments.len() - 1);
        let blues = blue.as_ref().map_or(&[][..], |it| &it.networking.load_balancers);
        let mut networking = (*self.networking).clone();
        for port in &mut networking.load_balancers {
            let Some(Shifting { alternate, production, .. }) = &port.shifting else {
                let is_idle = |old: &&TargetPort| {
                    old.shifting.as_ref().is_some_and(|it| it.alternate == port.group)
                };
                if let Some(TargetPort { group, .. }) = blues.iter().find(is_idle) {
                    return Err(Error::invalid(format!(
                        "The traffic now goes to {group}. Keep the advancedConfiguration, or give that as the targetGroupArn."
                    )));
                }
                continue;
            };
            let weight = |group| weights(tx, production).ok()?.into_iter().find(|it| it.0 == group);
            let weight = |group: &Name| weight(group.clone()).map(|it| it.1);
            let is_alternate_live =
                match blues.iter().find(|it| [&port.group, alternate].contains(&&it.group)) {
                    Some(old) => old.group == *alternate,
                    None => weight(alternate) > weight(&port.group),
                };
            if is_alternate_live != (release.is_staged() && blue.is_some()) {
                port.swap();
            }
        }
        let stage = match others > usize::from(blue.is_some()) {
            _ if !release.is_staged() => Stage::ScaleUp,
            true => Stage::ReconcileService,
            false => Stage::PreScaleUp,
        };
        let (hooks, ignored_alarms, triggered_alarms) = Default::default();
        let mut progress = Progress {
            release,
            stage,
            since: tx.now,
            share: 0,
            hooks,
            ignored_alarms,
            triggered_alarms,
        };
        progress.ignored_alarms = progress.firing_alarms(tx);
        for name in &progress.ignored_alarms {
            self.announce(
                tx,
                &format!(
                    "ignores the alarm {name} until it has left ALARM, where it was at the start."
                ),
            );
        }
        let is_needed =
            progress.release.is_staged() || !progress.release.watched_alarms().is_empty();
        if let Some(primary) = self.deployments.first_mut() {
            (primary.networking, primary.progress) =
                (networking.into(), is_needed.then(|| progress.into()));
        }
        self.direct_traffic(tx).map_err(|error| Error::invalid(error.to_string()))
    }

    /// From the ports of a deployment that has failed, to the one that is PRIMARY again.
    pub(super) fn take_traffic_back(&self, tx: &mut Tx<'_>, failed: Vec<TargetPort>) {
        let own = self.deployments.iter().take(1).flat_map(|it| &it.networking.load_balancers);
        for mut port in failed {
            if own.clone().all(|it| it.group != port.group) {
                port.swap();
            }
            // A rule that somebody has changed or deleted must not hold up a rollback.
            drop(share_out(tx, &port, (WHOLE, WHOLE)));
        }
    }

    /// Gives the balancer's rules the weights that the PRIMARY deployment calls for.
    pub(super) fn direct_traffic(&self, tx: &mut Tx<'_>) -> Result<()> {
        let mut ports =
            self.deployments.iter().take(1).flat_map(|it| &it.networking.load_balancers);
        ports.try_for_each(|port| share_out(tx, port, self.shares()))
    }
}

fn share_out(tx: &mut Tx<'_>, port: &TargetPort, (production, test): (u32, u32)) -> Result<()> {
    let Some(own) = &port.shifting else { return Ok(()) };
    weigh(tx, &own.production, port, &own.alternate, production)?;
    own.test.iter().try_for_each(|rule| weigh(tx, rule, port, &own.alternate, test))
}

/// Of a rule, or of a listener's default one.
fn weights(state: &State, rule: &str) -> Result<Vec<(Name, u32)>> {
    let action =
        match state.find::<Listener>(Rule::listener_of_default(rule).as_deref().unwrap_or(rule)) {
            Ok(listener) => &listener.body.action,
            Err(_) => &state.find::<Rule>(rule)?.body.action,
        };
    let Action::Forward(all) = action else {
        return Err(Error::invalid(format!("{rule} does not forward to target groups.")));
    };
    Ok(all.clone())
}

fn weigh(tx: &mut Tx<'_>, rule: &str, port: &TargetPort, other: &Name, share: u32) -> Result<()> {
    let rule = &Rule::listener_of_default(rule).unwrap_or_else(|| rule.to_owned());
    let (earlier, pair) = (weights(tx, rule)?, [&port.group, other]);
    pair.iter().try_for_each(|group| tx.find::<TargetGroup>(group).map(drop))?;
    if port.group == *other || earlier.iter().any(|(group, _)| !pair.contains(&group)) {
        return Err(Error::invalid(format!(
            "{rule} must forward only to the targetGroupArn and the alternateTargetGroupArn, which must differ."
        )));
    }
    // A weight is at most 999.
    let unit = if share.is_multiple_of(10) { 10 } else { 1 };
    let mut all = vec![(port.group.clone(), share / unit), (other.clone(), (WHOLE - share) / unit)];
    all.sort_by_key(|(group, _)| {
        earlier.iter().position(|it| it.0 == *group).unwrap_or(usize::MAX)
    });
    if all == earlier {
        Ok(())
    } else {
        network::balancing::set_action(tx, rule, Action::Forward(all))
    }
}

impl State {
    /// The running tasks that its desired count is about. Each of two versions side by side has that many.
    pub fn serving_count(&self, service: &Service) -> u32 {
        let running = |of| self.service_counts(service.id, of).running;
        match service.blue().filter(|_| service.progress().is_some_and(Progress::is_side_by_side)) {
            Some(blue) => {
                running(Some(blue.id)).max(running(service.deployments.first().map(|it| it.id)))
            }
            None => running(None),
        }
    }

    /// Names have no weights, so they lead to the old version until the new has all the traffic.
    pub(crate) fn is_standing_by(&self, task: &Task) -> bool {
        let service = task.owner.and_then(|owner| self.services.get(&owner.service));
        let staged = service.filter(|it| it.progress().is_some_and(Progress::is_side_by_side));
        staged
            .and_then(|it| Some((it.blue()?.id, it.shares().0)))
            .is_some_and(|(blue, share)| task.is_of(blue) == (share == WHOLE))
    }
}
