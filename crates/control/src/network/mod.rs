//! VPCs, load balancers and service discovery. Their records share one table.

mod attachment;
pub mod balancing;
pub mod certificates;
pub mod discovery;
pub mod gateways;
mod names;
pub mod plans;
pub mod publishing;
pub mod security_groups;
pub mod targets;
pub mod vpcs;

use std::ops::Deref;

pub use attachment::NetworkingUpdate;
pub(crate) use attachment::{attach, check_launch, reclaim, zones};
use model::capacity::{Ec2Tags, check_ec2_tags};
use model::network::{Body, Kind, TaskNetwork};
use model::{Name, Timestamp};

use crate::error::some_of;
use crate::tasks::Task;
use crate::{Change, Error, Result, State, Tx};

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkResource {
    /// As it stands at the end of its ARN.
    pub id: Name,
    pub tags: Ec2Tags,
    pub created_at: Timestamp,
    pub body: Body,
}

/// A record whose kind is known.
pub struct Found<'a, K> {
    pub id: &'a Name,
    pub tags: &'a Ec2Tags,
    pub created_at: Timestamp,
    pub body: &'a K,
}

impl<K> Deref for Found<'_, K> {
    type Target = K;

    fn deref(&self) -> &K {
        self.body
    }
}

impl NetworkResource {
    fn as_kind<K: Kind>(&self) -> Option<Found<'_, K>> {
        let Self { id, tags, created_at, body } = self;
        Some(Found { id, tags, created_at: *created_at, body: K::of(body)? })
    }
}

/// An id as EC2 has them.
fn new_id(tx: &mut Tx<'_>, prefix: &str) -> Name {
    format!("{prefix}0{:016x}", tx.rng.u64(..)).into()
}

fn add<K: Kind>(tx: &mut Tx<'_>, tags: Ec2Tags, body: K) -> Result<Name> {
    let id = new_id(tx, K::PREFIX);
    add_as(tx, id, tags, body)
}

fn add_as<K: Kind>(tx: &mut Tx<'_>, id: Name, tags: Ec2Tags, body: K) -> Result<Name> {
    let record = NetworkResource { id: id.clone(), tags, created_at: tx.now, body: body.into() };
    save(tx, record).and(Ok(id))
}

fn save(tx: &mut Tx<'_>, record: NetworkResource) -> Result<()> {
    check_ec2_tags(&record.tags)?;
    if let Body::LoadBalancer(_) = record.body {
        balancing::check_tags(&record.tags)?;
    }
    tx.put(record);
    Ok(())
}

/// For a change that no other record has a say in.
pub fn edit<K: Kind>(
    tx: &mut Tx<'_>,
    id: &str,
    change: impl FnOnce(&mut K) -> Result<()>,
) -> Result<()> {
    let Found { id, tags, created_at, body } = tx.state.find::<K>(id)?;
    let (id, tags, mut body) = (id.clone(), tags.clone(), body.clone());
    change(&mut body)?;
    save(tx, NetworkResource { id, tags, created_at, body: body.into() })
}

pub fn edit_tags(tx: &mut Tx<'_>, id: &str, change: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let absent = || Error::invalid(format!("The resource '{id:.200}' does not exist."));
    let mut record = tx.network_resource(id).ok_or_else(absent)?.clone();
    change(&mut record.tags);
    save(tx, record).and_then(|()| balancing::check_listeners(tx, id))
}

pub fn remove<K: Kind>(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let id = tx.find::<K>(id)?.id.clone();
    tx.remove::<NetworkResource>(&id);
    Ok(())
}

fn remove_all<K: Kind>(tx: &mut Tx<'_>, is_doomed: impl Fn(&Found<'_, K>) -> bool) {
    let ids: Vec<_> = tx.all::<K>().filter(is_doomed).map(|it| it.id.clone()).collect();
    ids.iter().for_each(|id| tx.remove::<NetworkResource>(id));
}

/// Refuses to go on while there are `users`.
fn check_unused(
    code: &'static str,
    id: &str,
    users: impl Iterator<Item = impl ToString>,
) -> Result<()> {
    some_of(users)
        .map_or(Ok(()), |users| Err(Error::Coded(code, format!("{id} is in use by {users}."))))
}

/// Whether any host's or gateway's plan may be different after it.
pub fn changes_plans(change: &Change) -> bool {
    match change {
        Change::NetworkResource(_) => true,
        Change::Instance(delta) => {
            let (before, after) =
                delta.map(|it| Some((it.attributes.clone(), it.lost_at, it.is_registered())));
            before != after
        }
        Change::Service(delta) => {
            let (before, after) = delta.map(|it| it.networking.gives_names().then(|| it.shares()));
            before != after
        }
        Change::Task(delta) => delta.either().is_some_and(|task| task.network.is_some()),
        _ => false,
    }
}

impl State {
    pub fn network_resource(&self, id: &str) -> Option<&NetworkResource> {
        self.network.get(id).map(AsRef::as_ref)
    }

    pub fn network_resources(&self) -> impl Iterator<Item = &NetworkResource> {
        self.network.values().map(AsRef::as_ref)
    }

    /// The id may well be from AWS, so the error lists those that there are.
    pub fn find<K: Kind>(&self, id: &str) -> Result<Found<'_, K>> {
        self.network_resource(id).and_then(NetworkResource::as_kind).ok_or_else(|| {
            let local = some_of(self.all::<K>().map(|it| it.id)).unwrap_or("none".to_owned());
            let message =
                format!("The {} '{id:.200}' does not exist. Homeport has {local}.", K::NOUN);
            Error::Coded(K::MISSING, message)
        })
    }

    /// In order of id.
    pub fn all<K: Kind>(&self) -> impl Iterator<Item = Found<'_, K>> {
        let records = self.network.range::<_, Name>(Name::from(K::PREFIX)..);
        records.map_while(|(_, record)| record.as_kind())
    }

    /// The live tasks that have an interface, a target or a name.
    pub fn networked_tasks(&self) -> impl Iterator<Item = (&Task, &TaskNetwork)> {
        let tasks = self.indexes.networked_tasks.iter().filter_map(|id| self.task_anywhere(*id));
        tasks.filter_map(|task| Some((task, task.network.as_deref()?)))
    }
}
