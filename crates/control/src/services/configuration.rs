//! A service's settings, and which of them go together.

use model::attributes::ZONE;
use model::capacity::ProviderStrategy;
use model::placement::{Constraint, Criterion, Strategy};
use model::release::{self, Release};
use model::{LaunchType, named_enum};
use serde_json::{Map, Value};

use super::{Kind, Service};
use crate::definitions::Selector;
use crate::network::NetworkingUpdate;
use crate::tasks::PropagateTags;
use crate::{Error, Result, State};

/// ECS's `deploymentConfiguration`.
#[derive(Clone, Debug, PartialEq)]
pub struct Configuration {
    pub minimum_healthy_percent: u32,
    pub maximum_percent: u32,
    pub breaker: Breaker,
    /// The other parts, as they were asked for.
    pub document: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Breaker {
    pub enable: bool,
    pub rollback: bool,
    pub reset_on_healthy_task: Option<bool>,
    pub threshold: Option<Threshold>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub kind: ThresholdType,
    pub value: u32,
}

named_enum! {
    ThresholdType {
        BoundedPercent = "BOUNDED_PERCENT",
        UnboundedPercent = "UNBOUNDED_PERCENT",
        Count = "COUNT",
    }
}

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default)]
pub struct ServiceUpdate {
    pub desired_count: Option<u32>,
    pub definition: Option<Selector>,
    pub force_new_deployment: bool,
    /// Whether the request names the EXTERNAL controller, if it names one.
    pub is_external: Option<bool>,
    pub minimum_healthy_percent: Option<u32>,
    pub maximum_percent: Option<u32>,
    pub breaker: Option<Breaker>,
    pub other_configuration: Map<String, Value>,
    pub health_check_grace_seconds: Option<u32>,
    pub constraints: Option<Vec<Constraint>>,
    pub strategies: Option<Vec<Strategy>>,
    pub providers: Option<ProviderStrategy>,
    pub rebalancing: Option<bool>,
    pub propagate_tags: Option<PropagateTags>,
    pub managed_tags: Option<bool>,
    pub allows_exec: Option<bool>,
    pub networking: NetworkingUpdate,
}

impl Configuration {
    pub(super) fn usual(kind: Kind) -> Self {
        let (minimum_healthy_percent, maximum_percent) =
            if kind == Kind::Daemon { (0, 100) } else { (100, 200) };
        let (breaker, document) = Default::default();
        Self { minimum_healthy_percent, maximum_percent, breaker, document }
    }

    pub fn release(&self) -> Result<Release> {
        let read = serde_json::from_value(self.document.clone().into());
        read.map_err(|why| Error::invalid(format!("deploymentConfiguration is invalid: {why}.")))
    }

    pub(super) fn ceiling(&self, desired: usize) -> usize {
        desired * self.maximum_percent as usize / 100
    }
}

impl Breaker {
    /// How many failed tasks trip it.
    pub fn threshold(&self, desired: u32) -> u32 {
        let usual = Threshold { kind: ThresholdType::BoundedPercent, value: 50 };
        let Threshold { kind, value } = self.threshold.unwrap_or(usual);
        let share = desired.saturating_mul(value).div_ceil(100);
        match kind {
            ThresholdType::BoundedPercent => share.clamp(3, 200),
            ThresholdType::UnboundedPercent => share.max(1),
            ThresholdType::Count => value,
        }
    }
}

impl Service {
    pub(super) fn configure(&mut self, state: &State, update: ServiceUpdate) -> Result<()> {
        fn set<T>(setting: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *setting = value;
            }
        }
        if self.kind == Kind::Daemon && update.desired_count.is_some() {
            return Err(Error::invalid(
                "The daemon scheduling strategy does not support a desired count for services. \
                 Remove the desired count value and try again.",
            ));
        }
        if update.is_external.is_some_and(|asked| asked != (self.kind == Kind::External)) {
            return Err(Error::invalid("A service's deploymentController cannot be changed."));
        }
        set(&mut self.desired_count, update.desired_count);
        set(&mut self.configuration.minimum_healthy_percent, update.minimum_healthy_percent);
        set(&mut self.configuration.maximum_percent, update.maximum_percent);
        set(&mut self.configuration.breaker, update.breaker);
        if !update.other_configuration.is_empty() {
            self.configuration.document.extend(update.other_configuration);
            self.check_balancers()?;
        }
        set(&mut self.health_check_grace_seconds, update.health_check_grace_seconds);
        set(&mut self.tagging.propagate, update.propagate_tags);
        set(&mut self.tagging.managed, update.managed_tags);
        set(&mut self.allows_exec, update.allows_exec);
        set(&mut self.placement.constraints, update.constraints);
        set(&mut self.placement.strategies, update.strategies);
        self.rebalancing = update.rebalancing.or(self.rebalancing);
        self.check(state)
    }

    /// Not of every update, since a rollback may have brought back balancers that do not fit.
    pub(super) fn check_balancers(&self) -> Result<()> {
        let (release, ports) = (self.configuration.release()?, &self.networking.load_balancers);
        if release.is_staged() && ports.iter().any(|it| it.shifting.is_none()) {
            Err(Error::invalid(
                "With a strategy other than ROLLING, each of loadBalancers needs an advancedConfiguration.",
            ))
        } else if release.strategy > release::Strategy::BlueGreen && ports.is_empty() {
            Err(Error::invalid("The LINEAR and CANARY strategies need a load balancer."))
        } else {
            Ok(())
        }
    }

    pub(super) fn check(&self, state: &State) -> Result<()> {
        let definitions = self.deployments.iter().map(|each| &each.definition);
        for definition in definitions.filter_map(|id| state.definition(id)) {
            self.placement.constraints_with(&definition.document)?;
        }
        let Configuration { minimum_healthy_percent, maximum_percent, breaker, .. } =
            self.configuration;
        let is_daemon = self.kind == Kind::Daemon;
        let is_out_of_range =
            |Threshold { kind, value }| value == 0 || (kind != ThresholdType::Count && value > 100);
        let release = self.configuration.release()?;
        release.check()?;
        let faults = [
            (
                release.is_staged() && self.kind != Kind::Replica,
                "Only a REPLICA service with the ECS controller can have a strategy other than ROLLING.",
            ),
            (
                !release.watched_alarms().is_empty() && self.kind == Kind::External,
                "Deployment alarms need the ECS deployment controller.",
            ),
            (minimum_healthy_percent > 100, "minimumHealthyPercent must be at most 100."),
            (maximum_percent < 100, "maximumPercent must be at least 100."),
            (
                is_daemon && maximum_percent != 100,
                "maximumPercent must be 100 for a DAEMON service.",
            ),
            (
                is_daemon && !self.placement.strategies.is_empty(),
                "A DAEMON service cannot have a placementStrategy.",
            ),
            (
                is_daemon && !self.strategy.is_empty(),
                "A DAEMON service cannot have a capacityProviderStrategy.",
            ),
            (
                breaker.threshold.is_some_and(is_out_of_range),
                "thresholdConfiguration.value must be at least 1, and a percentage at most 100.",
            ),
            (
                breaker.enable && self.kind == Kind::External,
                "The deploymentCircuitBreaker needs the ECS deployment controller.",
            ),
        ];
        if let Some((_, message)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(Error::invalid(message));
        }
        match self.bar_to_rebalancing().filter(|_| self.rebalancing == Some(true)) {
            Some(bar) => Err(Error::invalid(format!(
                "Availability Zone Rebalancing does not support {bar}."
            ))),
            None => Ok(()),
        }
    }

    /// The fewest healthy tasks that the scheduler leaves.
    pub(super) fn floor(&self, desired: usize) -> usize {
        let floor = (desired * self.configuration.minimum_healthy_percent as usize).div_ceil(100);
        let may_be_short = self.tags.stops_first() && self.deployments.len() > 1;
        floor.min(desired.saturating_sub(may_be_short.into()))
    }

    pub fn rebalances(&self) -> bool {
        self.rebalancing != Some(false) && self.bar_to_rebalancing().is_none()
    }

    fn bar_to_rebalancing(&self) -> Option<&'static str> {
        let spreads_first = self.placement.strategies.first().is_none_or(|strategy| {
            matches!(strategy.criterion(), Ok(Criterion::PeersByAttribute(ZONE)))
        });
        let names_zone = self.placement.constraints.iter().any(|constraint| match constraint {
            Constraint::MemberOf(test) => test.attributes().any(|name| name == ZONE),
            Constraint::DistinctInstance => false,
        });
        let bars = [
            (self.kind == Kind::Daemon, "the DAEMON scheduling strategy"),
            (self.kind == Kind::External, "the EXTERNAL deployment controller"),
            (self.launch_type == LaunchType::External, "the EXTERNAL launch type"),
            (
                self.configuration.maximum_percent <= 100,
                "maximumPercent <= 100 % as deployment configuration",
            ),
            (!spreads_first, "a first placement strategy other than a spread over zones"),
            (names_zone, "a placement constraint on the zone"),
        ];
        bars.into_iter().find_map(|(is_so, bar)| is_so.then_some(bar))
    }
}

#[test]
fn the_thresholds_are_those_of_ecs() {
    let of = |threshold: Option<(ThresholdType, u32)>| {
        let threshold = threshold.map(|(kind, value)| Threshold { kind, value });
        [1, 7, 25, 800].map(|n| Breaker { threshold, ..Breaker::default() }.threshold(n))
    };
    assert_eq!(of(None), [3, 4, 13, 200]);
    assert_eq!(of(Some((ThresholdType::UnboundedPercent, 50))), [1, 4, 13, 400]);
    assert_eq!(of(Some((ThresholdType::Count, 2))), [2; 4]);
}
