//! A task's place in the network: what may be asked for, and the address that it gets.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use model::network::balancing::TargetGroup;
use model::network::discovery::{Namespace, RecordType, Registry};
use model::network::vpc::{Subnet, Vpc};
use model::network::{Connect, Interface, Networking, Registration, TargetPort, VpcConfiguration};
use model::task_definition::NetworkMode;
use model::{LaunchType, Name, TaskDefinition};

use super::security_groups::DEFAULT_GROUP;
use super::vpcs;
use crate::tasks::{Launch, Task};
use crate::{Error, Result, State, Tx};

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default)]
pub struct NetworkingUpdate {
    pub vpc: Option<VpcConfiguration>,
    pub load_balancers: Option<Vec<TargetPort>>,
    pub registries: Option<Vec<Registration>>,
    pub connect: Option<Option<Connect>>,
    pub platform_version: Option<String>,
}

impl NetworkingUpdate {
    /// A service that leaves `awsvpc` leaves its subnets too.
    pub fn over(&self, earlier: &Networking, is_awsvpc: bool) -> Arc<Networking> {
        let (new, old) = (self.clone(), earlier.clone());
        Arc::new(Networking {
            vpc: new.vpc.or(old.vpc.filter(|_| is_awsvpc)),
            load_balancers: new.load_balancers.unwrap_or(old.load_balancers),
            registries: new.registries.unwrap_or(old.registries),
            connect: new.connect.unwrap_or(old.connect),
            platform_version: new.platform_version.or(old.platform_version),
        })
    }
}

/// ECS has one code for all of these.
pub(crate) fn check_launch(state: &State, task: &TaskDefinition, launch: &Launch) -> Result<()> {
    check(state, task, launch).map_err(|error| Error::invalid(error.to_string()))
}

fn check(state: &State, task: &TaskDefinition, launch: &Launch) -> Result<()> {
    let Networking { vpc, load_balancers, registries, connect, platform_version } =
        &*launch.networking;
    let (is_awsvpc, is_fargate) = (task.network_mode() == NetworkMode::Awsvpc, launch.is_fargate());
    if is_fargate {
        task.check_fargate()?;
    }
    let faults = [
        (
            is_awsvpc && vpc.is_none(),
            "Network Configuration must be provided when networkMode 'awsvpc' is specified.",
        ),
        (
            !is_awsvpc && vpc.is_some(),
            "Network Configuration is not valid for the given networkMode of this task definition.",
        ),
        (
            is_awsvpc && launch.launch_type == Some(LaunchType::External),
            "The EXTERNAL launch type does not support network mode 'awsvpc'.",
        ),
        (
            is_fargate && launch.placement != Default::default(),
            "Placement constraints and strategies are not supported with FARGATE launch type.",
        ),
        (
            !is_fargate && platform_version.is_some(),
            "The platform version must be null when specifying an EC2 launch type.",
        ),
        (!is_awsvpc && connect.is_some(), "Homeport's Service Connect needs networkMode 'awsvpc'."),
        (
            load_balancers.len() > 5 || registries.len() > 1,
            "A service can have 5 target groups and 1 service registry at most.",
        ),
    ];
    if let Some((_, message)) = faults.into_iter().find(|(is_so, _)| *is_so) {
        return Err(Error::invalid(message));
    }
    let vpc =
        vpc.as_ref().map(|it| vpcs::vpc_of(state, &it.subnets, &it.security_groups)).transpose()?;
    for (position, target) in load_balancers.iter().enumerate() {
        if load_balancers[..position].contains(target) {
            return Err(Error::invalid(format!("loadBalancers has {} twice.", target.group)));
        }
        check_target(state, task, target, vpc.as_ref())?;
    }
    registries.iter().try_for_each(|each| check_registration(state, task, each))?;
    let Some(connect) = connect else { return Ok(()) };
    state.find::<Namespace>(&connect.namespace)?;
    match connect.services.iter().find(|each| named_port(task, &each.port_name).is_none()) {
        Some(each) => Err(Error::invalid(format!(
            "portName({}) does not refer to any named PortMapping in the container definitions.",
            each.port_name
        ))),
        None => Ok(()),
    }
}

fn check_target(
    state: &State,
    task: &TaskDefinition,
    target: &TargetPort,
    vpc: Option<&Name>,
) -> Result<()> {
    let group = state.find::<TargetGroup>(&target.group)?;
    check_port(task, &target.container, target.port)?;
    if state.balancer_of(group.id).is_none() {
        return Err(Error::invalid(format!(
            "The target group {} does not have an associated load balancer.",
            group.name
        )));
    }
    match vpc {
        Some(vpc) if group.is_ip => vpcs::same_vpc(vpc, &group.vpc, group.id),
        None if !group.is_ip => Ok(()),
        _ => Err(Error::invalid(format!(
            "The target group {} has target type {}, which is incompatible with the {} network mode.",
            group.name,
            if group.is_ip { "ip" } else { "instance" },
            task.network_mode()
        ))),
    }
}

fn check_registration(state: &State, task: &TaskDefinition, asked: &Registration) -> Result<()> {
    let (records, is_awsvpc) = (
        &state.find::<Registry>(&asked.registry)?.body.records,
        task.network_mode() == NetworkMode::Awsvpc,
    );
    match (asked.container.as_ref().zip(asked.container_port), asked.port) {
        _ if !is_awsvpc && records.contains_key(&RecordType::A) => {
            Err(Error::invalid("An A record needs networkMode 'awsvpc'. Use SRV records."))
        }
        (Some((container, port)), None) => check_port(task, container, port),
        (None, port)
            if is_awsvpc && (port.is_some() || !records.contains_key(&RecordType::Srv)) =>
        {
            Ok(())
        }
        _ => Err(Error::invalid(
            "serviceRegistries needs a containerName and a containerPort or, with 'awsvpc', a port.",
        )),
    }
}

fn check_port(task: &TaskDefinition, container: &str, port: u16) -> Result<()> {
    let absent = || {
        Error::invalid(format!("The container {container} does not exist in the task definition."))
    };
    let mut mapped = task.container(container).ok_or_else(absent)?.port_mappings.iter();
    match mapped.any(|each| each.container_port == Some(port.into())) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "The container {container} did not have a container port {port} defined."
        ))),
    }
}

pub(super) fn named_port(task: &TaskDefinition, name: &str) -> Option<u16> {
    task.port_mappings()
        .find(|each| each.name.as_deref() == Some(name))?
        .container_port?
        .try_into()
        .ok()
}

/// Those of its subnets, if it has any left.
pub(crate) fn zones(state: &State, networking: &Networking) -> Option<BTreeSet<String>> {
    let subnets =
        networking.vpc.as_ref()?.subnets.iter().filter_map(|id| state.find::<Subnet>(id).ok());
    Some(subnets.map(|subnet| subnet.zone.clone()).collect())
        .filter(|all: &BTreeSet<_>| !all.is_empty())
}

/// Gives an `awsvpc` task that has just been placed its interface, or says why it can have none.
pub(crate) fn attach(tx: &mut Tx<'_>, task: &mut Task) -> std::result::Result<(), String> {
    let host = task.instance.and_then(|id| tx.instances.get(&id).cloned());
    let Some((network, host)) = task.network.as_mut().zip(host) else { return Ok(()) };
    let Some(VpcConfiguration { subnets, security_groups, .. }) = &network.settings.vpc else {
        return Ok(());
    };
    let failed = |cause: String| format!("ResourceInitializationError: {cause}");
    let vpc =
        vpcs::vpc_of(tx, subnets, security_groups).map_err(|error| failed(error.to_string()))?;
    let is_near =
        |id: &&Name| tx.find::<Subnet>(id).is_ok_and(|subnet| host.is_in_zone(&subnet.zone));
    let mut near: Vec<_> = subnets.iter().filter(is_near).cloned().collect();
    tx.rng.shuffle(&mut near);
    let free = near.iter().find_map(|id| Some((id.clone(), vpcs::free_address(tx, id)?)));
    let (subnet, address) =
        free.ok_or_else(|| failed(format!("there is no free address in {}", near.join(" or "))))?;
    let security_groups = or_default(tx, &vpc, security_groups.clone());
    network.interface = Some(Interface { vpc, subnet, address, security_groups });
    Ok(())
}

/// The interface of a task that has its address already, in the VPC with this number.
pub(crate) fn reclaim(
    state: &State,
    (number, address): (u32, Ipv4Addr),
    groups: Vec<Name>,
) -> Result<Interface> {
    let vpc = state.all::<Vpc>().find(|it| it.number == number).map(|it| it.id.clone());
    let subnet = state
        .all::<Subnet>()
        .find(|it| Some(&it.vpc) == vpc.as_ref() && it.range.contains(&address));
    let subnet =
        subnet.ok_or_else(|| Error::invalid(format!("No subnet of its VPC has {address}.")))?;
    let vpc = subnet.vpc.clone();
    if state.indexes.addresses.contains(&(vpc.clone(), address)) {
        return Err(Error::invalid(format!("Another task has been given its address, {address}.")));
    }
    Ok(Interface {
        security_groups: or_default(state, &vpc, groups),
        vpc,
        subnet: subnet.id.clone(),
        address,
    })
}

fn or_default(state: &State, vpc: &Name, groups: Vec<Name>) -> Vec<Name> {
    if groups.is_empty() { Vec::from_iter(state.group_named(vpc, DEFAULT_GROUP)) } else { groups }
}
