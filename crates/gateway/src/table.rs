//! A plan, made ready to serve. Targets carry over from one table to the next.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use model::Name;
use model::network::balancing::{
    ALGORITHM, Action, IDLE_TIMEOUT, Listener, Protocol, STICKINESS, STICKINESS_SECONDS,
};
use model::network::plan::{BalancerPlan, GroupPlan, Plan, Tally, TargetState};
use overlay::Namespace;
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use crate::routing::Test;
use crate::shares::{Shares, Weights};
use crate::tally::Counter;
use crate::target::{Lease, Target, Way};
use crate::{health, tls};

#[derive(Default)]
pub struct Table {
    pub balancers: Vec<Balancer>,
    pub groups: BTreeMap<Name, Group>,
    /// Of each action that forwards.
    pub shares: BTreeMap<Weights, Arc<Shares>>,
    /// By group, the targets of those that are out of use, while they have requests in flight.
    leaving: Vec<(Name, Arc<Target>)>,
    pub certificates: BTreeMap<Name, tls::Served>,
    pub namespaces: BTreeMap<u32, Namespace>,
    /// By VPC and address, their security groups.
    pub members: BTreeMap<(u32, std::net::Ipv4Addr), Vec<Name>>,
}

pub struct Balancer {
    pub plan: BalancerPlan,
    pub idle: Duration,
    pub routes: Vec<Route>,
    pub counter: Counter,
}

pub struct Route {
    pub listener: Listener,
    pub rules: Vec<(Vec<Test>, Action)>,
}

pub struct Group {
    plan: GroupPlan,
    pub targets: Vec<Arc<Target>>,
    /// In the same order. Each ends a target's checks once no table has it.
    checks: Vec<Arc<DropGuard>>,
    pub stickiness: Option<Duration>,
    pub counter: Counter,
    prefers_idle: bool,
    turn: Arc<AtomicUsize>,
}

impl Table {
    pub fn new(
        plan: &Plan,
        earlier: &Self,
        namespaces: BTreeMap<u32, Namespace>,
        news: &Arc<Notify>,
    ) -> Self {
        let group = |(id, own): (&Name, &GroupPlan)| {
            let inside =
                plan.balancers.iter().find(|it| it.id == own.balancer).and_then(|it| it.inside);
            let inside =
                inside.and_then(|(vpc, address)| Some((namespaces.get(&vpc)?.clone(), address)));
            (id.clone(), Group::new(own, earlier.groups.get(id), inside, news))
        };
        let members = plan.vpcs.iter().flat_map(|vpc| {
            vpc.members.iter().map(|(address, it)| ((vpc.number, *address), it.groups.clone()))
        });
        let certificates = plan.certificates.iter().filter_map(|(id, it)| {
            let same = earlier.certificates.get(id).filter(|known| known.plan == *it).cloned();
            Some((id.clone(), same.or_else(|| tls::Served::new(it))?))
        });
        let known = earlier.groups.iter().flat_map(|(id, group)| {
            group.targets.iter().map(|target| (id.clone(), target.clone()))
        });
        let leaving = known.chain(earlier.leaving.iter().cloned()).filter(|(id, target)| {
            !plan.groups.contains_key(id)
                && (target.outstanding() > 0 || earlier.groups.contains_key(id))
        });
        let balancers = Vec::from_iter(plan.balancers.iter().map(|it| Balancer::new(it, earlier)));
        let routes = balancers.iter().flat_map(|it| &it.routes);
        let actions =
            routes.flat_map(|it| it.rules.iter().map(|rule| &rule.1).chain([&it.listener.action]));
        let shares = actions.filter_map(|action| {
            let Action::Forward(all) = action else { return None };
            Some((
                all.clone(),
                earlier.shares.get(all).cloned().unwrap_or_else(|| Shares::new(all).into()),
            ))
        });
        Self {
            leaving: leaving.collect(),
            shares: shares.collect(),
            balancers,
            groups: plan.groups.iter().map(group).collect(),
            certificates: certificates.collect(),
            members: members.collect(),
            namespaces,
        }
    }

    /// Call it once it is the one in use, since the last one's weights may still lead to them.
    pub fn drain_leavers(&self) {
        self.leaving.iter().for_each(|(_, target)| target.drain());
        for group in self.groups.values() {
            let all = group.plan.targets.values().zip(&group.targets);
            all.filter(|(own, _)| own.is_draining).for_each(|(_, target)| target.drain());
        }
    }

    pub fn take_tallies(&self) -> BTreeMap<Name, Tally> {
        let balancers = self.balancers.iter().map(|it| (&it.plan.id, &it.counter));
        let groups = self.groups.iter().map(|(id, it)| (id, &it.counter));
        balancers.chain(groups).map(|(id, counter)| (id.clone(), counter.take())).collect()
    }

    pub async fn first_checks(&self, earlier: &Self) {
        let new = self.groups.iter().filter(|(id, _)| !earlier.groups.contains_key(*id));
        for target in new.flat_map(|(_, group)| &group.targets) {
            target.checked.cancelled().await;
        }
    }

    pub fn states(&self) -> BTreeMap<Name, BTreeMap<String, (TargetState, Option<String>)>> {
        let used =
            self.groups.iter().flat_map(|(id, it)| it.targets.iter().map(move |it| (id, it)));
        let mut states = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (group, target) in used.chain(self.leaving.iter().map(|(id, it)| (id, it))) {
            states.entry(group.clone()).or_default().insert(target.key.clone(), target.state());
        }
        states
    }
}

impl Balancer {
    fn new(plan: &BalancerPlan, earlier: &Table) -> Self {
        let same = earlier.balancers.iter().find(|it| it.plan.id == plan.id);
        let routes = plan.listeners.iter().map(|(listener, rules)| Route {
            listener: listener.clone(),
            rules: rules
                .iter()
                .map(|it| (it.conditions.iter().map(Test::new).collect(), it.action.clone()))
                .collect(),
        });
        let is_tcp = plan.listeners.iter().any(|(it, _)| it.protocol == Protocol::Tcp);
        Self {
            idle: plan.attributes.seconds(IDLE_TIMEOUT, if is_tcp { 350 } else { 60 }),
            routes: routes.collect(),
            counter: same.map(|it| it.counter.clone()).unwrap_or_default(),
            plan: plan.clone(),
        }
    }

    /// By its security groups. `groups` are the client's.
    pub fn admits(&self, port: u16, client: IpAddr, groups: &[Name]) -> bool {
        self.plan
            .permissions
            .as_ref()
            .is_none_or(|all| all.iter().any(|it| it.allows_tcp(false, port, client, groups)))
    }
}

impl Group {
    fn new(
        plan: &GroupPlan,
        earlier: Option<&Self>,
        inside: Option<(Namespace, std::net::Ipv4Addr)>,
        news: &Arc<Notify>,
    ) -> Self {
        let (settings, mut all) = (&plan.settings, (Vec::new(), Vec::new()));
        let known = earlier.into_iter().flat_map(|group| group.targets.iter().zip(&group.checks));
        let known: BTreeMap<_, _> = known.map(|pair| (&pair.0.key, pair)).collect();
        for (key, own) in &plan.targets {
            let lack = (own.is_in_vpc && inside.is_none())
                .then(|| "the gateway could not enter the VPC".to_owned());
            let way = Way {
                address: own.address,
                inside: inside.clone().filter(|_| own.is_in_vpc),
                obstacle: own.obstacle.clone().or(lack),
                is_tls: settings.protocol == Protocol::Https,
                version: settings.version,
            };
            let same = known.get(key).filter(|(target, _)| target.way.is_like(&way));
            let target = same.map_or_else(
                || Arc::new(Target::new(key, way, news.clone())),
                |(target, _)| Arc::clone(target),
            );
            let check =
                same.filter(|_| earlier.is_some_and(|it| it.plan.settings.check == settings.check));
            let check = check.map_or_else(
                || Arc::new(health::watch(target.clone(), settings.check.clone())),
                |(_, check)| Arc::clone(check),
            );
            all.0.push(target);
            all.1.push(check);
        }
        let attributes = &settings.attributes;
        Self {
            targets: all.0,
            checks: all.1,
            stickiness: attributes
                .is(STICKINESS, "true")
                .then(|| attributes.seconds(STICKINESS_SECONDS, 86_400)),
            prefers_idle: attributes.is(ALGORITHM, "least_outstanding_requests"),
            counter: earlier.map(|it| it.counter.clone()).unwrap_or_default(),
            turn: earlier.map(|it| it.turn.clone()).unwrap_or_default(),
            plan: plan.clone(),
        }
    }

    /// A healthy target that has not been `tried`. If `affinity` ranks them, it is the highest.
    pub fn pick(&self, tried: &[u64], affinity: impl Fn(&Target) -> u64) -> Option<Lease> {
        loop {
            let open =
                self.targets.iter().filter(|it| it.is_serving() && !tried.contains(&it.mark));
            let first =
                self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(open.clone().count())?;
            let in_turn = open.clone().skip(first).chain(open.take(first));
            let load = |target: &Target| if self.prefers_idle { target.outstanding() } else { 0 };
            let chosen = in_turn.min_by_key(|it| (std::cmp::Reverse(affinity(it)), load(it)))?;
            // It may have begun to drain this instant.
            if let Some(lease) = Lease::of(chosen) {
                return Some(lease);
            }
        }
    }
}
