//! VPCs, and their subnets and route tables.

use std::net::Ipv4Addr;

use model::Name;
use model::capacity::Ec2Tags;
use model::network::balancing::LoadBalancer;
use model::network::discovery::Namespace;
use model::network::vpc::*;
use model::network::{Interface, Kind};

use super::security_groups::{self, DEFAULT_GROUP};
use super::{Found, NetworkResource, add, add_as, check_unused, edit, remove, remove_all};
use crate::{Error, Result, State, Tx};

pub(super) const IN_USE: &str = "DependencyViolation";

/// Makes the default VPC, with a subnet in each zone.
pub fn furnish(tx: &mut Tx<'_>) -> Result<()> {
    let block = |third, length| Ipv4Net::new_assert(Ipv4Addr::new(172, 31, third, 0), length);
    let vpc = create_vpc(tx, block(0, 16), Ec2Tags::new())?;
    edit(tx, &vpc, |own: &mut Vpc| {
        (own.is_default, own.has_hostnames) = (true, true);
        Ok(())
    })?;
    for (third, zone) in (0..=240).step_by(16).zip(tx.policy.zones(tx.account())) {
        let (vpc, range) = (vpc.clone(), block(third, 20));
        let subnet = Subnet { vpc, range, zone, is_default: true, maps_public_ip: true };
        create_subnet(tx, subnet, Ec2Tags::new())?;
    }
    Ok(())
}

pub fn create_vpc(tx: &mut Tx<'_>, range: Ipv4Net, tags: Ec2Tags) -> Result<Name> {
    let (first, range) = (range.network(), range.trunc());
    let is_reserved = matches!(first.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]);
    if !(16..=28).contains(&range.prefix_len()) || is_reserved {
        let message =
            format!("The CIDR '{range}' is invalid: it is from /16 to /28, and not reserved.");
        return Err(Error::Coded("InvalidVpc.Range", message));
    }
    // Not the lowest that is free, since a host that is cut off may still have an old one.
    let mut number = tx.rng.u32(1..1 << 24);
    while tx.all::<Vpc>().any(|other| other.number == number) {
        number = tx.rng.u32(1..1 << 24);
    }
    let own = Vpc { range, number, is_default: false, has_dns: true, has_hostnames: false };
    let vpc = add(tx, tags, own)?;
    let (routes, subnets) = Default::default();
    add(tx, Ec2Tags::new(), RouteTable { vpc: vpc.clone(), is_main: true, routes, subnets })?;
    let group = security_groups::create(
        tx,
        &vpc,
        DEFAULT_GROUP,
        "default VPC security group",
        Ec2Tags::new(),
    )?;
    let from_itself = Permission::everything(false, Peer::Group(group.clone()));
    security_groups::authorize(tx, &group, vec![(from_itself, None)], &Ec2Tags::new()).and(Ok(vpc))
}

pub fn delete_vpc(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let own = Some(id);
    let users = [
        ids::<Subnet>(tx, |it| *it.vpc == *id),
        ids::<InternetGateway>(tx, |it| it.vpc.as_deref() == own),
        ids::<Namespace>(tx, |it| it.vpc.as_deref() == own),
        ids::<VpcEndpoint>(tx, |it| *it.vpc == *id),
        ids::<RouteTable>(tx, |it| *it.vpc == *id && !it.is_main),
        ids::<SecurityGroup>(tx, |it| *it.vpc == *id && it.name != DEFAULT_GROUP),
    ];
    check_unused(IN_USE, id, users.concat().iter())?;
    tx.remove::<NetworkResource>(&acl_id(id));
    remove_all::<RouteTable>(tx, |it| *it.vpc == *id);
    remove_all::<SecurityGroup>(tx, |it| *it.vpc == *id);
    remove::<Vpc>(tx, id)
}

pub fn create_subnet(tx: &mut Tx<'_>, mut subnet: Subnet, tags: Ec2Tags) -> Result<Name> {
    subnet.range = subnet.range.trunc();
    let (whole, range) = (tx.find::<Vpc>(&subnet.vpc)?.range, subnet.range);
    if !whole.contains(&range) || range.prefix_len() > 28 {
        let message =
            format!("The CIDR '{range}' is invalid: it must be within {whole}, and /28 or larger.");
        return Err(Error::Coded("InvalidSubnet.Range", message));
    }
    let overlaps = |other: &Found<'_, Subnet>| {
        other.vpc == subnet.vpc && (other.range.contains(&range) || range.contains(&other.range))
    };
    if let Some(other) = tx.all::<Subnet>().find(overlaps) {
        let message = format!("The CIDR '{range}' conflicts with {}.", other.id);
        return Err(Error::Coded("InvalidSubnet.Conflict", message));
    }
    model::attributes::check(model::attributes::ZONE, Some(&subnet.zone))?;
    add(tx, tags, subnet)
}

pub fn delete_subnet(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let balancers = ids::<LoadBalancer>(tx, |it| it.subnets.iter().any(|own| **own == *id));
    let gateways = ids::<NatGateway>(tx, |it| *it.subnet == *id);
    check_unused(IN_USE, id, tasks(tx, |it| *it.subnet == *id).chain(balancers).chain(gateways))?;
    disassociate(tx, id)?;
    remove::<Subnet>(tx, id)
}

pub fn create_internet_gateway(tx: &mut Tx<'_>, tags: Ec2Tags) -> Result<Name> {
    add(tx, tags, InternetGateway { vpc: None })
}

pub fn delete_internet_gateway(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    check_unused(IN_USE, id, tx.find::<InternetGateway>(id)?.vpc.iter())?;
    remove::<InternetGateway>(tx, id)
}

/// It is from the range for benchmarks, which no network routes.
pub fn allocate_address(tx: &mut Tx<'_>, tags: Ec2Tags) -> Result<Name> {
    let (range, start) =
        (Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 0, 0), 16), tx.rng.u32(..1 << 15));
    let taken = std::collections::BTreeSet::from_iter(tx.all::<Address>().map(|it| it.ip));
    let ip =
        (start..start + (1 << 15)).map(|n| nth_address(range, n)).find(|it| !taken.contains(it));
    add(
        tx,
        tags,
        Address {
            ip: ip.ok_or(Error::Coded("AddressLimitExceeded", "No address is left.".into()))?,
        },
    )
}

pub fn release_address(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    check_unused(
        "InvalidIPAddress.InUse",
        id,
        ids::<NatGateway>(tx, |it| it.address.as_deref() == Some(id)).iter(),
    )?;
    remove::<Address>(tx, id)
}

pub fn create_nat_gateway(tx: &mut Tx<'_>, own: NatGateway, tags: Ec2Tags) -> Result<Name> {
    tx.find::<Subnet>(&own.subnet)?;
    if let Some(earlier) =
        ids::<NatGateway>(tx, |it| own.client_token.is_some() && *it == own).pop()
    {
        return Ok(earlier);
    }
    if let Some(id) = &own.address {
        tx.find::<Address>(id)?;
        check_unused(
            "Resource.AlreadyAssociated",
            id,
            ids::<NatGateway>(tx, |it| it.address == own.address).iter(),
        )?;
    }
    add(tx, tags, own)
}

pub fn create_endpoint(tx: &mut Tx<'_>, own: VpcEndpoint, tags: Ec2Tags) -> Result<Name> {
    tx.find::<Vpc>(&own.vpc)?;
    let earlier = ids::<VpcEndpoint>(tx, |it| own.client_token.is_some() && *it == own).pop();
    check_members(tx, &own.vpc, own.members.iter())?;
    earlier.map_or_else(|| add(tx, tags, own), Ok)
}

/// Of an endpoint: each must be a route table, a subnet or a security group of its VPC.
pub fn check_members<'a>(
    state: &State,
    vpc: &Name,
    mut members: impl Iterator<Item = &'a Name>,
) -> Result<()> {
    members.try_for_each(|id| match id {
        _ if id.starts_with(Subnet::PREFIX) => same_vpc(vpc, &state.find::<Subnet>(id)?.vpc, id),
        _ if id.starts_with(RouteTable::PREFIX) => {
            same_vpc(vpc, &state.find::<RouteTable>(id)?.vpc, id)
        }
        _ => same_vpc(vpc, &state.find::<SecurityGroup>(id)?.vpc, id),
    })
}

pub fn acl_id(vpc: &str) -> Name {
    vpc.replacen(Vpc::PREFIX, NetworkAcl::PREFIX, 1).into()
}

/// Call it before a change.
pub fn store_acl(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    if tx.network_resource(id).is_none() && tx.all::<Vpc>().any(|it| *acl_id(it.id) == *id) {
        add_as(tx, id.into(), Ec2Tags::new(), NetworkAcl::default())?;
    }
    tx.find::<NetworkAcl>(id).map(drop)
}

pub fn create_route_table(tx: &mut Tx<'_>, vpc: &str, tags: Ec2Tags) -> Result<Name> {
    let (vpc, (routes, subnets)) = (tx.find::<Vpc>(vpc)?.id.clone(), Default::default());
    add(tx, tags, RouteTable { vpc, is_main: false, routes, subnets })
}

pub fn delete_route_table(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let table = tx.find::<RouteTable>(id)?;
    check_unused(IN_USE, id, table.subnets.iter().chain(table.is_main.then_some(&table.vpc)))?;
    remove::<RouteTable>(tx, id)
}

pub fn associate(tx: &mut Tx<'_>, table: &str, subnet: &str) -> Result<()> {
    let found = tx.find::<Subnet>(subnet)?;
    let (subnet, vpc) = (found.id.clone(), found.vpc.clone());
    let earlier = ids::<RouteTable>(tx, |it| it.subnets.contains(&subnet));
    check_unused("Resource.AlreadyAssociated", &subnet, earlier.iter())?;
    edit(tx, table, |own: &mut RouteTable| {
        own.subnets.push(subnet.clone());
        same_vpc(&vpc, &own.vpc, table)
    })
}

/// Returns whether the subnet had a table.
pub fn disassociate(tx: &mut Tx<'_>, subnet: &str) -> Result<bool> {
    let tables = ids::<RouteTable>(tx, |it| it.subnets.iter().any(|own| **own == *subnet));
    for table in &tables {
        edit(tx, table, |own: &mut RouteTable| {
            own.subnets.retain(|each| **each != *subnet);
            Ok(())
        })?;
    }
    Ok(!tables.is_empty())
}

/// The one VPC that they are all in.
pub(super) fn vpc_of(state: &State, subnets: &[Name], groups: &[Name]) -> Result<Name> {
    let first = subnets.first().ok_or_else(|| Error::invalid("subnets can not be empty."))?;
    if subnets.len().max(groups.len()) > 16 {
        return Err(Error::invalid("There can be 16 subnets and 16 security groups at most."));
    }
    let vpc = state.find::<Subnet>(first)?.vpc.clone();
    subnets.iter().try_for_each(|id| same_vpc(&vpc, &state.find::<Subnet>(id)?.vpc, id))?;
    groups.iter().try_for_each(|id| same_vpc(&vpc, &state.find::<SecurityGroup>(id)?.vpc, id))?;
    Ok(vpc)
}

pub(super) fn same_vpc(wanted: &Name, found: &Name, id: &str) -> Result<()> {
    match wanted == found {
        true => Ok(()),
        false => Err(Error::invalid(format!("{id} is in {found}, and not in {wanted}."))),
    }
}

/// It starts anywhere, so that an address is seldom used again while neighbours remember it.
pub(super) fn free_address(tx: &mut Tx<'_>, subnet: &str) -> Option<Ipv4Addr> {
    let (start, subnet) = (tx.rng.u32(..1 << 16), tx.state.find::<Subnet>(subnet).ok()?);
    let mut addresses = (0..subnet.size()).map(|n| subnet.address(start + n));
    addresses.find(|address| !tx.indexes.addresses.contains(&(subnet.vpc.clone(), *address)))
}

pub(super) fn ids<K: Kind>(state: &State, is_wanted: impl Fn(&K) -> bool) -> Vec<Name> {
    state.all::<K>().filter(|it| is_wanted(it.body)).map(|it| it.id.clone()).collect()
}

pub(super) fn tasks(
    state: &State,
    is_wanted: impl Fn(&Interface) -> bool,
) -> impl Iterator<Item = Name> {
    let users = state
        .networked_tasks()
        .filter(move |(_, own)| own.interface.as_ref().is_some_and(&is_wanted));
    users.map(|(task, _)| format!("task {}", task.id).into())
}

impl State {
    pub fn default_vpc(&self) -> Result<Found<'_, Vpc>> {
        let absent =
            || Error::Coded("VPCIdNotSpecified", "The default VPC has been deleted.".to_owned());
        self.all::<Vpc>().find(|vpc| vpc.is_default).ok_or_else(absent)
    }

    pub fn default_subnets(&self) -> Result<Vec<Name>> {
        let vpc = self.default_vpc()?.id;
        Ok(ids::<Subnet>(self, |it| it.vpc == *vpc).into_iter().take(16).collect())
    }

    pub fn group_named(&self, vpc: &str, name: &str) -> Option<Name> {
        ids::<SecurityGroup>(self, |it| *it.vpc == *vpc && it.name == name).pop()
    }

    pub fn free_addresses(&self, subnet: &Subnet) -> usize {
        let ends = |address| (subnet.vpc.clone(), address);
        let held = self
            .indexes
            .addresses
            .range(ends(subnet.range.network())..=ends(subnet.range.broadcast()));
        (subnet.size() as usize).saturating_sub(held.count())
    }
}
