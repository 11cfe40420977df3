//! Canary, linear and blue/green deployments: their flags, and the second target group that they need.

use anyhow::{Result, bail, ensure};
use aws::{cloudwatch, ecs, homeport};
use serde_json::{Value, json};

use crate::cli::automation::Release;
use crate::commands::context::Context;
use crate::commands::output::warn;
use crate::files::App;

const CONFIGURATION: &str = "deploymentConfiguration";

pub fn apply_flags(app: &mut App, args: &Release) -> Result<()> {
    let strategy = [
        (args.canary.is_some(), "CANARY"),
        (args.linear.is_some(), "LINEAR"),
        (args.blue_green, "BLUE_GREEN"),
        (args.rolling, "ROLLING"),
    ];
    let names = Vec::from_iter(args.alarm.iter().filter(|it| !it.is_empty()));
    let alarms = json!({"alarmNames": names, "enable": !names.is_empty(), "rollback": true});
    let flags = [
        (
            "strategy",
            json!(strategy.into_iter().find_map(|(is_given, name)| is_given.then_some(name))),
        ),
        ("bakeTimeInMinutes", json!(args.bake)),
        ("canaryConfiguration/canaryPercent", json!(args.canary)),
        ("linearConfiguration/stepPercent", json!(args.linear)),
        ("alarms", json!((!args.alarm.is_empty()).then_some(alarms))),
    ];
    for (path, value) in flags.into_iter().filter(|it| !it.1.is_null()) {
        let own = app.settings.entry(CONFIGURATION).or_insert(Value::Null);
        *path.split('/').fold(own, |own, name| &mut own[name]) = value;
    }
    let given = app.settings.get(CONFIGURATION).cloned().unwrap_or(json!({}));
    Ok(serde_json::from_value::<model::release::Release>(given)?.check()?)
}

/// Fills in what depends on the service as it is, and makes the alternate groups that it lacks.
pub async fn supply(context: &Context, app: &mut App, args: &Release) -> Result<()> {
    let current = json!(super::network::current(context, app).await?);
    let given = Value::Object(app.settings.clone());
    let setting =
        |path: &str| given.pointer(path).or(current.pointer(path)).cloned().unwrap_or_default();
    let strategy = setting("/deploymentConfiguration/strategy");
    let step = match strategy.as_str() {
        Some("CANARY") => Some(("canaryConfiguration", "canaryBakeTimeInMinutes")),
        Some("LINEAR") => Some(("linearConfiguration", "stepBakeTimeInMinutes")),
        _ => None,
    };
    let has_hooks = current.pointer("/deploymentConfiguration/lifecycleHooks/0").is_some();
    if let Some(own) = app.settings.get_mut(CONFIGURATION).filter(|_| args.rolling && has_hooks) {
        own["lifecycleHooks"] = json!([]);
    }
    // UpdateService replaces such a part whole.
    if let (Some((part, time)), Some(own)) = (step, app.settings.get_mut(CONFIGURATION)) {
        let both = [&current, &given]
            .map(|it| it[CONFIGURATION][part].as_object().cloned().unwrap_or_default());
        own[part] = both
            .into_iter()
            .flatten()
            .chain(args.bake.map(|it| (time.to_owned(), it.into())))
            .collect();
    }

    let read = |all: Value| {
        serde_json::from_value::<Option<Vec<ecs::LoadBalancer>>>(all).map(Option::unwrap_or_default)
    };
    let (mut balancers, earlier) =
        (read(setting("/loadBalancers"))?, read(current["loadBalancers"].clone())?);
    ensure!(
        step.is_none() || !balancers.is_empty(),
        "a canary or a linear deployment needs a load balancer. Add --publish"
    );
    let is_staged = !(strategy.is_null() || strategy == "ROLLING");
    let takes_turns = |it: &ecs::LoadBalancer| {
        is_staged
            || earlier.iter().any(|old| {
                old.target_group_arn == it.target_group_arn && old.advanced_configuration.is_some()
            })
    };
    let mut lacking = Vec::from_iter(
        balancers.iter_mut().filter(|it| it.advanced_configuration.is_none() && takes_turns(it)),
    );
    if lacking.is_empty() || !(is_staged || super::network::is_published(app)) {
        return Ok(());
    }
    for own in &mut lacking {
        let request = homeport::AddAlternateTargetGroupRequest {
            cluster: context.cluster().named(),
            service: app.name().to_owned(),
            target_group_arn: own.target_group_arn.clone().unwrap_or_default(),
        };
        let made = context.cluster().call::<homeport::AddAlternateTargetGroup>(request).await?;
        let [listener] = &made.listener_arns[..] else {
            bail!("traffic can shift only for a container's port that is published once");
        };
        own.advanced_configuration = Some(ecs::AdvancedConfiguration {
            alternate_target_group_arn: Some(made.alternate_target_group_arn),
            production_listener_rule: Some(listener.clone()),
            ..Default::default()
        });
    }
    app.settings.insert("loadBalancers".to_owned(), json!(balancers));
    Ok(())
}

/// A deployment ignores an alarm that has gone off already, as one has just after a rollback.
pub async fn check_alarms(context: &Context, app: &App, is_forced: bool) -> Result<()> {
    let Some(current) = super::network::current(context, app).await? else { return Ok(()) };
    let given = app.settings.get(CONFIGURATION).and_then(|it| it.get("alarms")).cloned();
    let own =
        given.unwrap_or_else(|| json!(current.deployment_configuration.and_then(|it| it.alarms)));
    let own = serde_json::from_value::<Option<model::release::Alarms>>(own)?.filter(|it| it.enable);
    let Some(names) = own.map(|it| it.alarm_names).filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let request = cloudwatch::DescribeAlarmsInput {
        alarm_names: Some(names.clone()),
        max_records: Some(100),
        ..Default::default()
    };
    // One who may not see them can still deploy.
    let Ok(found) = context.cluster().call::<cloudwatch::DescribeAlarms>(request).await else {
        return Ok(());
    };
    for name in names {
        match found.metric_alarms.iter().flatten().find(|it| it.alarm_name.as_ref() == Some(&name))
        {
            None => warn(format!("the alarm {name} does not exist")),
            Some(it) => ensure!(
                is_forced || it.state_value != Some(cloudwatch::StateValue::Alarm),
                "the alarm {name} has gone off already, so it would not guard this deployment. Wait until it is OK, or pass --force"
            ),
        }
    }
    Ok(())
}
