//! Rules, scaling and releases, as the command line and the console show them.

use serde::Serialize;

use super::{Cluster, Result};
use crate::{application_autoscaling as scaling, ecs, homeport, tail};

const NAMESPACE: &str = "ecs";

/// One service's.
#[derive(Serialize)]
pub struct Scaling {
    pub service: String,
    pub target: scaling::ScalableTarget,
    pub policies: Vec<scaling::ScalingPolicy>,
    pub actions: Vec<scaling::ScheduledAction>,
    /// The latest first.
    pub activities: Vec<scaling::ScalingActivity>,
}

impl Cluster<'_> {
    /// Rules, schedules and functions, which are of no cluster. Those that are named come whole.
    pub async fn rules(&self, name: Option<&str>) -> Result<Vec<homeport::Rule>> {
        let (mut all, mut next_token) = (Vec::new(), None);
        loop {
            let request = homeport::DescribeRulesRequest { name: name.map(Into::into), next_token };
            let page = self.call::<homeport::DescribeRules>(request).await?;
            all.extend(page.rules);
            next_token = page.next_token;
            if next_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// What Application Auto Scaling calls a service.
    pub fn resource_id(&self, service: &str) -> String {
        format!("service/{}/{service}", self.name)
    }

    /// Of one service, or of all that scale.
    pub async fn scaling(&self, service: Option<&str>) -> Result<Vec<Scaling>> {
        let (mut all, prefix) = (Vec::new(), self.resource_id(""));
        let mut request = scaling::DescribeScalableTargetsRequest {
            service_namespace: NAMESPACE.into(),
            resource_ids: service.map(|name| vec![self.resource_id(name)]),
            ..Default::default()
        };
        loop {
            let page = self.call::<scaling::DescribeScalableTargets>(request.clone()).await?;
            for target in page.scalable_targets.into_iter().flatten() {
                if let Some(service) = target.resource_id.strip_prefix(&prefix) {
                    all.push(self.scaling_of(service.to_owned(), target).await?);
                }
            }
            request.next_token = page.next_token;
            if request.next_token.is_none() {
                return Ok(all);
            }
        }
    }

    async fn scaling_of(
        &self,
        service: String,
        target: scaling::ScalableTarget,
    ) -> Result<Scaling> {
        macro_rules! ask {
            ($operation:ident, $request:ident { $($name:ident: $value:expr),* }) => {{
                let (service_namespace, resource_id) = (NAMESPACE.into(), Some(target.resource_id.clone()));
                let request = scaling::$request { service_namespace, resource_id, $($name: $value,)* ..Default::default() };
                self.call::<scaling::$operation>(request).await?
            }};
        }
        let policies =
            ask!(DescribeScalingPolicies, DescribeScalingPoliciesRequest {}).scaling_policies;
        let actions =
            ask!(DescribeScheduledActions, DescribeScheduledActionsRequest {}).scheduled_actions;
        let done = ask!(
            DescribeScalingActivities,
            DescribeScalingActivitiesRequest { include_not_scaled_activities: Some(true) }
        );
        Ok(Scaling {
            service,
            target,
            policies: policies.unwrap_or_default(),
            actions: actions.unwrap_or_default(),
            activities: done.scaling_activities.unwrap_or_default(),
        })
    }

    /// Its latest service deployment.
    pub async fn release(&self, service: &ecs::Service) -> Result<ecs::ServiceDeployment> {
        let Some(arn) = service.current_service_deployment.clone() else {
            return Ok(Default::default());
        };
        let request = ecs::DescribeServiceDeploymentsRequest { service_deployment_arns: vec![arn] };
        let found =
            self.call::<ecs::DescribeServiceDeployments>(request).await?.service_deployments;
        Ok(found.into_iter().flatten().next().unwrap_or_default())
    }
}

impl Scaling {
    /// A line for each policy and each scheduled action.
    pub fn methods(&self) -> Vec<String> {
        let policies = self.policies.iter().map(|it| {
            let Some(own) = &it.target_tracking_scaling_policy_configuration else {
                let alarms = Vec::from_iter(it.alarms.iter().flatten().map(|it| &*it.alarm_name));
                return format!("steps on the alarms [{}]", alarms.join(", "));
            };
            let custom = own
                .customized_metric_specification
                .as_ref()
                .and_then(|it| it.metric_name.as_deref());
            let predefined =
                own.predefined_metric_specification.as_ref().map(|it| &*it.predefined_metric_type);
            let metric = predefined.or(custom).unwrap_or(&it.policy_name);
            format!("{} at {}", metric.trim_start_matches("ECSServiceAverage"), own.target_value)
        });
        let actions = self
            .actions
            .iter()
            .map(|it| format!("{} on {}", it.scheduled_action_name, it.schedule));
        policies.chain(actions).collect()
    }
}

impl homeport::Rule {
    pub fn condition(&self) -> &str {
        let latest = self.entries.first().map(|it| &*it.outcome);
        match latest {
            _ if !self.is_enabled => "DISABLED",
            // Deliveries that succeed leave no entry, so only those that wait show trouble that lasts.
            Some(own @ ("RETRYING" | "LIMITED")) if self.waiting_count > 0 => own,
            _ if self.schedule.is_some() && self.next_at.is_none() => "COMPLETED",
            _ => "ACTIVE",
        }
    }

    /// What sets it off.
    pub fn trigger(&self) -> String {
        let zone = self.time_zone.iter().filter(|it| *it != "UTC");
        Vec::from_iter(self.schedule.iter().chain(zone).chain(&self.pattern).map(String::as_str))
            .join(" ")
    }
}

impl homeport::JournalEntry {
    pub fn told(&self) -> String {
        let times = if self.count > 1 { format!(" ({} times)", self.count) } else { String::new() };
        format!("{}{times}. {}", self.summary, self.cause)
    }
}

impl ecs::ServiceDeployment {
    /// Such as `10%`. Empty for a rolling one, whose tasks all get the same.
    pub fn traffic_of(&self, deployment: &ecs::Deployment) -> String {
        let mut all =
            self.source_service_revisions.iter().flatten().chain(&self.target_service_revision);
        let own = all.find(|it| tail(&it.arn) == tail(&deployment.id));
        own.and_then(|it| it.requested_production_traffic_weight)
            .map(|it| format!("{it}%"))
            .unwrap_or_default()
    }

    /// The id of the hook at which it waits for somebody.
    pub fn pause(&self) -> Option<&str> {
        let mut hooks =
            self.lifecycle_hook_details.iter().flatten().filter(|_| self.lifecycle_stage.is_some());
        hooks
            .find(|it| it.status == Some(ecs::DeploymentLifecycleHookStatus::AwaitingAction))?
            .hook_id
            .as_deref()
    }
}
