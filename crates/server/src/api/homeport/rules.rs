//! Rules, schedules and functions with what has become of their deliveries, which AWS does not tell.

use aws::homeport;
use control::automation::Automation;
use model::automation::{Body, Destination, Target, Timer};

use crate::api::automation::arn;
use crate::api::ecs::views::time;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

fn spelt(target: &Target) -> String {
    let last = |id: &str| id.rsplit(['/', ':']).next().unwrap_or_default().to_owned();
    match &target.order.destination {
        Destination::Task(own) => {
            let revision = own.revision.map(|it| format!(":{it}")).unwrap_or_default();
            format!("task {}{revision} in {}", own.family, own.cluster)
        }
        Destination::Http { destination, .. } => format!("destination {}", last(destination)),
        Destination::LogGroup(name) => format!("log group {name}"),
        Destination::Function(id) => format!("function {}", last(id)),
        Destination::Bus => "the default bus".to_owned(),
    }
}

/// With only its latest entry, unless it was asked for by name.
fn show(call: &Call, record: &Automation, is_whole: bool) -> Option<homeport::Rule> {
    let own = |kind: &str, is_enabled, timer: Option<&Timer>| homeport::Rule {
        arn: arn(call, &record.id),
        name: record
            .id
            .split_once(['/'])
            .map_or(record.id.rsplit(':').next(), |it| Some(it.1))
            .unwrap_or_default()
            .trim_start_matches("default/")
            .to_owned(),
        kind: kind.to_owned(),
        is_enabled,
        schedule: timer.map(|it| it.timetable.expression.to_string()),
        time_zone: timer.and_then(|it| it.timetable.zone.clone()),
        next_at: time(timer.and_then(|it| it.next_at).filter(|_| is_enabled)),
        ..Default::default()
    };
    let mut view = match &record.body {
        Body::Rule(rule) => homeport::Rule {
            pattern: rule.pattern.as_ref().map(ToString::to_string),
            targets: rule.targets.values().map(spelt).collect(),
            ..own("rule", rule.is_enabled(), rule.timer.as_ref())
        },
        Body::Schedule(it) => homeport::Rule {
            targets: vec![spelt(&it.target)],
            ..own("schedule", it.is_enabled, Some(&it.timer))
        },
        Body::Function(_) => own("function", true, None),
        _ => return None,
    };
    view.waiting_count = call.seen.waiting_from(&record.id).count().try_into().unwrap_or(i32::MAX);
    let entries = call.seen.journal(&record.id).iter().take(if is_whole { usize::MAX } else { 1 });
    view.entries.extend(entries.map(|it| homeport::JournalEntry {
        at: time(it.at).unwrap_or_default(),
        outcome: it.outcome.to_string(),
        summary: it.summary.clone(),
        cause: it.cause.clone(),
        count: it.count.try_into().unwrap_or(i64::MAX),
    }));
    Some(view)
}

impl Handler for homeport::DescribeRules {
    const TAKES: &str = "name nextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page::<String>(PageSize::HUNDRED, None, &input.next_token)?;
        let later = call.seen.automations().filter(|it| page.after.as_deref() < Some(&*it.id));
        let views = later.filter_map(|it| Some((&it.id, show(&call, it, input.name.is_some())?)));
        let named = views.filter(|it| input.name.as_ref().is_none_or(|name| *name == it.1.name));
        let (found, next_token) = page.of(named, |it| it.0.to_string());
        Ok(homeport::DescribeRulesResponse {
            rules: found.into_iter().map(|it| it.1).collect(),
            next_token,
        })
    }
}
