//! EventBridge Scheduler.

use aws::scheduler::{self, ScheduleState};
use control::automation;
use control::automation::schedules::{self, CONFLICT, DEFAULT_GROUP};
use control::network::Found;
use model::automation::{Schedule, ScheduleGroup, Target, Timer, Timetable, id_of, name_of};
use model::{Name, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use super::access::Needs;
use super::automation::{arn, begins, list, resource, tags, time};
use super::ecs::parameters::{client_token, convert, text};
use super::ecs::views;
use super::errors::{Result, invalid};
use super::events::targets;
use super::handler::{Call, Handler, Route, any_resource};
use super::reply;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<scheduler::CreateSchedule>(),
        Route::to::<scheduler::CreateScheduleGroup>(),
        Route::to::<scheduler::DeleteSchedule>(),
        Route::to::<scheduler::DeleteScheduleGroup>(),
        Route::to::<scheduler::GetSchedule>(),
        Route::to::<scheduler::GetScheduleGroup>(),
        Route::to::<scheduler::ListScheduleGroups>(),
        Route::to::<scheduler::ListSchedules>(),
        Route::to::<scheduler::UpdateSchedule>(),
    ]
}

fn id(group: &Option<String>, name: &str) -> Name {
    id_of::<Schedule>(&format!("{}/{name}", group.as_deref().unwrap_or(DEFAULT_GROUP)))
}

/// It is a rule's but for its tags, which come as {"key", "value"} or as a map.
fn target(call: &Call, asked: &scheduler::Target) -> Result<Target> {
    let mut own = json!(asked);
    own["Id"] = "target".into();
    if let Some(all) = own.pointer_mut("/EcsParameters/Tags") {
        let given = asked.ecs_parameters.iter().flat_map(|it| it.tags.iter().flatten());
        let pairs = given.flat_map(|map| {
            match [["key", "value"], ["Key", "Value"]].iter().find(|it| map.contains_key(it[0])) {
                Some([key, value]) => Vec::from_iter(map.get(*key).zip(map.get(*value))),
                None => map.iter().collect(),
            }
        });
        *all = pairs.map(|(key, value)| json!({"Key": key, "Value": value})).collect();
    }
    targets::read(call, &convert(&own)?, json!(asked), None)
}

/// CreateSchedule and UpdateSchedule take the same.
fn schedule(call: &Call, input: &impl Serialize) -> Result<Schedule> {
    let mut input: scheduler::CreateScheduleInput = convert(input)?;
    let client_token = client_token(input.client_token.take(), 64)?;
    text("Description", input.description.clone(), 512)?;
    text("KmsKeyArn", input.kms_key_arn.clone(), 2048)?;
    let window = &input.flexible_time_window;
    if (window.mode == scheduler::FlexibleTimeWindowMode::Flexible)
        != window.maximum_window_in_minutes.is_some_and(|it| it > 0)
    {
        return Err(invalid("MaximumWindowInMinutes goes with the Mode FLEXIBLE, which needs it."));
    }
    let zone = input.schedule_expression_timezone.get_or_insert_with(|| "UTC".into()).clone();
    let timetable = Timetable::new(
        &input.schedule_expression,
        Some(zone),
        (time(input.start_date), time(input.end_date)),
    )?;
    let action =
        *input.action_after_completion.get_or_insert(scheduler::ActionAfterCompletion::None);
    let (now, target) = (Timestamp::now(), target(call, &input.target)?);
    Ok(Schedule {
        timer: Timer::new(timetable, now, true),
        is_enabled: *input.state.get_or_insert(ScheduleState::Enabled) == ScheduleState::Enabled,
        target: Target { document: Value::Null, ..target },
        deletes_itself: action == scheduler::ActionAfterCompletion::Delete,
        document: json!(input),
        client_token,
        modified_at: now,
    })
}

fn show(call: &Call, own: &Found<'_, Schedule>) -> Value {
    let mut view = own.document.clone();
    (view["Arn"], view["GroupName"]) =
        (arn(call, own.id).into(), json!(name_of::<Schedule>(own.id).split('/').next()));
    (view["CreationDate"], view["LastModificationDate"]) =
        (json!(views::time(own.created_at)), json!(views::time(own.modified_at)));
    view
}

macro_rules! puts {
    ($($operation:ident: $command:path;)+) => {$(
        impl Handler for scheduler::$operation {
            const TAKES: &str = "ActionAfterCompletion ClientToken Description EndDate FlexibleTimeWindow \
                GroupName KmsKeyArn Name ScheduleExpression ScheduleExpressionTimezone StartDate State Target";

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                Ok(vec![arn(call, &id(&input.group_name, &input.name))])
            }

            fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
                targets::add_needs(needs, call, &target(call, &input.target)?, "scheduler.amazonaws.com")
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                automation::check_name("schedule group", input.group_name.as_deref().unwrap_or(DEFAULT_GROUP))?;
                let (id, own) = (id(&input.group_name, &input.name), schedule(&call, &input)?);
                let answer = reply(json!({"ScheduleArn": arn(&call, &id)}));
                call.write(move |tx| $command(tx, &id, own)).await.and(answer)
            }
        }
    )+};
}

puts! {
    CreateSchedule: schedules::create;
    UpdateSchedule: schedules::update;
}

impl Handler for scheduler::GetSchedule {
    const TAKES: &str = "GroupName Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn(call, &id(&input.group_name, &input.name))])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        reply(show(&call, &call.seen.get(&id(&input.group_name, &input.name))?))
    }
}

impl Handler for scheduler::DeleteSchedule {
    const TAKES: &str = "ClientToken GroupName Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn(call, &id(&input.group_name, &input.name))])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id(&input.group_name, &input.name);
        call.write(move |tx| automation::delete::<Schedule>(tx, &id))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for scheduler::ListSchedules {
    const TAKES: &str = "GroupName MaxResults NamePrefix NextToken State";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let wanted = |it: &Found<'_, Schedule>| {
            let (group, name) = name_of::<Schedule>(it.id).split_once('/')?;
            let is_wanted = input.group_name.as_ref().is_none_or(|own| own == group)
                && input.state.is_none_or(|own| (own == ScheduleState::Enabled) == it.is_enabled);
            (is_wanted && begins(name, &input.name_prefix)).then(|| show(&call, it))
        };
        let (all, token) = list(&call, (input.max_results, &input.next_token), wanted)?;
        convert(&json!({"Schedules": all, "NextToken": token}))
    }
}

fn show_group(call: &Call, name: &str, created_at: Option<Timestamp>) -> Value {
    let (arn, at) = (arn(call, &id_of::<ScheduleGroup>(name)), views::time(created_at));
    json!({"Name": name, "Arn": arn, "State": "ACTIVE", "CreationDate": at, "LastModificationDate": at})
}

impl Handler for scheduler::CreateScheduleGroup {
    const TAKES: &str = "ClientToken Name Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<ScheduleGroup>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        automation::check_name("schedule group", &input.name)?;
        if input.name == DEFAULT_GROUP {
            return Err(aws::Error::new(CONFLICT, "The schedule group default exists.").into());
        }
        let (id, tags) = (id_of::<ScheduleGroup>(&input.name), tags(&input.tags));
        let (answer, client_token) = (
            reply(json!({"ScheduleGroupArn": arn(&call, &id)})),
            client_token(input.client_token, 64)?,
        );
        let own = ScheduleGroup { client_token };
        let create = move |tx: &mut control::Tx<'_>| match tx.get::<ScheduleGroup>(&id) {
            Ok(earlier) if own.client_token.is_some() && *earlier == own => Ok(()),
            _ => automation::create(tx, &id, tags, own, CONFLICT),
        };
        call.write(create).await.and(answer)
    }
}

impl Handler for scheduler::GetScheduleGroup {
    const TAKES: &str = "Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<ScheduleGroup>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = (input.name != DEFAULT_GROUP)
            .then(|| call.seen.get::<ScheduleGroup>(&id_of::<ScheduleGroup>(&input.name)));
        reply(show_group(&call, &input.name, own.transpose()?.map(|it| it.created_at)))
    }
}

impl Handler for scheduler::DeleteScheduleGroup {
    const TAKES: &str = "ClientToken Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<ScheduleGroup>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of::<ScheduleGroup>(&input.name);
        call.write(move |tx| schedules::delete_group(tx, &id)).await.and(Ok(Default::default()))
    }
}

impl Handler for scheduler::ListScheduleGroups {
    const TAKES: &str = "MaxResults NamePrefix NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let made = call
            .seen
            .each::<ScheduleGroup>()
            .map(|it| (name_of::<ScheduleGroup>(it.id), Some(it.created_at)));
        let all = std::collections::BTreeMap::from_iter(made.chain([(DEFAULT_GROUP, None)]));
        let page =
            call.page(super::paging::PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let (found, token) = page
            .of(all.into_iter().filter(|it| begins(it.0, &input.name_prefix)), |it| {
                it.0.to_owned()
            });
        let groups =
            Vec::from_iter(found.into_iter().map(|(name, at)| show_group(&call, name, at)));
        reply(json!({"ScheduleGroups": groups, "NextToken": token}))
    }
}
