//! Records as the store holds them: a kind, a key, and JSON that starts with its format.
//!
//! To change a format, add a module beside `v1`, write with it, and go on reading the old one.
//! `tests/golden` holds a sample of each format, which must always load.

mod v1;

use std::collections::BTreeMap;
use std::sync::Arc;

use model::Account;
use model::automation::Delivery;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::de::DeserializeAsWrap;
use serde_with::ser::SerializeAsWrap;
use serde_with::{As, DeserializeAs, Same, SerializeAs};

use crate::audit::AuditEntry;
use crate::automation::Automation;
use crate::capacity::activities::Activity;
use crate::capacity::groups::Group;
use crate::capacity::machines::Machine;
use crate::capacity::providers::Provider;
use crate::capacity::templates::{LaunchConfiguration, LaunchTemplate, TemplateVersion};
use crate::clusters::Cluster;
use crate::definitions::{Definition, Family};
use crate::identity;
use crate::identity::access_keys::AccessKey;
use crate::identity::entities::Entity;
use crate::identity::hosts::{HostKey, JoinToken};
use crate::identity::policies::ManagedPolicy;
use crate::identity::profiles::InstanceProfile;
use crate::instances::Instance;
use crate::network::NetworkResource;
use crate::secrets::manager::Secret;
use crate::secrets::parameters::{self, Parameter};
use crate::services::{Service, ServiceDeployment};
use crate::settings::Setting;
use crate::state::Record;
use crate::tasks::{ClientToken, Task};
use crate::vault::Sealed;
use crate::{Change, Delta, State};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub kind: &'static str,
    pub key: String,
    /// `None` deletes the record.
    pub body: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it was written by a newer Homeport")]
    Newer,
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

macro_rules! kinds {
    ($($kind:literal: $record:ident as $form:ty, by $key:expr;)+) => {
        /// What to write for a change. `None` if it is not durable.
        pub fn encode(change: &Change) -> Result<Option<Write>, Error> {
            match change {
                $(Change::$record(delta) => write::<$record, $form>($kind, delta, $key),)+
                Change::Connection(_) | Change::Absence(_) | Change::Backoff(_) | Change::Pull(_) => Ok(None),
            }
        }

        fn address(change: &Change) -> Option<(&'static str, String)> {
            match change {
                $(Change::$record(delta) => Some(($kind, key_of::<$record>(delta, $key)?)),)+
                Change::Connection(_) | Change::Absence(_) | Change::Backoff(_) | Change::Pull(_) => None,
            }
        }

        /// The key of the record, if the change creates a durable one.
        pub(crate) fn created_key(change: &Change) -> Option<String> {
            match change {
                $(Change::$record(delta) => key_if_new::<$record>(delta, $key),)+
                Change::Connection(_) | Change::Absence(_) | Change::Backoff(_) | Change::Pull(_) => None,
            }
        }

        /// Adds one stored record to a state that is being loaded, in any order.
        pub fn load(state: &mut State, kind: &str, body: &str) -> Result<(), Error> {
            match kind {
                $($kind => read::<$record, $form>(body).map(|record| insert(state, record)),)+
                _ => Err(Error::Newer),
            }
        }

        fn unload(state: &mut State, kind: &str, body: &str) -> Result<(), Error> {
            match kind {
                $($kind => read::<$record, $form>(body).map(|record| remove(state, &record)),)+
                _ => Err(Error::Newer),
            }
        }
    };
}

kinds! {
    "access-key": AccessKey as v1::AccessKey, by |key| key.id.to_string();
    "account": Account as v1::Account, by |_| String::new();
    "audit-entry": AuditEntry as Same, by |entry| entry.at.to_string();
    "auto-scaling-group": Group as v1::Group, by |group| group.name.to_string();
    "automation": Automation as v1::Automation, by |each| each.id.to_string();
    "capacity-provider": Provider as v1::Provider, by |provider| provider.name.to_string();
    "client-token": ClientToken as v1::ClientToken, by |t| format!("{}/{}", t.key.0.0, t.key.1);
    "cluster": Cluster as v1::Cluster, by |cluster| cluster.id.0.to_string();
    "container-instance": Instance as v1::Instance, by |instance| instance.id.to_string();
    "delivery": Delivery as Same, by |Delivery { lane, id, .. }| {
        format!("{} {} {} {id}", lane.source, lane.target, lane.is_loop)
    };
    "entity": Entity as v1::Entity, by |e| format!("{}/{}", e.kind, identity::key_of(&e.head.name));
    "family": Family as v1::Family, by |family| family.name.to_string();
    "host-key": HostKey as v1::HostKey, by |key| key.id.to_string();
    "instance-profile": InstanceProfile as v1::InstanceProfile, by |profile| {
        identity::key_of(&profile.head.name).to_string()
    };
    "join-token": JoinToken as v1::JoinToken, by |token| token.id.to_string();
    "launch-configuration": LaunchConfiguration as v1::LaunchConfiguration, by |c| c.name.to_string();
    "launch-template": LaunchTemplate as v1::LaunchTemplate, by |template| template.id.to_string();
    "launch-template-version": TemplateVersion as v1::TemplateVersion, by |version| {
        format!("{}/{}", version.template, version.number)
    };
    "machine": Machine as v1::Machine, by |machine| machine.id.to_string();
    "network-resource": NetworkResource as v1::NetworkResource, by |each| each.id.to_string();
    "parameter": Parameter as v1::Parameter, by |each| parameters::key_of(&each.name).to_string();
    "policy": ManagedPolicy as v1::ManagedPolicy, by |p| identity::key_of(&p.head.name).to_string();
    "scaling-activity": Activity as v1::Activity, by |each| format!("{}/{}", each.group, each.number);
    "sealed-value": Sealed as v1::Sealed, by |sealed| sealed.label.to_string();
    "secret": Secret as v1::Secret, by |secret| secret.name.to_string();
    "service": Service as v1::Service, by |service| service.id.0.to_string();
    "service-deployment": ServiceDeployment as v1::ServiceDeployment, by |each| {
        format!("{}/{}", each.service.0, each.id.0)
    };
    "setting": Setting as v1::Setting, by |Setting { key, .. }| {
        format!("{}/{}", key.name, key.principal.as_deref().unwrap_or_default())
    };
    "task": Task as v1::Task, by |task| task.id.to_string();
    "task-definition": Definition as v1::Definition, by |definition| definition.id.to_string();
}

/// Only each record's last change, in the order of the store's index.
pub fn encode_all(changes: &[Change]) -> Result<Vec<Write>, Error> {
    let mut last = BTreeMap::new();
    last.extend(changes.iter().filter_map(|change| Some((address(change)?, change))));
    last.into_values().filter_map(|change| encode(change).transpose()).collect()
}

/// Brings a loaded state up to date. Each change is a kind, a body, and whether it is deleted.
pub fn follow<'a>(
    state: &mut State,
    changes: impl Iterator<Item = (&'a str, &'a str, bool)> + Clone,
) -> Result<(), Error> {
    // Their order is lost, and one may have taken over another's name in an index.
    changes.clone().try_for_each(|(kind, body, _)| unload(state, kind, body))?;
    let mut present = changes.filter(|(.., is_deleted)| !is_deleted);
    present.try_for_each(|(kind, body, _)| load(state, kind, body))
}

pub(crate) fn is_durable(change: &Change) -> bool {
    !matches!(
        change,
        Change::Connection(_) | Change::Absence(_) | Change::Backoff(_) | Change::Pull(_)
    )
}

/// For the history, which holds tasks in the same form.
pub fn encode_task(task: &Task) -> Result<String, Error> {
    body::<Task, v1::Task>(task)
}

pub fn decode_task(body: &str) -> Result<Task, Error> {
    read::<Task, v1::Task>(body)
}

fn body<R, Form: SerializeAs<R>>(record: &R) -> Result<String, Error> {
    let record = SerializeAsWrap::<R, Form>::new(record);
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, &Envelope { format: FORMAT, record })?;
    Ok(String::from_utf8(json).map_err(serde_json::Error::custom)?)
}

fn write<R, Form: SerializeAs<R>>(
    kind: &'static str,
    delta: &Delta<R>,
    key: fn(&R) -> String,
) -> Result<Option<Write>, Error> {
    let body = delta.after.as_deref().map(body::<R, Form>).transpose()?;
    Ok(delta.either().map(|record| Write { kind, key: key(record), body }))
}

fn key_of<R>(delta: &Delta<R>, key: fn(&R) -> String) -> Option<String> {
    delta.either().map(key)
}

fn key_if_new<R>(delta: &Delta<R>, key: fn(&R) -> String) -> Option<String> {
    delta.after.as_deref().filter(|_| delta.before.is_none()).map(key)
}

#[derive(Serialize, Deserialize)]
struct Envelope<R> {
    format: u32,
    record: R,
}

fn read<R, Form: for<'de> DeserializeAs<'de, R>>(body: &str) -> Result<R, Error> {
    // As we write it. Going through the envelope reads it twice, which a large store would feel.
    let record = body.strip_prefix(r#"{"format":1,"record":"#).and_then(|it| it.strip_suffix('}'));
    if let Some(Ok(record)) = record.map(serde_json::from_str::<DeserializeAsWrap<R, Form>>) {
        return Ok(record.into_inner());
    }
    let Envelope::<&RawValue> { format, record } = serde_json::from_str(body)?;
    match format {
        FORMAT => Ok(As::<Form>::deserialize(record)?),
        0 => Err(serde_json::Error::custom("there is no format 0").into()),
        _ => Err(Error::Newer),
    }
}

fn insert<R: Record>(state: &mut State, record: R) {
    state.set(record.key(), Some(Arc::new(record)));
}

fn remove<R: Record>(state: &mut State, record: &R) {
    state.set::<R>(record.key(), None);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Each line is a kind, a key and a body, between tabs.
    fn records(text: &'static str) -> impl Iterator<Item = Write> {
        text.lines().map(|line| {
            let [kind, key, body] = line.split('\t').collect::<Vec<_>>()[..] else { panic!() };
            Write { kind, key: key.to_owned(), body: Some(body.to_owned()) }
        })
    }

    fn golden_v1() -> impl Iterator<Item = Write> {
        records(include_str!("../../tests/golden/records-v1.tsv"))
            .chain(records(include_str!("../../tests/golden/access-v1.tsv")))
    }

    fn loads_whole<I: Iterator<Item = Write>>(sample: impl Fn() -> I) {
        let mut state = State::default();
        sample().for_each(|each| load(&mut state, each.kind, &each.body.unwrap()).unwrap());
        let row = |write: Write| (write.kind, write.key, write.body);
        let written = state.replay().map(|change| row(encode(&change).unwrap().unwrap()));
        assert_eq!(written.collect::<BTreeSet<_>>(), sample().map(row).collect());
    }

    #[test]
    fn format_1_loads_whole() {
        loads_whole(golden_v1);
        loads_whole(|| records(include_str!("../../tests/golden/network-v1.tsv")));
        loads_whole(|| records(include_str!("../../tests/golden/automation-v1.tsv")));
    }

    #[test]
    fn following_gives_the_state_that_loading_does() {
        let all = Vec::from_iter(golden_v1().map(|it| (it.kind, it.body.unwrap())));
        let (mut followed, mut rng) = (State::default(), fastrand::Rng::with_seed(1));
        for _ in 0..20 {
            let mut changes =
                Vec::from_iter(all.iter().map(|(kind, body)| (*kind, &**body, rng.bool())));
            rng.shuffle(&mut changes);
            follow(&mut followed, changes.iter().copied()).unwrap();
            let mut loaded = State::default();
            changes.iter().filter(|it| !it.2).for_each(|it| load(&mut loaded, it.0, it.1).unwrap());
            assert!(followed == loaded);
        }
    }

    #[test]
    fn a_newer_record_is_told_from_a_damaged_one() {
        let load = |kind, body: &str| load(&mut State::default(), kind, body);
        assert!(matches!(load("task", r#"{"format":999,"record":0}"#), Err(Error::Newer)));
        assert!(matches!(load("wormhole", r#"{"format":1,"record":0}"#), Err(Error::Newer)));
        for Write { kind, body, .. } in golden_v1() {
            let body = body.unwrap();
            assert!(matches!(load(kind, &body[..body.len() / 2]), Err(Error::Damaged(_))));
        }
    }
}
