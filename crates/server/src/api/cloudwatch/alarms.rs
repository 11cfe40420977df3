use std::time::Duration;

use aws::{Empty, cloudwatch};
use control::automation::{self, alarms};
use control::network::Found;
use model::Timestamp;
use model::automation::alarm::{Criterion, Missing, Operator};
use model::automation::{Alarm, AlarmState, Outcome, id_of, name_of};
use model::metrics::{MetricStat, Query};
use serde_json::{Value, json};

use super::{metric, period, queries};
use crate::api::automation::{arn, begins, list, resource, tags, time};
use crate::api::ecs::parameters::{check_batch, convert, count, text};
use crate::api::ecs::views;
use crate::api::errors::{Result, invalid, unsupported};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;
use crate::api::{lambda, reply};

const LONGEST_SPAN: Duration = Duration::from_hours(7 * 24);

fn criterion(asked: &cloudwatch::PutMetricAlarmInput) -> Result<Criterion> {
    let (query, period) = match asked.metrics.as_deref().filter(|it| !it.is_empty()) {
        Some(all) => match &queries(all)?[..] {
            [(_, query, period)] if asked.metric_name.is_none() => (query.clone(), *period),
            _ => {
                return Err(invalid(
                    "Exactly one of Metrics returns data, and there is then no MetricName.",
                ));
            }
        },
        None => {
            let statistic =
                asked.statistic.map(|it| it.as_str()).xor(asked.extended_statistic.as_deref());
            let statistic = statistic
                .ok_or_else(|| invalid("Give one of Statistic and ExtendedStatistic."))?
                .parse()?;
            let metric = metric(
                asked.namespace.clone(),
                asked.metric_name.clone(),
                asked.dimensions.clone(),
            )?;
            (
                Query::of(MetricStat { metric, statistic, unit: asked.unit.clone() }),
                period(asked.period)?,
            )
        }
    };
    let periods = count("EvaluationPeriods", asked.evaluation_periods)?.unwrap_or(0);
    let needed = count("DatapointsToAlarm", asked.datapoints_to_alarm)?.unwrap_or(periods);
    if !(1..=periods).contains(&needed)
        || periods > 1440
        || period.as_secs() < 10
        || period * periods > LONGEST_SPAN
    {
        return Err(invalid(
            "An alarm has a Period of 10 s or more, 1 to 1440 EvaluationPeriods that span a week at most, and no more DatapointsToAlarm.",
        ));
    }
    if asked
        .evaluate_low_sample_count_percentile
        .as_ref()
        .is_some_and(|it| !["", "evaluate"].contains(&&**it))
    {
        return Err(unsupported("an EvaluateLowSampleCountPercentile other than evaluate"));
    }
    let operator = asked
        .comparison_operator
        .ok_or_else(|| invalid("ComparisonOperator is required."))?
        .as_str();
    let missing = Missing::parse(asked.treat_missing_data.as_deref().unwrap_or("missing"));
    Ok(Criterion {
        query,
        period_seconds: period.as_secs().try_into().unwrap_or(u32::MAX),
        periods,
        needed,
        operator: Operator::parse(operator).ok_or_else(|| unsupported(operator))?,
        threshold: asked.threshold.ok_or_else(|| invalid("Threshold is required."))?,
        missing: missing.ok_or_else(|| {
            invalid("TreatMissingData is breaching, notBreaching, ignore or missing.")
        })?,
    })
}

fn action(call: &Call, text: &str) -> Result<String> {
    match (text.split(':').nth(2), text.find(":resource/ecs/service/")) {
        (Some("lambda"), _) => Ok(lambda::id(call, text, &None)?.to_string()),
        (Some("autoscaling"), Some(at)) => Ok(text[at + 1..].to_owned()),
        _ => Err(unsupported(format_args!(
            "the action {text:.300}. An action is a service's scaling policy or a function, and a rule can match the alarm's events"
        ))),
    }
}

impl Handler for cloudwatch::PutMetricAlarm {
    const TAKES: &str = "ActionsEnabled AlarmActions AlarmDescription AlarmName ComparisonOperator \
        DatapointsToAlarm Dimensions EvaluateLowSampleCountPercentile EvaluationPeriods ExtendedStatistic \
        InsufficientDataActions MetricName Metrics Namespace OKActions Period Statistic Tags Threshold \
        TreatMissingData Unit";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Alarm>(call, &input.alarm_name)
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let (name, tags) = (&input.alarm_name, tags(&input.tags.take()));
        if !(1..=255).contains(&name.len())
            || name.contains(char::is_control)
            || json!(input).to_string().len() > 32 << 10
        {
            return Err(invalid(
                "AlarmName has 1 to 255 printable characters, and an alarm at most 32 KiB.",
            ));
        }
        let by_state = [
            (AlarmState::Ok, &input.ok_actions),
            (AlarmState::Alarm, &input.alarm_actions),
            (AlarmState::InsufficientData, &input.insufficient_data_actions),
        ];
        let actions = by_state
            .into_iter()
            .flat_map(|(state, all)| all.iter().flatten().map(move |it| (state, it)));
        let (id, now) = (id_of::<Alarm>(name), Timestamp::now());
        let own = Alarm {
            criterion: criterion(&input)?,
            actions: actions
                .map(|(state, it)| Ok((state, action(&call, it)?)))
                .collect::<Result<_>>()?,
            has_actions_enabled: input.actions_enabled != Some(false),
            document: json!(input),
            configured_at: now,
            state: AlarmState::InsufficientData,
            reason: "Unchecked: Initial alarm creation".to_owned(),
            since: now,
            held_until: None,
        };
        call.write(move |tx| alarms::put(tx, &id, own, tags)).await.and(Ok(Empty {}))
    }
}

fn show(call: &Call, own: &Found<'_, Alarm>) -> Value {
    let mut view = json!({"OKActions": [], "AlarmActions": [], "InsufficientDataActions": [], "Dimensions": []});
    let state = json!({
        "AlarmArn": arn(call, own.id), "ActionsEnabled": own.has_actions_enabled, "StateValue": own.state,
        "StateReason": own.reason, "StateUpdatedTimestamp": views::time(own.since),
        "StateTransitionedTimestamp": views::time(own.since), "AlarmConfigurationUpdatedTimestamp": views::time(own.configured_at),
    });
    let members = [&own.document, &state].into_iter().filter_map(Value::as_object).flatten();
    members.for_each(|(name, value)| view[name] = value.clone());
    view
}

fn wants_metric_alarms(types: &Option<Vec<cloudwatch::AlarmType>>) -> bool {
    types
        .as_ref()
        .is_none_or(|it| it.is_empty() || it.contains(&cloudwatch::AlarmType::MetricAlarm))
}

impl Handler for cloudwatch::DescribeAlarms {
    const TAKES: &str =
        "ActionPrefix AlarmNamePrefix AlarmNames AlarmTypes MaxRecords NextToken StateValue";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = input.alarm_names.unwrap_or_default();
        let wanted = |own: &Found<'_, Alarm>| {
            let name = name_of::<Alarm>(own.id);
            let lists = ["OKActions", "AlarmActions", "InsufficientDataActions"]
                .map(|it| own.document[it].as_array());
            let mut actions = lists.into_iter().flatten().flatten().filter_map(Value::as_str);
            let is_wanted = wants_metric_alarms(&input.alarm_types)
                && (names.is_empty() || names.iter().any(|it| it == name))
                && input.state_value.is_none_or(|it| it.as_str() == own.state.as_str())
                && (input.action_prefix.is_none()
                    || actions.any(|it| begins(it, &input.action_prefix)));
            (is_wanted && begins(name, &input.alarm_name_prefix)).then(|| show(&call, own))
        };
        let (all, token) = list(&call, (input.max_records, &input.next_token), wanted)?;
        reply(json!({"MetricAlarms": all, "CompositeAlarms": [], "NextToken": token}))
    }
}

impl Handler for cloudwatch::DescribeAlarmHistory {
    const TAKES: &str =
        "AlarmName AlarmTypes EndDate HistoryItemType MaxRecords NextToken ScanBy StartDate";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Alarm>(call, input.alarm_name.as_deref().unwrap_or("*"))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let alarms = call.seen.each::<Alarm>().map(|it| (name_of::<Alarm>(it.id), it.id));
        let alarms = alarms.filter(|it| {
            wants_metric_alarms(&input.alarm_types)
                && input.alarm_name.as_ref().is_none_or(|own| own == it.0)
        });
        let (is_ascending, mut items) = (
            input.scan_by == Some(cloudwatch::ScanBy::TimestampAscending),
            std::collections::BTreeMap::new(),
        );
        for (name, entry) in
            alarms.flat_map(|(name, id)| call.seen.journal(id).iter().map(move |it| (name, it)))
        {
            let kind = if entry.outcome == Outcome::Done { "StateUpdate" } else { "Action" };
            let is_within = Some(entry.at) >= time(input.start_date)
                && time(input.end_date).is_none_or(|end| entry.at <= end);
            if is_within && input.history_item_type.is_none_or(|it| it.as_str() == kind) {
                let order = if is_ascending { entry.at.0 } else { i64::MAX - entry.at.0 };
                items.insert(format!("{order:019} {name} {}", entry.summary), json!({
                    "AlarmName": name, "AlarmType": "MetricAlarm", "Timestamp": views::time(entry.at), "HistoryItemType": kind,
                    "HistorySummary": entry.summary, "HistoryData": json!({"reason": entry.cause}).to_string(),
                }));
            }
        }
        let (found, token) = call
            .page(PageSize::HUNDRED, input.max_records, &input.next_token)?
            .of(items, |it| it.0.clone());
        reply(
            json!({"AlarmHistoryItems": Vec::from_iter(found.into_iter().map(|it| it.1)), "NextToken": token}),
        )
    }
}

impl Handler for cloudwatch::SetAlarmState {
    const TAKES: &str = "AlarmName StateReason StateValue";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Alarm>(call, &input.alarm_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, state) = (id_of::<Alarm>(&input.alarm_name), convert(&input.state_value)?);
        let reason = text("StateReason", Some(input.state_reason), 1023)?.unwrap_or_default();
        call.write(move |tx| alarms::set_state(tx, &id, state, reason)).await.and(Ok(Empty {}))
    }
}

fn enable(tx: &mut control::Tx<'_>, id: &model::Name, is_on: bool) -> control::Result<()> {
    automation::edit(tx, id, |own: &mut Alarm, _| {
        own.has_actions_enabled = is_on;
        Ok(())
    })
}

/// As in CloudWatch, these pass over a name that no alarm has.
macro_rules! batches {
    ($($operation:ident: $command:expr;)+) => {$(
        impl Handler for cloudwatch::$operation {
            const TAKES: &str = "AlarmNames";

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                check_batch("AlarmNames", &input.alarm_names, 100)?;
                Ok(input.alarm_names.iter().map(|it| arn(call, &id_of::<Alarm>(it))).collect())
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let command: fn(&mut control::Tx<'_>, &model::Name) -> control::Result<()> = $command;
                let each = move |tx: &mut control::Tx<'_>| {
                    let ids = input.alarm_names.iter().filter_map(|it| Some(tx.alarm(it)?.id.clone()));
                    std::collections::BTreeSet::from_iter(ids).iter().try_for_each(|id| command(tx, id))
                };
                call.write(each).await.and(Ok(Empty {}))
            }
        }
    )+};
}

batches! {
    DeleteAlarms: automation::delete::<Alarm>;
    DisableAlarmActions: |tx, id| enable(tx, id, false);
    EnableAlarmActions: |tx, id| enable(tx, id, true);
}
