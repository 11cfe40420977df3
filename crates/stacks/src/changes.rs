//! How a plan differs from what a stack has.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::order::Order;
use crate::plan::Plan;
use crate::records::{Action, Change, Detail, Instance, Output, Policy, Resource, Specification};
use crate::types::STACK_TAGS;
use crate::values::{at, has_unknown, is_same};
use crate::{Result, invalid};

pub type Resources = BTreeMap<String, Resource>;

pub fn current<'a>(resources: &'a Resources, name: &str) -> Option<&'a Instance> {
    resources.get(name)?.current.as_ref()
}

/// The changes in order, and the outputs as far as they can be foreseen.
pub fn foresee(plan: &Plan, resources: &Resources) -> Result<(Vec<Change>, Vec<Output>)> {
    let (subjects, mut changes) = (plan.subjects(), Vec::new());
    // What each logical id will stand for, with the attributes that its change puts in doubt.
    let mut kept = BTreeMap::<&str, (&Instance, Vec<&str>)>::new();
    let known = |kept: &BTreeMap<&str, (&Instance, Vec<&str>)>, name: &str, attribute: &str| {
        kept.get(name).filter(|it| !it.1.contains(&attribute)).map(|it| it.0.attribute(attribute))
    };
    let mut moved = BTreeSet::new();
    for (name, ..) in Order::of_creation(&subjects).sequence().into_iter().map(|it| subjects[it]) {
        let wanted = plan.specify(name, &|name, attribute| known(&kept, name, attribute))?;
        let home = predecessor(plan, resources, name, &wanted).filter(|it| moved.insert(*it));
        let mut change = Change {
            action: Action::Add,
            logical_id: name.to_owned(),
            physical_id: None,
            kind: wanted.kind.clone(),
            details: Vec::new(),
            is_retained: wanted.on_replacement != Policy::Delete,
            note: home.map(|it| format!("It takes the place of {it}.")).or(wanted.stand_in.clone()),
        };
        if let Some(own) = current(resources, home.unwrap_or(name)) {
            if own.specification.kind != wanted.kind {
                return Err(invalid(format!(
                    "{name} cannot change its type from {}. Give it a new logical id.",
                    own.specification.kind
                )));
            }
            (change.action, change.physical_id) = (Action::Modify, Some(own.id.clone()));
            change.details = differences(own, &wanted);
            if !change.details.iter().any(|it| it.replaces) {
                let changed =
                    Vec::from_iter(change.details.iter().filter_map(|it| it.name.as_deref()));
                kept.insert(
                    name,
                    (
                        own,
                        wanted
                            .of_type()
                            .map(|it| it.attributes_in_doubt(&changed))
                            .unwrap_or_default(),
                    ),
                );
            }
        }
        let is_change =
            change.action == Action::Add || home.is_some() || !change.details.is_empty();
        changes.extend(is_change.then_some(change));
    }
    for (name, own) in leaving(plan, resources).filter(|it| !moved.contains(it.0)) {
        let Specification { kind, on_deletion, .. } = &own.specification;
        changes.push(Change {
            action: Action::Remove,
            logical_id: name.to_owned(),
            physical_id: Some(own.id.clone()),
            kind: kind.clone(),
            details: Vec::new(),
            is_retained: *on_deletion != Policy::Delete,
            note: None,
        });
    }
    Ok((changes, plan.outputs(&|name, attribute| known(&kept, name, attribute))?))
}

pub fn leaving<'a>(
    plan: &Plan,
    resources: &'a Resources,
) -> impl Iterator<Item = (&'a str, &'a Instance)> {
    let all = resources.iter().filter(|it| !plan.resources.contains_key(it.0));
    all.filter_map(|(name, it)| Some((&**name, it.current.as_ref()?)))
}

/// A resource that is leaving, and holds what this new one needs for itself alone.
pub fn predecessor<'a>(
    plan: &Plan,
    resources: &'a Resources,
    name: &str,
    wanted: &Specification,
) -> Option<&'a str> {
    let claim = wanted
        .of_type()
        .map(|it| it.claim)
        .filter(|it| !it.is_empty() && current(resources, name).is_none())?;
    let holds = |own: &Specification| {
        own.kind == wanted.kind && at(&own.properties, claim) == at(&wanted.properties, claim)
    };
    leaving(plan, resources).find(|it| holds(&it.1.specification)).map(|it| it.0)
}

pub fn differences(own: &Instance, wanted: &Specification) -> Vec<Detail> {
    let had = &own.specification;
    let detail = |attribute: &str, name: Option<&str>, replaces, value: &Value| Detail {
        attribute: attribute.to_owned(),
        name: name.map(Into::into),
        replaces,
        is_dynamic: has_unknown(value),
    };
    if had.stand_in.is_some() != wanted.stand_in.is_some() {
        return vec![detail("Properties", None, true, &Value::Null)];
    }
    let earlier = || own.doubts.iter().chain([&had.properties]);
    let names =
        earlier().chain([&wanted.properties]).filter_map(Value::as_object).flat_map(|it| it.keys());
    let mut details = Vec::new();
    for name in BTreeSet::from_iter(names) {
        let value = &wanted.properties[name];
        if earlier().any(|it| !is_same(&it[name], value)) {
            let replaces = wanted
                .of_type()
                .is_some_and(|it| it.is_replaced_by(name, &had.properties, &wanted.properties));
            details.push(match &**name {
                STACK_TAGS | "Tags" => detail("Tags", None, false, value),
                _ => detail("Properties", Some(name), replaces, value),
            });
        }
    }
    let others = [
        ("Metadata", !has_unknown(&wanted.metadata) && had.metadata != wanted.metadata),
        ("DeletionPolicy", had.on_deletion != wanted.on_deletion),
        ("UpdateReplacePolicy", had.on_replacement != wanted.on_replacement),
        ("CreationPolicy", had.creation_policy != wanted.creation_policy),
        ("UpdatePolicy", had.update_policy != wanted.update_policy),
    ];
    details
        .extend(others.iter().filter(|it| it.1).map(|it| detail(it.0, None, false, &Value::Null)));
    details
}

/// Whether the difference is in the resource itself, and not only in how it is treated.
pub fn needs_calls(details: &[Detail]) -> bool {
    details.iter().any(|it| ["Properties", "Tags"].contains(&&*it.attribute))
}
