use aws::EpochSeconds;
use serde_json::{Value, json};
use stacks::operations::execution_status;
use stacks::records::{Action, Change, ChangeSet, Event, OnFailure, Resource, Settings, Stack};

use crate::api::handler::Call;

/// `aws cloudformation deploy` looks for these words.
const NO_CHANGES: &str = "The submitted information didn't contain changes. Submit different information to create a change set.";

fn time(millis: i64) -> EpochSeconds {
    EpochSeconds::from_millis(millis)
}

/// Adds the stack's name and id.
pub fn within(call: &Call, stack: &Stack, mut shown: Value) -> Value {
    (shown["StackName"], shown["StackId"]) = (json!(stack.name), json!(call.stack_arn(stack)));
    shown
}

pub fn summary(call: &Call, own: &Stack, description: &str) -> Value {
    let shown = json!({
        "StackStatus": own.status, "StackStatusReason": own.reason, description: own.settings.description,
        "CreationTime": time(own.created_at), "LastUpdatedTime": own.updated_at.map(time), "DeletionTime": own.deleted_at.map(time),
    });
    within(call, own, shown)
}

pub fn stack(call: &Call, own: &Stack) -> Value {
    let mut shown = summary(call, own, "Description");
    let outputs = own.outputs.iter().map(|it| {
        json!({"OutputKey": it.key, "OutputValue": it.value, "Description": it.description, "ExportName": it.export})
    });
    shown["Outputs"] = json!((!own.outputs.is_empty()).then(|| Value::from_iter(outputs)));
    shown["DisableRollback"] = json!(own.operation.on_failure == OnFailure::DoNothing);
    (shown["EnableTerminationProtection"], shown["RoleARN"]) =
        (json!(own.is_protected), json!(own.settings.role));
    with_settings(shown, &own.settings)
}

pub fn with_settings(mut shown: Value, own: &Settings) -> Value {
    let parameters = own.arguments.iter().map(|it| {
        let shown = |value: &String| if it.is_hidden { "****".to_owned() } else { value.clone() };
        json!({"ParameterKey": it.key, "ParameterValue": shown(&it.value), "ResolvedValue": it.resolved.as_ref().map(shown)})
    });
    shown["Parameters"] = json!((!own.arguments.is_empty()).then(|| Value::from_iter(parameters)));
    shown["Tags"] =
        own.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
    (shown["Capabilities"], shown["NotificationARNs"]) = (json!(own.capabilities), json!([]));
    shown
}

pub fn event(call: &Call, stack: &Stack, number: u64, own: &Event) -> Value {
    let shown = json!({
        "EventId": format!("{}-{number}", stack.id), "Timestamp": time(own.at), "ClientRequestToken": own.token,
        "LogicalResourceId": own.logical_id, "PhysicalResourceId": own.physical_id, "ResourceType": own.kind,
        "ResourceStatus": own.status, "ResourceStatusReason": own.reason,
    });
    within(call, stack, shown)
}

/// `when` is what this call names the time.
pub fn resource(name: &str, own: &Resource, when: &str) -> Value {
    json!({
        "LogicalResourceId": name, "PhysicalResourceId": own.physical_id(), "ResourceType": own.kind,
        "ResourceStatus": own.status, "ResourceStatusReason": own.reason, when: time(own.updated_at),
    })
}

pub fn change_set_arn(call: &Call, own: &ChangeSet) -> String {
    call.account().arn("cloudformation", format_args!("changeSet/{}/{}", own.name, own.id))
}

pub fn change_set(call: &Call, stack: &Stack, own: &ChangeSet) -> Value {
    let shown = json!({
        "ChangeSetId": change_set_arn(call, own), "ChangeSetName": own.name, "Description": own.description,
        "CreationTime": time(own.created_at), "ExecutionStatus": execution_status(stack, own),
        "Status": if own.changes.is_some() { "CREATE_COMPLETE" } else { "FAILED" },
        "StatusReason": own.changes.is_none().then_some(NO_CHANGES),
    });
    within(call, stack, shown)
}

pub fn change(own: &Change) -> Value {
    let replaces = own.details.iter().filter(|it| it.replaces).map(|it| !it.is_dynamic).max();
    let details = own.details.iter().map(|it| {
        let target = json!({"Attribute": it.attribute, "Name": it.name, "RequiresRecreation": if it.replaces { "Always" } else { "Never" }});
        let (evaluation, source) = if it.is_dynamic { ("Dynamic", "ResourceReference") } else { ("Static", "DirectModification") };
        json!({"Target": target, "Evaluation": evaluation, "ChangeSource": source})
    });
    let fate = if own.is_retained { "Retain" } else { "Delete" };
    let change = json!({
        "Action": own.action, "LogicalResourceId": own.logical_id, "PhysicalResourceId": own.physical_id, "ResourceType": own.kind,
        "Replacement": (own.action == Action::Modify).then(|| replaces.map_or("False", |is_sure| if is_sure { "True" } else { "Conditional" })),
        "PolicyAction": replaces.map(|_| format!("ReplaceAnd{fate}")).or((own.action == Action::Remove).then(|| fate.to_owned())),
        "Scope": std::collections::BTreeSet::from_iter(own.details.iter().map(|it| &it.attribute)),
        "Details": Value::from_iter(details), "Note": own.note,
    });
    json!({"Type": "Resource", "ResourceChange": change})
}
