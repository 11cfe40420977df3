//! The load balancers and the name that `homeport deploy` gives a service. They are ordinary ones,
//! but for a tag by which they go when the service does.

use model::Name;
use model::capacity::Ec2Tags;
use model::network::balancing::*;
use model::network::digest;
use model::network::discovery::{Namespace, RecordType, Registry};
use model::network::vpc::{Ipv4Net, Peer, Permission};

use super::balancing::{self, NewBalancer};
use super::security_groups::{self, DEFAULT_GROUP};
use super::vpcs;
use super::{Found, discovery, edit, edit_tags, remove_all};
use crate::{Error, Result, State, Tx};

/// Its value is `CLUSTER/SERVICE`, or a digest of one that is too long.
const OWNER_TAG: &str = "homeport:service";
/// On a target group, the id of the one that it takes turns with.
const ALTERNATE_TAG: &str = "homeport:alternate-of";
const OPEN_GROUP: &str = "homeport-published";

pub struct Publication {
    pub cluster: String,
    pub service: String,
    pub is_awsvpc: bool,
    /// None means the default VPC's.
    pub subnets: Vec<Name>,
    pub ports: Vec<PublishedPort>,
    /// A namespace, and the service's name in it.
    pub discovery: Option<(String, String)>,
}

pub struct PublishedPort {
    pub port: u16,
    pub container_port: u16,
    pub is_tcp: bool,
    pub host: Option<String>,
}

/// Gives a target group for each port, and the Cloud Map service. Ports that it had before are closed.
pub fn publish(tx: &mut Tx<'_>, asked: &Publication) -> Result<(Vec<Name>, Option<Name>)> {
    let subnets =
        if asked.subnets.is_empty() { tx.default_subnets()? } else { asked.subnets.clone() };
    let (vpc, owner) = (vpcs::vpc_of(tx, &subnets, &[])?, owner(&asked.cluster, &asked.service));
    let tags = Ec2Tags::from([(OWNER_TAG.to_owned(), owner.clone())]);
    let stem: String = asked.service.replace('_', "-").trim_matches('-').chars().take(20).collect();
    let name = |purpose: String| {
        let mark = digest(&format!("{owner} {vpc} {purpose}")) & 0xff_ffff;
        format!("{stem}-{mark:06x}").trim_start_matches('-').to_owned()
    };
    let is_own = |tags: &Ec2Tags| tags.get(OWNER_TAG) == Some(&owner);
    let kept: Vec<_> = asked.ports.iter().map(|it| (it.port, it.is_tcp)).collect();
    let closed = tx
        .all::<Listener>()
        .filter(|it| is_own(it.tags) && !kept.contains(&(it.port, it.protocol == Protocol::Tcp)));
    for id in closed.map(|it| it.id.clone()).collect::<Vec<_>>() {
        balancing::delete_listener(tx, &id)?;
    }
    let mut groups = Vec::<Name>::new();
    for PublishedPort { port, container_port, is_tcp, .. } in &asked.ports {
        let protocol = if *is_tcp { Protocol::Tcp } else { Protocol::Http };
        let new = NewBalancer {
            name: name(protocol.to_string()),
            is_network: *is_tcp,
            subnets: subnets.clone(),
            tags: tags.clone(),
            ..NewBalancer::default()
        };
        let hosts: Vec<_> = asked.ports.iter().filter_map(|it| it.host.as_deref()).collect();
        let balancer = ensure_balancer(tx, new, &vpc, &hosts)?;
        let own = TargetGroup {
            name: name(format!("{protocol} {port} {container_port}")),
            vpc: vpc.clone(),
            protocol,
            version: Version::Http1,
            port: *container_port,
            is_ip: asked.is_awsvpc,
            // Whatever answers and is not failing counts, since we do not know its paths.
            check: HealthCheck {
                matcher: "200-499".to_owned(),
                interval_seconds: 5,
                healthy_threshold: 2,
                unhealthy_threshold: 6,
                ..HealthCheck::usual(protocol, Version::Http1)
            },
            attributes: Attributes([(DEREGISTRATION_DELAY.to_owned(), "30".to_owned())].into()),
            registered: Default::default(),
        };
        // What the port led to is kept, so that its old tasks serve until there are new ones.
        let listener = tx.listeners_of(&balancer).find(|it| it.port == *port);
        let is_first = |id: &&Name| {
            tx.network_resource(id).is_some_and(|it| !it.tags.contains_key(ALTERNATE_TAG))
        };
        let led_to = listener.and_then(|it| it.body.action.groups().find(is_first));
        let is_free = |it: &Found<'_, TargetGroup>| {
            is_own(it.tags)
                && is_first(&it.id)
                && it.protocol == protocol
                && it.vpc == vpc
                && !groups.contains(it.id)
        };
        let twin = asked
            .ports
            .iter()
            .position(|it| (it.container_port, it.is_tcp) == (*container_port, *is_tcp));
        let earlier = twin.and_then(|at| groups.get(at).cloned()).or_else(|| {
            let free = tx.all::<TargetGroup>().filter(is_free);
            let fit = |it: &Found<'_, TargetGroup>| {
                (Some(it.id) == led_to, it.port == own.port, it.name == own.name)
            };
            let best = free.max_by_key(fit).filter(|it| fit(it) != (false, false, false));
            best.map(|it| it.id.clone())
        });
        let group = earlier.map_or_else(|| balancing::create_group(tx, own, tags.clone()), Ok)?;
        edit(tx, &group, |own: &mut TargetGroup| {
            (own.port, own.is_ip) = (*container_port, asked.is_awsvpc);
            Ok(())
        })?;
        let action = Action::Forward(vec![(group.clone(), 1)]);
        let earlier =
            tx.listeners_of(&balancer).find(|it| it.port == *port).map(|it| it.id.clone());
        match earlier {
            // Its weights are a deployment's.
            Some(id) if tx.find::<Listener>(&id)?.action.groups().any(|it| *it == group) => {}
            Some(id) => balancing::edit_listener(tx, &id, |own| own.action = action)?,
            None => {
                let own = Listener {
                    balancer,
                    port: *port,
                    protocol,
                    certificates: Vec::new(),
                    ssl_policy: None,
                    action,
                };
                balancing::create_listener(tx, own, tags.clone())?;
            }
        }
        groups.push(group);
    }
    let registry =
        asked.discovery.as_ref().map(|(zone, name)| ensure_registry(tx, &vpc, zone, name, tags));
    Ok((groups, registry.transpose()?))
}

/// For a group that `publish` made: one like it, and the listeners that lead to it.
pub fn add_alternate(
    tx: &mut Tx<'_>,
    cluster: &str,
    service: &str,
    group: &Name,
) -> Result<(Name, Vec<Name>)> {
    let first = tx.find::<TargetGroup>(group)?;
    if first.tags.get(OWNER_TAG) != Some(&owner(cluster, service)) {
        return Err(Error::invalid(format!(
            "The target group {} is not from --publish. Give the service an advancedConfiguration.",
            first.name
        )));
    }
    let (own, mut tags) = (
        TargetGroup { name: format!("{}-b", first.name), ..first.body.clone() },
        first.tags.clone(),
    );
    tags.insert(ALTERNATE_TAG.to_owned(), group.to_string());
    let earlier =
        tx.all::<TargetGroup>().find(|it| it.tags.get(ALTERNATE_TAG) == tags.get(ALTERNATE_TAG));
    let id = earlier
        .map(|it| it.id.clone())
        .map_or_else(|| balancing::create_group(tx, own.clone(), tags), Ok)?;
    edit(tx, &id, |alternate: &mut TargetGroup| {
        *alternate = own;
        Ok(())
    })?;
    let listeners = tx.all::<Listener>().filter(|it| it.action.groups().any(|it| it == group));
    Ok((id, listeners.map(|it| it.id.clone()).collect()))
}

/// It is in the VPC's default group, whose members let it in.
fn ensure_balancer(
    tx: &mut Tx<'_>,
    mut new: NewBalancer,
    vpc: &Name,
    hosts: &[&str],
) -> Result<Name> {
    let earlier = tx
        .all::<LoadBalancer>()
        .find(|it| it.name == new.name && it.tags.get(OWNER_TAG) == new.tags.get(OWNER_TAG));
    let id = match earlier.map(|it| it.id.clone()) {
        Some(id) => id,
        None => {
            if tx.group_named(vpc, OPEN_GROUP).is_none() {
                let open = security_groups::create(
                    tx,
                    vpc,
                    OPEN_GROUP,
                    "Load balancers of homeport deploy",
                    Ec2Tags::new(),
                )?;
                let from_anywhere =
                    Permission::everything(false, Peer::Range(Ipv4Net::default().into()));
                security_groups::authorize(
                    tx,
                    &open,
                    vec![(from_anywhere, None)],
                    &Ec2Tags::new(),
                )?;
            }
            new.security_groups = [DEFAULT_GROUP, OPEN_GROUP]
                .iter()
                .filter_map(|name| tx.group_named(vpc, name))
                .collect();
            balancing::create_balancer(tx, new)?
        }
    };
    edit_tags(tx, &id, |tags| {
        tags.remove(HOSTS_TAG);
        tags.extend((!hosts.is_empty()).then(|| (HOSTS_TAG.to_owned(), hosts.join(" "))));
    })?;
    Ok(id)
}

fn ensure_registry(
    tx: &mut Tx<'_>,
    vpc: &Name,
    zone: &str,
    name: &str,
    tags: Ec2Tags,
) -> Result<Name> {
    let own = Namespace { name: zone.to_owned(), vpc: Some(vpc.clone()), description: None };
    let earlier = tx.all::<Namespace>().find(|it| *it.body == own).map(|it| it.id.clone());
    let namespace =
        earlier.map_or_else(|| discovery::create_namespace(tx, own, Ec2Tags::new()), Ok)?;
    if let Some(found) = tx
        .registry_named(&namespace, name)
        .filter(|it| it.tags.get(OWNER_TAG) == tags.get(OWNER_TAG))
    {
        return Ok(found.id.clone());
    }
    let own = Registry {
        namespace,
        name: name.to_owned(),
        description: None,
        records: [(RecordType::A, 1)].into(),
        is_weighted: false,
        failure_threshold: None,
    };
    discovery::create_registry(tx, own, tags)
}

/// For a service that has been deleted. What somebody has protected or put to other use stays.
pub(crate) fn retract(tx: &mut Tx<'_>, cluster: &str, service: &str) {
    let owner = owner(cluster, service);
    let owned = tx.network_resources().filter(|it| it.tags.get(OWNER_TAG) == Some(&owner));
    let ids: Vec<_> = owned.map(|it| it.id.clone()).collect();
    ids.iter().for_each(|id| drop(balancing::delete_balancer(tx, id)));
    ids.iter().for_each(|id| drop(balancing::delete_group(tx, id)));
    remove_all::<Registry>(tx, |it| ids.contains(it.id));
}

/// Whether it was made for this service.
pub fn owns(state: &State, (cluster, service): (&str, &str), id: &str) -> bool {
    state
        .network_resource(id)
        .is_some_and(|it| it.tags.get(OWNER_TAG) == Some(&owner(cluster, service)))
}

fn owner(cluster: &str, service: &str) -> String {
    let whole = format!("{cluster}/{service}");
    if whole.len() <= 256 { whole } else { format!("{:x}", digest(&whole)) }
}
