//! Canary, linear and blue/green deployments: their flags, and the second target group that they need.

use anyhow::{Result, bail, ensure};
use aws::{ecs, homeport};
use serde_json::{Value, json};

use crate::cli::automation::Release;
use crate::commands::context::Context;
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
