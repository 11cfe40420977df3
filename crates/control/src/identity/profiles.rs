//! Instance profiles. A profile's role says which clusters a launched machine may join.

use std::sync::Arc;

use model::Name;
use model::capacity::Ec2Tags;

use super::entities::Kind;
use super::{Head, NewHead, absent, check_free, key_of, taken, too_many};
use crate::{Result, State, Tx};

const KIND: &str = "instance profile";

#[derive(Clone, Debug, PartialEq)]
pub struct InstanceProfile {
    pub head: Head,
    pub role: Option<Name>,
}

pub fn create(tx: &mut Tx<'_>, new: NewHead) -> Result<Arc<InstanceProfile>> {
    if tx.profile(&new.name).is_ok() {
        return Err(taken(KIND, &new.name));
    }
    let head = new.into_head(tx, "HPIP", 128)?;
    Ok(tx.put(InstanceProfile { head, role: None }))
}

pub fn delete(tx: &mut Tx<'_>, name: &str) -> Result<()> {
    check_free(name, [("role", tx.profile(name)?.role.is_some())])?;
    tx.remove::<InstanceProfile>(&key_of(name));
    Ok(())
}

pub fn add_role(tx: &mut Tx<'_>, name: &str, role: &str) -> Result<()> {
    let (mut profile, role) = (tx.profile(name)?.clone(), tx.entity(Kind::Role, role)?);
    if profile.role.replace(role.head.name.clone()).is_some() {
        return Err(too_many("role in an instance profile", 1));
    }
    tx.put(profile);
    Ok(())
}

pub fn remove_role(tx: &mut Tx<'_>, name: &str, role: &str) -> Result<()> {
    let mut profile = tx.profile(name)?.clone();
    profile
        .role
        .take_if(|own| own.eq_ignore_ascii_case(role))
        .ok_or_else(|| absent("role", role))?;
    tx.put(profile);
    Ok(())
}

pub fn edit_tags(tx: &mut Tx<'_>, name: &str, change: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let mut profile = tx.profile(name)?.clone();
    profile.head.edit_tags(change)?;
    tx.put(profile);
    Ok(())
}

/// The name of the profile in a launch template or a launch configuration.
pub fn named_in(settings: &serde_json::Value) -> Option<&str> {
    let given = &settings["IamInstanceProfile"];
    let mut texts = [given, &given["Arn"], &given["Name"]].into_iter().filter_map(|it| it.as_str());
    texts.find(|text| !text.is_empty())?.rsplit('/').next()
}

impl State {
    pub fn profile(&self, name: &str) -> Result<&InstanceProfile> {
        self.profiles.get(&key_of(name)).map(Arc::as_ref).ok_or_else(|| absent(KIND, name))
    }

    pub fn profiles(&self) -> impl Iterator<Item = &InstanceProfile> {
        self.profiles.values().map(Arc::as_ref)
    }

    pub fn profiles_of<'a>(&'a self, role: &str) -> impl Iterator<Item = &'a InstanceProfile> {
        self.profiles()
            .filter(|each| each.role.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(role)))
    }
}
