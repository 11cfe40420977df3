//! Users and roles, which IAM calls entities, and the policies that they have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::capacity::Ec2Tags;
use model::iam::Policy;
use model::{Account, Arn, Name, named_enum};

use super::policies::PolicyKey;
use super::{Head, NewHead, absent, access_keys, check_free, check_name, key_of, taken, too_many};
use crate::{Error, Result, State, Tx};

/// Of each kind. Every one is read at every call.
const MOST_POLICIES: usize = 100;
const USUAL_SESSION_SECONDS: u32 = 3600;

named_enum! {
    Kind {
        User = "user",
        Role = "role",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entity {
    pub kind: Kind,
    pub head: Head,
    pub inline: BTreeMap<Name, Arc<Policy>>,
    pub attached: BTreeSet<PolicyKey>,
    /// The rest is only a role's.
    pub trust: Option<Arc<Policy>>,
    pub description: Option<String>,
    pub longest_session_seconds: u32,
    /// We made it and nobody has changed it, so a stack that makes its own can take its place.
    pub is_ready_made: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RoleSettings {
    pub trust: Option<Policy>,
    pub description: Option<String>,
    pub longest_session_seconds: Option<u32>,
}

impl Entity {
    pub fn arn(&self, account: &Account) -> String {
        self.head.arn(account, self.kind.as_str())
    }

    pub fn inline_policy(&self, name: &str) -> Result<(&Name, &Arc<Policy>)> {
        let found = self.inline.iter().find(|(each, _)| each.eq_ignore_ascii_case(name));
        found.ok_or_else(|| absent(&format!("{} policy", self.kind), name))
    }

    fn apply(&mut self, settings: RoleSettings) -> Result<()> {
        let seconds = settings.longest_session_seconds.unwrap_or(self.longest_session_seconds);
        if !(USUAL_SESSION_SECONDS..=43_200).contains(&seconds) {
            return Err(Error::invalid("MaxSessionDuration must be from 3600 to 43200."));
        }
        self.longest_session_seconds = seconds;
        self.trust = settings.trust.map(Arc::new).or(self.trust.take());
        self.description = settings.description.or(self.description.take());
        Ok(())
    }
}

pub fn create(
    tx: &mut Tx<'_>,
    kind: Kind,
    new: NewHead,
    settings: RoleSettings,
) -> Result<Arc<Entity>> {
    let head = new.into_head(tx, if kind == Kind::User { "HPUS" } else { "HPRO" }, 64)?;
    // Only under its very ARN, which is what the caller was allowed to create.
    let yields = |it: &Entity| {
        it.is_ready_made && (&it.head.name, &it.head.path) == (&head.name, &head.path)
    };
    if tx.entity(kind, &head.name).is_ok_and(|earlier| !yields(earlier)) {
        return Err(taken(kind.as_str(), &head.name));
    }
    let mut entity = Entity {
        kind,
        head,
        inline: BTreeMap::new(),
        attached: BTreeSet::new(),
        trust: None,
        description: None,
        longest_session_seconds: USUAL_SESSION_SECONDS,
        is_ready_made: false,
    };
    entity.apply(settings)?;
    Ok(tx.put(entity))
}

pub fn update_role(tx: &mut Tx<'_>, name: &str, settings: RoleSettings) -> Result<Arc<Entity>> {
    edit(tx, Kind::Role, name, |role| role.apply(settings))
}

pub fn delete(tx: &mut Tx<'_>, kind: Kind, name: &str) -> Result<()> {
    let entity = tx.entity(kind, name)?;
    check_free(
        name,
        [
            ("inline policies", !entity.inline.is_empty()),
            ("attached policies", !entity.attached.is_empty()),
            ("access keys", kind == Kind::User && tx.access_keys_of(name).next().is_some()),
            ("instance profiles", kind == Kind::Role && tx.profiles_of(name).next().is_some()),
        ],
    )?;
    tx.remove::<Entity>(&(kind, key_of(name)));
    Ok(())
}

/// With its keys and its policies.
pub fn remove_user(tx: &mut Tx<'_>, name: &str) -> Result<()> {
    tx.entity(Kind::User, name)?;
    let keys: Vec<_> = tx.access_keys_of(name).map(|key| key.id.clone()).collect();
    keys.iter().try_for_each(|id| access_keys::delete(tx, name, id))?;
    tx.remove::<Entity>(&(Kind::User, key_of(name)));
    Ok(())
}

pub fn put_policy(
    tx: &mut Tx<'_>,
    kind: Kind,
    name: &str,
    title: &str,
    policy: Policy,
) -> Result<()> {
    check_name(title, 128)?;
    let put = |entity: &mut Entity| {
        entity.inline.retain(|each, _| !each.eq_ignore_ascii_case(title));
        entity.inline.insert(title.into(), Arc::new(policy));
        Ok(())
    };
    edit(tx, kind, name, put).map(drop)
}

pub fn delete_policy(tx: &mut Tx<'_>, kind: Kind, name: &str, title: &str) -> Result<()> {
    let delete = |entity: &mut Entity| {
        entity.inline.remove(&entity.inline_policy(title)?.0.clone());
        Ok(())
    };
    edit(tx, kind, name, delete).map(drop)
}

pub fn attach(tx: &mut Tx<'_>, kind: Kind, name: &str, arn: &str) -> Result<()> {
    let key = tx.policy_at(arn)?.key();
    let attach = |entity: &mut Entity| {
        entity.attached.insert(key);
        Ok(())
    };
    edit(tx, kind, name, attach).map(drop)
}

pub fn detach(tx: &mut Tx<'_>, kind: Kind, name: &str, arn: &str) -> Result<()> {
    let key = tx.policy_at(arn)?.key();
    let detach = |entity: &mut Entity| match entity.attached.remove(&key) {
        true => Ok(()),
        false => Err(absent("attached policy", arn)),
    };
    edit(tx, kind, name, detach).map(drop)
}

pub fn edit_tags(
    tx: &mut Tx<'_>,
    kind: Kind,
    name: &str,
    change: impl FnOnce(&mut Ec2Tags),
) -> Result<()> {
    edit(tx, kind, name, |entity| entity.head.edit_tags(change)).map(drop)
}

fn edit(
    tx: &mut Tx<'_>,
    kind: Kind,
    name: &str,
    change: impl FnOnce(&mut Entity) -> Result<()>,
) -> Result<Arc<Entity>> {
    let mut entity = Entity { is_ready_made: false, ..Entity::clone(tx.entity(kind, name)?) };
    change(&mut entity)?;
    if entity.inline.len().max(entity.attached.len()) > MOST_POLICIES {
        return Err(too_many("inline policies, or of attached ones", MOST_POLICIES));
    }
    Ok(tx.put(entity))
}

impl State {
    pub fn entity(&self, kind: Kind, name: &str) -> Result<&Arc<Entity>> {
        self.entities.get(&(kind, key_of(name))).ok_or_else(|| absent(kind.as_str(), name))
    }

    /// In order of name, without regard to case.
    pub fn entities(&self, kind: Kind) -> impl Iterator<Item = &Arc<Entity>> {
        self.entities.values().filter(move |entity| entity.kind == kind)
    }

    /// By its ARN or, as in a task definition, its name.
    pub fn role(&self, text: &str) -> Option<&Arc<Entity>> {
        let Some(arn) = Arn::parse(text) else {
            let (path, name) = text.rsplit_once('/').unwrap_or(("", text));
            let is_there = |role: &&Arc<Entity>| {
                path.is_empty() || role.head.path.trim_matches('/') == path.trim_matches('/')
            };
            return self.entity(Kind::Role, name).ok().filter(is_there);
        };
        let (role, account) = (self.entity(Kind::Role, arn.name).ok()?, self.account()?);
        role.head.is_at(&arn, &account.id, "role").then_some(role)
    }

    /// Inline and attached.
    pub fn policies_of<'a>(&'a self, entity: &'a Entity) -> impl Iterator<Item = &'a Policy> {
        let attached = entity.attached.iter().filter_map(|key| self.policy(key)?.document());
        entity.inline.values().map(Arc::as_ref).chain(attached)
    }
}
