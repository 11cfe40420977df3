//! Security groups and their rules.

use model::Name;
use model::capacity::{Ec2Tags, check_ec2_tags};
use model::network::balancing::LoadBalancer;
use model::network::vpc::*;

use super::vpcs::{IN_USE, ids, same_vpc, tasks};
use super::{add, check_unused, edit, new_id, remove};
use crate::{Error, Result, Tx};

pub const DEFAULT_GROUP: &str = "default";
/// Each is a line of every concerned host's firewall.
const MOST_RULES: usize = 1000;

/// As in EC2, it lets everything out and nothing in.
pub fn create(
    tx: &mut Tx<'_>,
    vpc: &str,
    name: &str,
    description: &str,
    tags: Ec2Tags,
) -> Result<Name> {
    let vpc = tx.find::<Vpc>(vpc)?.id.clone();
    if !(1..=255).contains(&name.len()) || description.len() > 255 || name.starts_with("sg-") {
        return Err(Error::invalid(
            "A group's name and description have up to 255 characters, and its name cannot begin with sg-.",
        ));
    }
    if tx.group_named(&vpc, name).is_some() {
        let message = format!("The security group '{name}' already exists for VPC '{vpc}'.");
        return Err(Error::Coded("InvalidGroup.Duplicate", message));
    }
    let (name, description) = (name.to_owned(), description.to_owned());
    let group = add(tx, tags, SecurityGroup { vpc, name, description, rules: Vec::new() })?;
    let to_anywhere = Permission::everything(true, Peer::Range(Ipv4Net::default().into()));
    authorize(tx, &group, vec![(to_anywhere, None)], &Ec2Tags::new()).and(Ok(group))
}

pub fn delete(tx: &mut Tx<'_>, id: &str) -> Result<()> {
    let found = tx.find::<SecurityGroup>(id)?;
    if found.name == DEFAULT_GROUP {
        return Err(Error::Coded("CannotDelete", format!("{id} is its VPC's default group.")));
    }
    let (own, peer) = (found.id, Peer::Group(found.id.clone()));
    let groups =
        ids::<SecurityGroup>(tx, |it| it.rules.iter().any(|rule| rule.permission.peer == peer));
    let users = tasks(tx, |it| it.security_groups.contains(own))
        .chain(ids::<LoadBalancer>(tx, |it| it.security_groups.contains(own)))
        .chain(groups.into_iter().filter(|other| other != own));
    check_unused(IN_USE, id, users)?;
    remove::<SecurityGroup>(tx, id)
}

/// Each permission has a description. Returns the new rules.
pub fn authorize(
    tx: &mut Tx<'_>,
    group: &str,
    asked: Vec<(Permission, Option<String>)>,
    tags: &Ec2Tags,
) -> Result<Vec<SecurityRule>> {
    let (mut own, mut added) = (tx.find::<SecurityGroup>(group)?.body.clone(), Vec::new());
    check_ec2_tags(tags)?;
    if own.rules.len() + asked.len() > MOST_RULES {
        let message = format!("A security group can have {MOST_RULES} rules at most.");
        return Err(Error::Coded("RulesPerSecurityGroupLimitExceeded", message));
    }
    for (permission, description) in asked {
        if let Peer::Group(other) = &permission.peer {
            same_vpc(&own.vpc, &tx.find::<SecurityGroup>(other)?.vpc, other)?;
        }
        if let Some(same) = own.rules.iter().find(|rule| rule.permission == permission) {
            let message = format!("The specified rule already exists, as {}.", same.id);
            return Err(Error::Coded("InvalidPermission.Duplicate", message));
        }
        let rule =
            SecurityRule { id: new_id(tx, "sgr-"), permission, description, tags: tags.clone() };
        own.rules.push(rule.clone());
        added.push(rule);
    }
    let replace = |stored: &mut SecurityGroup| {
        *stored = own;
        Ok(())
    };
    edit(tx, group, replace).and(Ok(added))
}

/// Rules go by their ids, or by what they permit.
pub fn revoke(
    tx: &mut Tx<'_>,
    group: &str,
    is_egress: bool,
    ids: &[String],
    asked: &[Permission],
) -> Result<()> {
    edit(tx, group, |own: &mut SecurityGroup| {
        let has = |id: &String| {
            own.rules.iter().any(|it| *it.id == **id && it.permission.is_egress == is_egress)
        };
        if let Some(id) = ids.iter().find(|id| !has(id)) {
            let message = format!("The security group rule '{id:.200}' does not exist.");
            return Err(Error::Coded("InvalidSecurityGroupRuleId.NotFound", message));
        }
        if !asked.iter().all(|each| own.rules.iter().any(|rule| rule.permission == *each)) {
            return Err(no_such_rule());
        }
        own.rules.retain(|rule| {
            !asked.contains(&rule.permission) && !ids.contains(&rule.id.to_string())
        });
        Ok(())
    })
}

/// The rule keeps its id, its direction and its tags.
pub fn modify(
    tx: &mut Tx<'_>,
    group: &str,
    id: &str,
    (permission, description): (Permission, Option<String>),
) -> Result<()> {
    let earlier = tx.find::<SecurityGroup>(group)?.rules.iter().find(|it| *it.id == *id).cloned();
    let is_egress = earlier.as_ref().is_some_and(|it| it.permission.is_egress);
    revoke(tx, group, is_egress, &[id.to_owned()], &[])?;
    let tags = earlier.map(|it| it.tags).unwrap_or_default();
    authorize(tx, group, vec![(Permission { is_egress, ..permission }, description)], &tags)?;
    edit(tx, group, |own: &mut SecurityGroup| {
        own.rules.last_mut().into_iter().for_each(|it| it.id = id.into());
        Ok(())
    })
}

pub fn set_descriptions(
    tx: &mut Tx<'_>,
    group: &str,
    asked: Vec<(Permission, Option<String>)>,
) -> Result<()> {
    edit(tx, group, |own: &mut SecurityGroup| {
        for (permission, description) in asked {
            own.rules
                .iter_mut()
                .find(|it| it.permission == permission)
                .ok_or_else(no_such_rule)?
                .description = description;
        }
        Ok(())
    })
}

fn no_such_rule() -> Error {
    Error::Coded(
        "InvalidPermission.NotFound",
        "The specified rule does not exist in this security group.".to_owned(),
    )
}

pub fn edit_rule_tags(tx: &mut Tx<'_>, id: &str, change: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let absent = || {
        Error::Coded(
            "InvalidSecurityGroupRuleId.NotFound",
            format!("The rule '{id:.200}' does not exist."),
        )
    };
    let group = ids::<SecurityGroup>(tx, |it| it.rules.iter().any(|rule| *rule.id == *id)).pop();
    edit(tx, &group.ok_or_else(absent)?, |own: &mut SecurityGroup| {
        let rule = own.rules.iter_mut().find(|rule| *rule.id == *id).ok_or_else(absent)?;
        change(&mut rule.tags);
        Ok(check_ec2_tags(&rule.tags)?)
    })
}
