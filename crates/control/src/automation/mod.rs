//! Rules, schedules, functions, alarms and scaling. Their records share one table.

pub mod alarms;
pub mod connections;
pub mod deliveries;
pub mod functions;
mod journal;
pub mod matching;
pub mod rules;
pub mod scaling;
pub mod schedules;

pub(crate) use journal::note_end;
use model::automation::{Alarm, Body, Function, Journal, Kind, name_of};
use model::capacity::{Ec2Tags, check_ec2_tags};
use model::{Name, Timestamp};

use crate::agenda::Next;
use crate::network::Found;
use crate::{Error, Result, State, Tx};

#[derive(Clone, Debug, PartialEq)]
pub struct Automation {
    pub id: Name,
    pub tags: Ec2Tags,
    pub created_at: Timestamp,
    pub body: Body,
}

impl Automation {
    pub fn as_kind<K: Kind>(&self) -> Option<Found<'_, K>> {
        let Self { id, tags, created_at, body } = self;
        K::of(body).map(|body| Found { id, tags, created_at: *created_at, body })
    }
}

/// As in AWS, `tags` count only for a record that is new.
pub fn put<K: Kind>(tx: &mut Tx<'_>, id: &Name, tags: Ec2Tags, body: K) -> Result<()> {
    check_ec2_tags(&tags)?;
    let earlier = tx.automation(id).map(|it| (it.tags.clone(), it.created_at));
    let (tags, created_at) = earlier.unwrap_or((tags, tx.now));
    tx.put(Automation { id: id.clone(), tags, created_at, body: body.into() });
    Ok(())
}

/// `code` is the error for one that exists.
pub fn create<K: Kind>(
    tx: &mut Tx<'_>,
    id: &Name,
    tags: Ec2Tags,
    body: K,
    code: &'static str,
) -> Result<()> {
    match tx.automation(id) {
        Some(_) => Err(Error::Coded(code, format!("The {} {} exists.", K::NOUN, name_of::<K>(id)))),
        None => put(tx, id, tags, body),
    }
}

pub fn replace<K: Kind>(tx: &mut Tx<'_>, id: &Name, body: K) -> Result<()> {
    tx.get::<K>(id)?;
    put(tx, id, Ec2Tags::new(), body)
}

pub fn delete<K: Kind>(tx: &mut Tx<'_>, id: &Name) -> Result<()> {
    tx.get::<K>(id)?;
    remove(tx, id);
    Ok(())
}

pub fn edit<K: Kind, T>(
    tx: &mut Tx<'_>,
    id: &Name,
    change: impl FnOnce(&mut K, Timestamp) -> Result<T>,
) -> Result<T> {
    let mut body = tx.get::<K>(id)?.body.clone();
    let outcome = change(&mut body, tx.now)?;
    put(tx, id, Ec2Tags::new(), body).and(Ok(outcome))
}

pub fn edit_tags(tx: &mut Tx<'_>, id: &str, change: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let mut record = tx.tagged(id)?.clone();
    change(&mut record.tags);
    check_ec2_tags(&record.tags)?;
    tx.put(record);
    Ok(())
}

/// With its journal, and what it has yet to deliver.
pub fn remove(tx: &mut Tx<'_>, id: &Name) {
    tx.remove::<Automation>(id);
    tx.remove::<Automation>(&model::automation::id_of::<Journal>(id));
    deliveries::cancel(tx, id, None);
}

/// Names are short, and safe in an ARN and a path.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it));
    (is_plain && (1..=64).contains(&name.len())).then_some(()).ok_or_else(|| {
        Error::invalid(format!("The name of a {what} has 1 to 64 letters, digits and .-_"))
    })
}

/// Whether time alone can make something happen to it.
pub(crate) fn has_timer(body: &Body) -> bool {
    matches!(body, Body::Rule(_) | Body::Schedule(_) | Body::ScalableTarget(_))
}

pub(crate) fn reconcile(tx: &mut Tx<'_>, id: &Name) -> Result<Next> {
    let Some(record) = tx.automations.get(id).cloned() else { return Ok(Next::default()) };
    match &record.body {
        Body::Rule(rule) => schedules::fire_rule(tx, id, rule),
        Body::Schedule(schedule) => schedules::fire(tx, id, schedule),
        Body::ScalableTarget(target) => scaling::fire(tx, id, target),
        _ => Ok(Next::default()),
    }
}

impl State {
    pub fn automation(&self, id: &str) -> Option<&Automation> {
        self.automations.get(id).map(AsRef::as_ref)
    }

    /// Of every kind, in order of id.
    pub fn automations(&self) -> impl Iterator<Item = &Automation> {
        self.automations.values().map(AsRef::as_ref)
    }

    /// For the operations on tags, which take any kind.
    pub fn tagged(&self, id: &str) -> Result<&Automation> {
        let found = self.automation(id).filter(|it| Journal::of(&it.body).is_none());
        let absent = format!("The resource {id:.300} does not exist.");
        found.ok_or(Error::Coded(Function::MISSING, absent))
    }

    pub fn get<K: Kind>(&self, id: &str) -> Result<Found<'_, K>> {
        self.automation(id).and_then(Automation::as_kind).ok_or_else(|| {
            let name = name_of::<K>(id);
            Error::Coded(K::MISSING, format!("The {} {name:.300} does not exist.", K::NOUN))
        })
    }

    /// In order of id.
    pub fn each<K: Kind>(&self) -> impl Iterator<Item = Found<'_, K>> {
        let records = self.automations.range::<_, Name>(Name::from(K::PREFIX)..);
        records.map_while(|(_, record)| record.as_kind())
    }

    pub fn alarm(&self, name: &str) -> Option<Found<'_, Alarm>> {
        self.automation(&model::automation::id_of::<Alarm>(name))?.as_kind()
    }
}
