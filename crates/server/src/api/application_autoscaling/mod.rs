//! Application Auto Scaling, for the desired count of ECS's services.

mod actions;
mod policies;
mod targets;

use std::collections::BTreeMap;

use aws::application_autoscaling as api;
use control::automation::scaling;
use control::network::Found;
use model::Name;
use model::automation::{ScalableTarget, name_of};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::access::Needs;
use super::automation::arn;
use super::ecs::parameters::convert;
use super::errors::{Result, invalid, unsupported};
use super::handler::{Call, Route};
use super::paging::PageSize;

const NAMESPACE: &str = "ecs";
const DIMENSION: &str = "ecs:service:DesiredCount";
const NOT_FOUND: &str = "ObjectNotFoundException";

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<api::DeleteScalingPolicy>(),
        Route::to::<api::DeleteScheduledAction>(),
        Route::to::<api::DeregisterScalableTarget>(),
        Route::to::<api::DescribeScalableTargets>(),
        Route::to::<api::DescribeScalingActivities>(),
        Route::to::<api::DescribeScalingPolicies>(),
        Route::to::<api::DescribeScheduledActions>(),
        Route::to::<api::PutScalingPolicy>(),
        Route::to::<api::PutScheduledAction>(),
        Route::to::<api::RegisterScalableTarget>(),
    ]
}

/// A request's cluster and service.
macro_rules! named {
    ($input:expr) => {
        super::service(&$input.service_namespace, &$input.scalable_dimension, &$input.resource_id)
    };
}
use named;

fn check_kind(namespace: &str, dimension: Option<&str>) -> Result<()> {
    match (namespace, dimension.unwrap_or(DIMENSION)) {
        (NAMESPACE, DIMENSION) => Ok(()),
        (NAMESPACE, other) | (other, _) => {
            Err(unsupported(format_args!("scaling {other:.100}, but only {DIMENSION}")))
        }
    }
}

fn service<'t>(namespace: &str, dimension: &str, resource: &'t str) -> Result<(&'t str, &'t str)> {
    check_kind(namespace, Some(dimension))?;
    let both = resource.strip_prefix("service/").and_then(|it| it.split_once('/'));
    both.filter(|it| model::is_valid_name(it.0) && model::is_valid_name(it.1))
        .ok_or_else(|| invalid("ResourceId looks like service/CLUSTER/SERVICE."))
}

fn id((cluster, service): (&str, &str)) -> Name {
    scaling::target_id(cluster, service)
}

fn resource(call: &Call, named: (&str, &str)) -> Result<Vec<String>> {
    Ok(vec![arn(call, &id(named))])
}

/// Whoever sets scaling up must be allowed to do by hand what it does.
fn add_needs(needs: &mut Needs, call: &Call, (cluster, service): (&str, &str)) {
    needs.also("ecs:UpdateService", call.account().service_arn(cluster, service));
}

/// Of a policy or a scheduled action, whose `kind` is as AWS spells it.
fn part_arn(call: &Call, target: &ScalableTarget, kind: &str, name: &str) -> String {
    let (own, label) = (
        scaling::policy_id(target, name),
        if kind == "scalingPolicy" { "policyName" } else { "scheduledActionName" },
    );
    let number = model::uuid(model::network::digest(&own).into());
    call.account().arn(
        "autoscaling",
        format_args!("{kind}:{number}:{}", own.replacen(":policyName/", &format!(":{label}/"), 1)),
    )
}

fn check_name(what: &str, name: &str) -> Result<()> {
    let is_valid = (1..=256).contains(&name.len()) && !name.contains(char::is_control);
    is_valid
        .then_some(())
        .ok_or_else(|| invalid(format!("{what} has 1 to 256 printable characters.")))
}

/// What a Describe call asks for.
struct Filter<'a> {
    namespace: &'a str,
    dimension: Option<&'a str>,
    resources: Vec<String>,
    page: (Option<i32>, &'a Option<String>),
}

macro_rules! filter {
    ($input:ident, $resources:expr) => {
        super::Filter {
            namespace: &$input.service_namespace,
            dimension: $input.scalable_dimension.as_deref(),
            resources: $resources.into_iter().collect(),
            page: ($input.max_results, &$input.next_token),
        }
    };
}
use filter;

impl Filter<'_> {
    /// `items` gives a target's, each with a key to sort by.
    fn list<T: DeserializeOwned>(
        &self,
        call: &Call,
        member: &str,
        items: impl Fn(&Found<'_, ScalableTarget>) -> Vec<(String, Value)>,
    ) -> Result<T> {
        check_kind(self.namespace, self.dimension)?;
        let mut all = BTreeMap::new();
        for target in call.seen.each::<ScalableTarget>() {
            let resource = name_of::<ScalableTarget>(target.id);
            if self.resources.is_empty() || self.resources.iter().any(|it| it == resource) {
                for (key, mut view) in items(&target) {
                    (view["ServiceNamespace"], view["ScalableDimension"]) =
                        (NAMESPACE.into(), DIMENSION.into());
                    view["ResourceId"] = resource.into();
                    all.insert(format!("{key} {resource}"), view);
                }
            }
        }
        let (found, token) =
            call.page(PageSize::FIFTY, self.page.0, self.page.1)?.of(all, |it| it.0.clone());
        convert(
            &json!({member: Vec::from_iter(found.into_iter().map(|it| it.1)), "NextToken": token}),
        )
    }
}

fn is_listed(names: &Option<Vec<String>>, name: &String) -> bool {
    names.as_ref().is_none_or(|all| all.is_empty() || all.contains(name))
}
