use std::collections::BTreeMap;

use aws::{Empty, events};
use control::automation::rules::{self, RuleSettings};
use control::network::Found;
use model::Name;
use model::automation::{Rule, Target, Timetable, id_of, name_of};
use serde_json::{Value, json};

use super::{check_bus, pattern, targets};
use crate::api::access::{Needs, roles};
use crate::api::automation::{arn, begins, list, resource, tags};
use crate::api::ecs::parameters::{check_batch, convert, text};
use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;

const SENDER: &str = "events.amazonaws.com";

fn id(name: &str, bus: &Option<String>) -> Result<Name> {
    check_bus(bus).and(Ok(id_of::<Rule>(name)))
}

fn show(call: &Call, rule: &Found<'_, Rule>) -> Value {
    json!({
        "Name": name_of::<Rule>(rule.id), "Arn": arn(call, rule.id), "EventPattern": rule.pattern,
        "ScheduleExpression": rule.timer.as_ref().map(|it| &it.timetable.expression), "State": rule.state,
        "Description": rule.description, "RoleArn": rule.role, "EventBusName": "default",
    })
}

impl Handler for events::PutRule {
    const TAKES: &str =
        "Description EventBusName EventPattern Name RoleArn ScheduleExpression State Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Rule>(call, &input.name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        input.role_arn.iter().for_each(|role| needs.pass_role(roles::role_arn(call, role), SENDER));
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, tags) = (id(&input.name, &input.event_bus_name)?, tags(&input.tags));
        let wants_reads =
            input.state == Some(events::RuleState::EnabledWithAllCloudtrailManagementEvents);
        refuse_any([("events for calls that only read", wants_reads)])?;
        let schedule = input.schedule_expression.filter(|it| !it.is_empty());
        let settings = RuleSettings {
            pattern: input
                .event_pattern
                .as_deref()
                .filter(|it| !it.is_empty())
                .map(pattern)
                .transpose()?,
            timetable: schedule.map(|it| Timetable::new(&it, None, (None, None))).transpose()?,
            state: input.state.unwrap_or(events::RuleState::Enabled).as_str().to_owned(),
            description: text("Description", input.description, 512)?,
            role: text("RoleArn", input.role_arn, 1600)?,
        };
        let rule_arn = Some(arn(&call, &id));
        call.write(move |tx| rules::put(tx, &id, settings, tags)).await?;
        Ok(events::PutRuleResponse { rule_arn })
    }
}

impl Handler for events::DescribeRule {
    const TAKES: &str = "EventBusName Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Rule>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let mut view = show(&call, &call.seen.get(&id(&input.name, &input.event_bus_name)?)?);
        view["CreatedBy"] = json!(call.account().id);
        reply(view)
    }
}

impl Handler for events::ListRules {
    const TAKES: &str = "EventBusName Limit NamePrefix NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_bus(&input.event_bus_name)?;
        let wanted = |it: &Found<'_, Rule>| {
            begins(name_of::<Rule>(it.id), &input.name_prefix).then(|| show(&call, it))
        };
        let (rules, token) = list(&call, (input.limit, &input.next_token), wanted)?;
        reply(json!({"Rules": rules, "NextToken": token}))
    }
}

impl Handler for events::ListRuleNamesByTarget {
    const TAKES: &str = "EventBusName Limit NextToken TargetArn";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_bus(&input.event_bus_name)?;
        let is_there = |it: &Target| it.document["Arn"] == input.target_arn;
        let wanted = |it: &Found<'_, Rule>| {
            it.targets.values().any(is_there).then(|| name_of::<Rule>(it.id).into())
        };
        let (names, token) = list(&call, (input.limit, &input.next_token), wanted)?;
        reply(json!({"RuleNames": names, "NextToken": token}))
    }
}

macro_rules! changes {
    ($($operation:ident, $takes:literal: $command:expr;)+) => {$(
        impl Handler for events::$operation {
            const TAKES: &str = $takes;

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                resource::<Rule>(call, &input.name)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let id = id(&input.name, &input.event_bus_name)?;
                call.write(move |tx| $command(tx, &id)).await.and(Ok(Empty {}))
            }
        }
    )+};
}

// `Force` is for rules that AWS manages, and there are none.
changes! {
    DeleteRule, "EventBusName Force Name": rules::delete;
    DisableRule, "EventBusName Name": |tx, id| rules::set_state(tx, id, Rule::DISABLED);
    EnableRule, "EventBusName Name": |tx, id| rules::set_state(tx, id, "ENABLED");
}

fn read_targets(call: &Call, input: &events::PutTargetsRequest) -> Result<BTreeMap<Name, Target>> {
    check_batch("Targets", &input.targets, 100)?;
    let rule = call.seen.get::<Rule>(&id(&input.rule, &input.event_bus_name)?)?;
    let read = |it: &events::Target| {
        Ok((it.id.as_str().into(), targets::read(call, it, json!(it), rule.role.as_ref())?))
    };
    input.targets.iter().map(read).collect()
}

impl Handler for events::PutTargets {
    const TAKES: &str = "EventBusName Rule Targets";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Rule>(call, &input.rule)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        read_targets(call, input)?
            .values()
            .try_for_each(|it| targets::add_needs(needs, call, it, SENDER))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (targets, id) = (read_targets(&call, &input)?, id_of::<Rule>(&input.rule));
        call.write(move |tx| rules::put_targets(tx, &id, targets)).await?;
        reply(json!({"FailedEntryCount": 0, "FailedEntries": []}))
    }
}

impl Handler for events::RemoveTargets {
    const TAKES: &str = "EventBusName Force Ids Rule";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Rule>(call, &input.rule)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("Ids", &input.ids, 100)?;
        let id = id(&input.rule, &input.event_bus_name)?;
        call.write(move |tx| rules::remove_targets(tx, &id, &input.ids)).await?;
        reply(json!({"FailedEntryCount": 0, "FailedEntries": []}))
    }
}

impl Handler for events::ListTargetsByRule {
    const TAKES: &str = "EventBusName Limit NextToken Rule";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Rule>(call, &input.rule)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let rule = call.seen.get::<Rule>(&id(&input.rule, &input.event_bus_name)?)?;
        let page =
            call.page(crate::api::paging::PageSize::HUNDRED, input.limit, &input.next_token)?;
        let (targets, token) = page.of(&rule.targets, |it| it.0.to_string());
        convert(
            &json!({"Targets": Vec::from_iter(targets.iter().map(|it| &it.1.document)), "NextToken": token}),
        )
    }
}
