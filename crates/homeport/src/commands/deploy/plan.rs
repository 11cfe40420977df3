//! What `deploy` would do to one service, and the doing of it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use aws::client::CallError;
use aws::{Operation, brief, ecs, tail};
use model::STOP_FIRST;
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::context::Context;
use crate::commands::definitions::{self, Registered};
use crate::commands::diff;
use crate::commands::output::count;
use crate::files::{self, App, Settings};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan<'a> {
    pub service: &'a str,
    /// Empty if there is nothing to do.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    /// It can never be placed, so it must not replace what runs.
    #[serde(skip)]
    pub obstacle: Option<String>,
    #[serde(skip)]
    steps: Steps<'a>,
}

struct Steps<'a> {
    app: &'a App,
    current: Option<ecs::Service>,
    /// The ARN of a revision that says the same as the file.
    same: Option<String>,
    log_groups: BTreeSet<String>,
    /// Only those that must be sent.
    settings: Settings,
    tags: Vec<ecs::Tag>,
}

impl<'a> Plan<'a> {
    pub async fn of(
        context: &Context,
        app: &'a App,
        has_cluster: bool,
        force: bool,
    ) -> Result<Self> {
        let found = if has_cluster {
            context.cluster().services(&[app.name().to_owned()]).await?
        } else {
            Vec::new()
        };
        let current =
            found.into_iter().find(|service| service.status.as_deref() != Some("INACTIVE"));
        let log_groups = definitions::missing_log_groups(context, app).await?;
        let changes = log_groups.iter().map(|name| format!("+ log group {name}")).collect();
        let steps = Steps {
            app,
            current: current.clone(),
            same: None,
            log_groups,
            settings: Settings::new(),
            tags: Vec::new(),
        };
        let mut plan =
            Self { service: app.name(), changes, warnings: Vec::new(), obstacle: None, steps };
        let wanted = Value::Object(app.settings.clone());
        let Some(current) = current else {
            plan.create(wanted.clone());
            plan.check_placement(context, wanted, has_cluster, false).await?;
            return Ok(plan);
        };

        let running =
            Registered::find(context, current.task_definition.as_deref().unwrap_or(app.name()))
                .await?;
        let differences =
            running.as_ref().map(|running| running.changes_to(app)).unwrap_or_default();
        let is_forced = force || current.condition() == "FAILED";
        if differences.is_empty() {
            plan.steps.same = running.as_ref().map(|each| each.arn.clone());
            plan.changes.extend(is_forced.then(|| "~ replace the tasks".to_owned()));
        }
        plan.changes.extend(differences);
        plan.update(&current, &wanted, is_forced)?;
        if current.condition() == "DEPLOYING"
            && !plan.replaces_tasks()
            && plan.steps.settings.contains_key("deploymentConfiguration")
        {
            plan.warnings.push("the deployment in progress keeps its strategy, times, hooks and alarms. --force starts it anew".to_owned());
        }
        if plan.replaces_tasks() || !plan.steps.settings.is_empty() {
            let ports = app.document.resources().ports;
            let shares_port = current.running_count > Some(0)
                && running.is_some_and(|old| !old.document.resources().ports.is_disjoint(&ports));
            let mut merged = json!({
            "capacityProviderStrategy": current.capacity_provider_strategy,
            "placementConstraints": current.placement_constraints,
            "schedulingStrategy": current.scheduling_strategy,
            "launchType": current.launch_type.filter(|_| wanted["capacityProviderStrategy"].is_null()),
            });
            app.settings.iter().for_each(|(key, value)| merged[key] = value.clone());
            if plan.check_placement(context, merged, true, shares_port).await?
                && plan.replaces_tasks()
            {
                plan.make_room(&current);
            }
        }
        Ok(plan)
    }

    pub fn check(&self) -> Result<()> {
        match &self.obstacle {
            Some(why) => bail!("{} cannot run, so nothing was changed. {why}", self.service),
            None => Ok(()),
        }
    }

    pub fn replaces_tasks(&self) -> bool {
        self.steps.same.is_none() || self.steps.settings.contains_key("forceNewDeployment")
    }

    fn create(&mut self, mut wanted: Value) {
        if wanted["schedulingStrategy"] != "DAEMON" && wanted["desiredCount"].is_null() {
            wanted["desiredCount"] = 1.into();
        }
        let breaker = &mut wanted["deploymentConfiguration"]["deploymentCircuitBreaker"];
        if breaker.is_null() {
            *breaker = json!({"enable": true, "rollback": true});
        }
        let size = wanted["desiredCount"]
            .as_i64()
            .map_or("a task on each host".to_owned(), |n| count(n, "task"));
        let images: Vec<_> =
            self.steps.app.document.container_definitions.iter().map(|each| &*each.image).collect();
        self.changes.push(format!(
            "+ service {}, with {size} of {}",
            self.service,
            images.join(", ")
        ));
        self.steps.settings = wanted.as_object().cloned().unwrap_or_default();
    }

    fn update(&mut self, current: &ecs::Service, wanted: &Value, is_forced: bool) -> Result<()> {
        let (old, changeable) = (json!(current), files::members(ecs::UpdateService::INPUT));
        for (key, value) in
            wanted.as_object().into_iter().flatten().filter(|(key, _)| *key != "tags")
        {
            let differences = diff::partial(key, &old[key], value);
            if differences.is_empty() {
                continue;
            }
            if changeable.iter().all(|member| member.name != key) {
                bail!(
                    "{key} of {0} cannot be changed. Leave it out, or `homeport rm {0}` first",
                    self.service
                );
            }
            self.changes.extend(differences);
            self.steps.settings.insert(key.clone(), value.clone());
        }
        // ECS takes a new strategy only with a new deployment.
        if is_forced || self.steps.settings.contains_key("capacityProviderStrategy") {
            self.steps.settings.insert("forceNewDeployment".to_owned(), true.into());
        }
        let tags: Option<Vec<ecs::Tag>> = serde_json::from_value(wanted["tags"].clone())?;
        self.steps.tags = tags
            .into_iter()
            .flatten()
            .filter(|tag| current.tags.iter().flatten().all(|old| old != tag))
            .collect();
        self.changes.extend(
            self.steps
                .tags
                .iter()
                .map(|tag| format!("+ tag {}: {}", json!(tag.key), json!(tag.value))),
        );
        Ok(())
    }

    /// Whether only a port that its own tasks hold is in the way.
    async fn check_placement(
        &mut self,
        context: &Context,
        settings: Value,
        has_cluster: bool,
        shares_port: bool,
    ) -> Result<bool> {
        if !has_cluster {
            self.warnings.push(
                "the cluster is new, so it has no host. Join one with `homeport agent`".to_owned(),
            );
            return Ok(false);
        }
        let wanted = settings["desiredCount"]
            .as_i64()
            .filter(|_| !shares_port && !self.steps.app.document.resources().ports.is_empty());
        let miss = match definitions::try_placement(context, self.steps.app, settings).await {
            Ok(trial) if trial.fitting_count > Some(0) => {
                let hosts = trial.fitting_count.unwrap_or(0);
                if wanted > Some(hosts.into()) {
                    self.warnings.push(format!("a fixed host port allows one task of {} on a host, and only {} can take one", self.service, count(hosts, "host")));
                }
                return Ok(false);
            }
            Ok(trial) => trial.nearest_miss.unwrap_or_default(),
            Err(CallError::Refused(error)) if !error.is_retryable() => {
                self.obstacle = Some(error.message);
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        };
        let is_own_port = shares_port && miss.reason.as_deref() == Some("RESOURCE:PORTS");
        if !is_own_port {
            let detail = miss.detail.unwrap_or_else(|| "The cluster has no host.".to_owned());
            self.warnings.push(format!(
                "no host has a place for a new task of {} now. {}",
                self.service,
                brief(&detail)
            ));
        }
        Ok(is_own_port)
    }

    /// By a tag, because a lower minimumHealthyPercent would let more tasks stop once there are more.
    fn make_room(&mut self, current: &ecs::Service) {
        let mut given = self.steps.tags.iter().chain(current.tags.iter().flatten());
        match given.find(|tag| tag.key.as_deref() == Some(STOP_FIRST)) {
            Some(tag) if tag.value.as_deref() == Some("false") => {
                self.obstacle = Some(format!(
                    "Its fixed host port leaves no room for a new task, and its tag {STOP_FIRST} is false."
                ));
                return;
            }
            Some(_) => {}
            None => {
                self.steps.tags.push(ecs::Tag {
                    key: Some(STOP_FIRST.to_owned()),
                    value: Some("true".to_owned()),
                });
                self.changes.push(format!("+ tag {STOP_FIRST}: true"));
            }
        }
        self.warnings.push(format!(
            "{} has a fixed host port, which leaves no room for a new task beside the old. The old \
             one stops first, so that port is down for a moment",
            self.service
        ));
    }

    pub async fn apply(self, context: &Context) -> Result<ecs::Service> {
        let (Steps { app, current, same, log_groups, mut settings, tags }, cluster) =
            (self.steps, context.cluster());
        definitions::create_log_groups(context, log_groups).await?;
        if same.is_none() {
            let arn = Some(definitions::register(context, app).await?);
            context.out.say(format!("{}: deploying {}", self.service, tail(&arn)));
            settings.insert("taskDefinition".to_owned(), arn.into());
        }
        let Some(current) = current else {
            settings.extend([
                ("cluster".to_owned(), cluster.name.into()),
                ("serviceName".to_owned(), self.service.into()),
            ]);
            return Ok(cluster
                .call::<ecs::CreateService>(serde_json::from_value(settings.into())?)
                .await?
                .service
                .unwrap_or_default());
        };
        if !tags.is_empty() {
            let resource_arn = current.service_arn.clone().unwrap_or_default();
            cluster
                .call::<ecs::TagResource>(ecs::TagResourceRequest { resource_arn, tags })
                .await?;
        }
        if settings.is_empty() {
            return Ok(current);
        }
        settings.insert("service".to_owned(), self.service.into());
        Ok(cluster.update(self.service, serde_json::from_value(settings.into())?).await?)
    }
}
