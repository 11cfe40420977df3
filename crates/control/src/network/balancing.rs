//! Load balancers, with their listeners, rules and target groups.

use std::net::IpAddr;

use model::Name;
use model::capacity::Ec2Tags;
use model::network::balancing::*;
use model::network::vpc::Vpc;
use model::network::{Kind, is_dns_name};

use super::security_groups::DEFAULT_GROUP;
use super::vpcs;
use super::{Found, add_as, check_unused, edit, remove, remove_all};
use crate::{Error, Result, State, Tx};

const WRONG: &str = "InvalidConfigurationRequest";

#[derive(Clone, Debug, Default)]
pub struct NewBalancer {
    pub name: String,
    pub is_network: bool,
    pub is_internal: bool,
    pub subnets: Vec<Name>,
    pub security_groups: Vec<Name>,
    pub tags: Ec2Tags,
}

/// Asking again for what exists is no error.
pub fn create_balancer(tx: &mut Tx<'_>, new: NewBalancer) -> Result<Name> {
    let NewBalancer { name, is_network, is_internal, subnets, mut security_groups, tags } = new;
    check_name(&name)?;
    let vpc = vpcs::vpc_of(tx, &subnets, &security_groups).map_err(in_elb_words)?;
    if security_groups.is_empty() && !is_network {
        security_groups.extend(tx.group_named(&vpc, DEFAULT_GROUP));
    }
    let dns_name = match is_internal {
        true => format!("internal-{name}.elb.internal"),
        false => format!("{name}.{}", tx.policy.balancer_domain),
    };
    let (dns_name, (attributes, addresses)) = (dns_name.to_lowercase(), Default::default());
    let own = LoadBalancer {
        name,
        dns_name,
        is_network,
        is_internal,
        vpc,
        subnets,
        security_groups,
        attributes,
        addresses,
    };
    if let Some(earlier) =
        tx.all::<LoadBalancer>().find(|it| it.name.eq_ignore_ascii_case(&own.name))
    {
        let (attributes, addresses) = Default::default();
        return match (LoadBalancer { attributes, addresses, ..earlier.body.clone() }) == own {
            true => Ok(earlier.id.clone()),
            false => Err(Error::Coded(
                "DuplicateLoadBalancerName",
                format!("{} exists, with other settings.", own.name),
            )),
        };
    }
    let kind = if is_network { "net" } else { "app" };
    let id = child_id(tx, LoadBalancer::PREFIX, &format!("/{kind}/{}", own.name));
    add_as(tx, id, tags, own)
}

pub fn set_subnets(tx: &mut Tx<'_>, id: &str, subnets: Vec<Name>) -> Result<()> {
    if vpcs::vpc_of(tx, &subnets, &[]).map_err(in_elb_words)? != tx.find::<LoadBalancer>(id)?.vpc {
        return Err(Error::Coded(
            "InvalidSubnet",
            "The subnets are not in the balancer's VPC.".into(),
        ));
    }
    edit(tx, id, |own: &mut LoadBalancer| {
        own.subnets = subnets;
        Ok(())
    })
}

pub fn set_security_groups(tx: &mut Tx<'_>, id: &str, groups: Vec<Name>) -> Result<()> {
    vpcs::vpc_of(tx, &tx.find::<LoadBalancer>(id)?.subnets, &groups).map_err(in_elb_words)?;
    if groups.is_empty() {
        return Err(Error::invalid("SecurityGroups cannot be empty."));
    }
    edit(tx, id, |own: &mut LoadBalancer| {
        own.security_groups = groups;
        Ok(())
    })
}

/// With its listeners. Deleting what is gone is no error.
pub fn delete_balancer(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let Ok(found) = tx.find::<LoadBalancer>(id) else { return Ok(()) };
    if found.attributes.is(DELETION_PROTECTION, "true") {
        let message =
            format!("{} cannot be deleted, because deletion protection is enabled.", found.name);
        return Err(Error::Coded("OperationNotPermitted", message));
    }
    for listener in tx.listeners_of(id).map(|it| it.id.clone()).collect::<Vec<_>>() {
        delete_listener(tx, &listener)?;
    }
    remove::<LoadBalancer>(tx, id)
}

pub(super) fn check_tags(tags: &Ec2Tags) -> Result<()> {
    if tags.get(ADDRESS_TAG).is_some_and(|text| text.parse::<IpAddr>().is_err()) {
        return Err(Error::invalid(format!("The tag {ADDRESS_TAG} must be an IP address.")));
    }
    let mut hosts = tags.get(HOSTS_TAG).into_iter().flat_map(|text| text.split_whitespace());
    match hosts.find(|host| !is_dns_name(host.trim_start_matches("*."))) {
        Some(host) => {
            Err(Error::invalid(format!("The tag {HOSTS_TAG} has '{host}', which is no host name.")))
        }
        None => Ok(()),
    }
}

pub fn create_group(tx: &mut Tx<'_>, own: TargetGroup, tags: Ec2Tags) -> Result<Name> {
    check_name(&own.name)?;
    check_health_check(&own.check)?;
    tx.find::<Vpc>(&own.vpc).map_err(|error| Error::invalid(error.to_string()))?;
    if let Some(earlier) = tx.all::<TargetGroup>().find(|it| it.name == own.name) {
        let (attributes, registered) = Default::default();
        return match (TargetGroup { attributes, registered, ..earlier.body.clone() }) == own {
            true => Ok(earlier.id.clone()),
            false => Err(Error::Coded(
                "DuplicateTargetGroupName",
                format!("{} exists, with other settings.", own.name),
            )),
        };
    }
    let id = child_id(tx, TargetGroup::PREFIX, &format!("/{}", own.name));
    add_as(tx, id, tags, own)
}

pub fn check_health_check(check: &HealthCheck) -> Result<()> {
    let numbers = [
        ("HealthCheckIntervalSeconds", check.interval_seconds, 1..=300),
        ("HealthCheckTimeoutSeconds", check.timeout_seconds, 1..=120),
        ("HealthyThresholdCount", check.healthy_threshold, 1..=10),
        ("UnhealthyThresholdCount", check.unhealthy_threshold, 1..=10),
    ];
    if let Some((name, _, range)) =
        numbers.into_iter().find(|(_, value, range)| !range.contains(value))
    {
        return Err(Error::invalid(format!(
            "{name} must be from {} to {}.",
            range.start(),
            range.end()
        )));
    }
    if !check.path.starts_with('/')
        || check.path.len() > 1024
        || !check.path.bytes().all(|b| b.is_ascii_graphic())
    {
        return Err(Error::invalid(
            "HealthCheckPath begins with /, and has up to 1024 characters and no spaces.",
        ));
    }
    let is_valid = check.matcher.len() <= 200 && check.codes().is_some();
    is_valid
        .then_some(())
        .ok_or_else(|| Error::invalid("Matcher must be codes such as 200,300-399."))
}

pub fn delete_group(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    check_unused("ResourceInUse", id, tx.balancer_of(id).iter())?;
    remove_all::<TargetGroup>(tx, |it| **it.id == *id);
    Ok(())
}

pub fn create_listener(tx: &mut Tx<'_>, own: Listener, tags: Ec2Tags) -> Result<Name> {
    if let Some(same) = tx.all::<Listener>().find(|it| *it.body == own) {
        return Ok(same.id.clone());
    }
    check_listener(tx, "", &own)?;
    let id = child_id(tx, Listener::PREFIX, &own.balancer);
    add_as(tx, id, tags, own)
}

pub fn edit_listener(tx: &mut Tx<'_>, id: &str, change: impl FnOnce(&mut Listener)) -> Result<()> {
    edit(tx, id, |own: &mut Listener| {
        change(own);
        Ok(())
    })?;
    check_listener(tx, id, tx.find::<Listener>(id)?.body)
}

/// For a change of the tag that tells its ports from those of others.
pub(super) fn check_listeners(state: &State, balancer: &str) -> Result<()> {
    state.listeners_of(balancer).try_for_each(|it| check_listener(state, it.id, it.body))
}

fn check_listener(state: &State, id: &str, own: &Listener) -> Result<()> {
    let (balancer, port) = (state.find::<LoadBalancer>(&own.balancer)?, own.port);
    if balancer.is_network != (own.protocol == Protocol::Tcp) {
        let message = format!("{} cannot have a listener for {}.", balancer.name, own.protocol);
        return Err(Error::Coded("UnsupportedProtocol", message));
    }
    if own.certificates.is_empty() == (own.protocol == Protocol::Https)
        || own.certificates.len() > 100
    {
        return Err(Error::invalid(
            "An HTTPS listener has 1 to 100 certificates, and no other has any.",
        ));
    }
    for each in &own.certificates {
        state
            .find::<Certificate>(each)
            .map_err(|error| Error::Coded("CertificateNotFound", error.to_string()))?;
    }
    for other in state.all::<Listener>().filter(|other| other.port == port && **other.id != *id) {
        let theirs = state.find::<LoadBalancer>(&other.balancer)?;
        // Only a host name tells two apart, and TCP has none.
        let shares_address = !(balancer.is_internal || theirs.is_internal)
            && balancer.tags.get(ADDRESS_TAG) == theirs.tags.get(ADDRESS_TAG);
        if other.balancer == own.balancer {
            return Err(Error::Coded(
                "DuplicateListener",
                format!("{} has a listener on port {port}.", theirs.name),
            ));
        } else if shares_address
            && (other.protocol != own.protocol || own.protocol == Protocol::Tcp)
        {
            return Err(Error::Coded(
                WRONG,
                format!(
                    "Port {port} is in use by {}, for {}. Choose another, or give one of them an address with the tag {ADDRESS_TAG}.",
                    theirs.name, other.protocol
                ),
            ));
        }
    }
    check_action(state, own, &own.action)
}

/// Of a rule, or a listener's default one. If it is refused, nothing is changed.
pub(crate) fn set_action(tx: &mut Tx<'_>, id: &str, action: Action) -> Result<()> {
    let listener = tx.find::<Rule>(id).map_or(id.into(), |rule| rule.listener.clone());
    check_action(tx, tx.find::<Listener>(&listener)?.body, &action)?;
    if *listener == *id {
        return edit_listener(tx, id, |own| own.action = action);
    }
    edit(tx, id, |own: &mut Rule| {
        own.action = action;
        Ok(())
    })
}

pub fn delete_listener(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    remove_all::<Rule>(tx, |it| *it.listener == *id);
    remove::<Listener>(tx, id)
}

pub fn create_rule(tx: &mut Tx<'_>, own: Rule, tags: Ec2Tags) -> Result<Name> {
    let id = child_id(tx, Rule::PREFIX, &own.listener);
    let id = add_as(tx, id, tags, own)?;
    check_rule(tx, &id).and(Ok(id))
}

/// Call it once every edit has been made, since two rules may trade priorities.
pub fn check_rule(state: &State, id: &str) -> Result<()> {
    let own = state.find::<Rule>(id)?;
    let listener = state.find::<Listener>(&own.listener)?;
    if listener.protocol == Protocol::Tcp
        || own.conditions.is_empty()
        || !(1..=50_000).contains(&own.priority)
    {
        return Err(Error::invalid(
            "A rule needs an HTTP or HTTPS listener, a condition, and a priority from 1 to 50000.",
        ));
    }
    if state
        .rules_of(listener.id)
        .iter()
        .any(|other| other.priority == own.priority && other.id != own.id)
    {
        return Err(Error::Coded(
            "PriorityInUse",
            format!("Priority '{}' is currently in use.", own.priority),
        ));
    }
    check_action(state, listener.body, &own.action)
}

fn check_action(state: &State, listener: &Listener, action: &Action) -> Result<()> {
    let (balancer, is_tcp) =
        (state.find::<LoadBalancer>(&listener.balancer)?, listener.protocol == Protocol::Tcp);
    if is_tcp && action.groups().next().is_none() {
        return Err(Error::Coded(
            "InvalidLoadBalancerAction",
            "A TCP listener can only forward.".to_owned(),
        ));
    }
    for id in action.groups() {
        let group = state.find::<TargetGroup>(id)?;
        vpcs::same_vpc(&balancer.vpc, &group.vpc, &group.name)?;
        if is_tcp != (group.protocol == Protocol::Tcp) {
            let message = format!(
                "The listener is for {}, and {} for {}.",
                listener.protocol, group.name, group.protocol
            );
            return Err(Error::Coded("IncompatibleProtocols", message));
        }
        if let Some((other, _)) =
            state.groups_in_use().find(|(of, used)| *used == id && *of != balancer.id)
        {
            return Err(Error::Coded(
                "TargetGroupAssociationLimit",
                format!("{} is in use by {other}.", group.name),
            ));
        }
    }
    Ok(())
}

/// ELB's ids repeat their parent's, less its kind.
fn child_id(tx: &mut Tx<'_>, prefix: &str, parent: &str) -> Name {
    let path = parent.split_once('/').map_or(parent, |(_, path)| path);
    format!("{prefix}{path}/{:016x}", tx.rng.u64(..)).into()
}

fn check_name(name: &str) -> Result<()> {
    let is_valid = (1..=32).contains(&name.len())
        && name.trim_matches('-') == name
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_valid
        .then_some(())
        .ok_or_else(|| Error::invalid("A name has 1 to 32 letters, digits and inner hyphens."))
}

fn in_elb_words(error: Error) -> Error {
    match error {
        Error::Coded("InvalidSubnetID.NotFound", message) => {
            Error::Coded("SubnetNotFound", message)
        }
        Error::Coded(_, message) => Error::Coded("InvalidSecurityGroup", message),
        other => other,
    }
}

impl State {
    pub fn listeners_of<'a>(
        &'a self,
        balancer: &'a str,
    ) -> impl Iterator<Item = Found<'a, Listener>> {
        self.all::<Listener>().filter(move |it| *it.balancer == *balancer)
    }

    /// In the order in which they are tried.
    pub fn rules_of(&self, listener: &str) -> Vec<Found<'_, Rule>> {
        let mut rules: Vec<_> = self.all::<Rule>().filter(|it| *it.listener == *listener).collect();
        rules.sort_by_key(|rule| rule.priority);
        rules
    }

    /// Each load balancer with each target group that it forwards to, perhaps more than once.
    pub fn groups_in_use(&self) -> impl Iterator<Item = (&Name, &Name)> {
        let defaults = self.all::<Listener>().map(|it| (it.body, &it.body.action));
        let rules = self.all::<Rule>().filter_map(|rule| {
            Some((self.find::<Listener>(&rule.listener).ok()?.body, &rule.body.action))
        });
        defaults
            .chain(rules)
            .flat_map(|(listener, action)| action.groups().map(|group| (&listener.balancer, group)))
    }

    pub fn balancer_of(&self, group: &str) -> Option<&Name> {
        self.groups_in_use().find(|(_, used)| ***used == *group).map(|(balancer, _)| balancer)
    }
}
