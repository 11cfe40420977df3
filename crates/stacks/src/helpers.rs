//! The resources that CDK adds by itself, to do with Lambda what Homeport does natively.

use std::collections::BTreeMap;

use crate::plan::Planned;
use crate::types::{self, GROUP};
use crate::values::text;

const FUNCTION: &str = "AWS::Lambda::Function";
const DRAINS: &str = "Not created: this is part of CDK's drain hook, and Homeport drains the group's hosts by itself.";
const SERVES: &str = "Not created: Homeport does this CDK function's work by itself.";

/// Gives each of them its note, and each group that had a drain hook its `drains`.
pub fn recognize(all: &mut BTreeMap<String, Planned>) {
    let needed = |by: &Planned, kind: &str| {
        by.needs
            .iter()
            .filter_map(|it| all.get_key_value(it))
            .find(|it| it.1.kind == kind)
            .map(|it| it.0)
    };
    let needing = |name: &String, kind: &'static str| {
        Vec::from_iter(all.iter().filter(|it| it.1.kind == kind && it.1.needs.contains(name)))
    };
    let (mut notes, mut drained) = (Vec::new(), Vec::new());
    for (name, own) in all.iter() {
        if own.kind.starts_with("Custom::") && types::find(&own.kind).is_some() {
            notes.extend(needed(own, FUNCTION).map(|it| (it.clone(), SERVES)));
        }
        let drain_hook = || {
            let (group, topic) = (needed(own, GROUP)?, needed(own, "AWS::SNS::Topic")?);
            let [(subscription, planned)] = needing(topic, "AWS::SNS::Subscription")[..] else {
                return None;
            };
            let function = needed(planned, FUNCTION)?;
            let code = text(&all.get(function)?.outline["Code"]["ZipFile"]);
            let permissions =
                needing(function, "AWS::Lambda::Permission").into_iter().map(|it| it.0);
            let parts = [name, topic, subscription, function].into_iter().chain(permissions);
            let is_cdks =
                function.contains("DrainECSHook") && code.contains("complete_lifecycle_action");
            is_cdks.then(|| (group.clone(), Vec::from_iter(parts.map(|it| (it.clone(), DRAINS)))))
        };
        if let Some((group, parts)) =
            (own.kind == "AWS::AutoScaling::LifecycleHook").then(drain_hook).flatten()
        {
            notes.extend(parts);
            drained.push(group);
        }
    }
    for (name, note) in notes {
        all.entry(name).and_modify(|it| it.stand_in = Some(note.to_owned()));
    }
    for name in drained {
        all.entry(name).and_modify(|it| it.drains = true);
    }
}
