//! The events that a batch of changes amounts to. The committer stores their deliveries with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws::encoding::for_event;
use aws::{Operation, ecs};
use control::automation::matching::Matcher;
use control::automation::{Automation, alarms};
use control::clusters::ClusterId;
use control::instances::Instance;
use control::services::{self, Kind, Rollout, Service};
use control::tasks::Task;
use control::{Change, Delta, State};
use model::automation::{Alarm, Causes, Delivery};
use model::{Account, InstanceId, Timestamp};
use serde_json::{Value, json};

use super::{Influences, Rules};
use crate::api::ecs::names::{Names, provider_arn};
use crate::api::ecs::views;

type EventKind = (&'static str, &'static str);

const TASK: EventKind = ("aws.ecs", "ECS Task State Change");
const INSTANCE: EventKind = ("aws.ecs", "ECS Container Instance State Change");
const HEALTH: EventKind = ("aws.ecs", "ECS Container Instance Health Change");
const DEPLOYMENT: EventKind = ("aws.ecs", "ECS Deployment State Change");
const SERVICE: EventKind = ("aws.ecs", "ECS Service Action");
const ALARM: EventKind = ("aws.cloudwatch", "CloudWatch Alarm State Change");

#[derive(Default)]
pub struct Herald {
    rules: Rules,
    pub influences: Arc<Influences>,
    /// The kinds that some rule of this matcher may match. No other is made.
    wanted: Option<(Arc<Matcher>, BTreeSet<EventKind>)>,
}

impl Herald {
    /// `state` is as the changes have left it.
    pub fn tell(&mut self, state: &State, changes: &[Change]) -> Vec<Delivery> {
        let Some((matcher, account)) = self.rules.of(state).zip(state.account()) else {
            return Vec::new();
        };
        self.wanted.take_if(|(known, _)| !Arc::ptr_eq(known, &matcher));
        let (matcher, wanted) = self.wanted.get_or_insert_with(|| {
            let is_wanted = |(source, kind): &EventKind| {
                let event = json!({"source": source, "detail-type": kind});
                matcher.may_match(&event, &|name| event.get(name).is_none())
            };
            let all = [TASK, INSTANCE, HEALTH, DEPLOYMENT, SERVICE, ALARM];
            (matcher.clone(), all.into_iter().filter(is_wanted).collect())
        });
        let (hosts, found) = Default::default();
        let mut telling =
            Telling { state, account, matcher, wanted, influences: &self.influences, hosts, found };
        for change in changes {
            telling.change(change);
        }
        for (id, causes) in std::mem::take(&mut telling.hosts) {
            state.instance_anywhere(id).and_then(|host| telling.instance(host, &causes));
        }
        telling.found
    }
}

/// Its methods give `None` as soon as there is nothing more to tell.
struct Telling<'a> {
    state: &'a State,
    account: &'a Account,
    matcher: &'a Matcher,
    wanted: &'a BTreeSet<EventKind>,
    influences: &'a Influences,
    /// Those whose connection or free resources have changed. Each is told of once.
    hosts: BTreeMap<InstanceId, Causes>,
    found: Vec<Delivery>,
}

impl<'a> Telling<'a> {
    fn change(&mut self, change: &Change) -> Option<()> {
        match change {
            Change::Task(Delta { before, after }) => self.task(before.as_deref(), after.as_ref()?),
            Change::Instance(Delta { before, after: Some(after) }) => {
                if before.as_ref().is_none_or(|it| it.version != after.version) {
                    self.instance(after, &Causes::default());
                }
                (before.as_ref()?.runtime.status != after.runtime.status)
                    .then(|| self.health(after))?
            }
            Change::Connection(delta) => {
                self.hosts.insert(delta.either()?.instance, Causes::default()).map(drop)
            }
            Change::Service(Delta { before, after: Some(after) }) => {
                self.deployments(before.as_deref(), after);
                self.service(before.as_deref(), after)
            }
            Change::Automation(Delta { before, after }) => {
                self.alarm(before.as_ref()?, after.as_ref()?)
            }
            _ => None,
        }
    }

    fn names(&self, kind: EventKind, cluster: ClusterId) -> Option<Names<'a>> {
        let cluster =
            self.state.cluster_with_id(cluster).filter(|_| self.wanted.contains(&kind))?;
        Some(Names { account: self.account, cluster: cluster.name.to_string() })
    }

    fn emit(&mut self, kind: EventKind, arn: String, detail: Value, causes: &Causes) -> Option<()> {
        let influence = causes.is_empty().then(|| self.influences.on(&arn)).flatten();
        let causes = influence.as_ref().unwrap_or(causes);
        let event = super::event(self.account, kind, &[arn], detail);
        self.found.extend(self.matcher.route(&event, causes, Timestamp::now()));
        Some(())
    }

    /// As in AWS, nothing is told of what runs a function.
    fn task(&mut self, before: Option<&Task>, task: &Task) -> Option<()> {
        fn gist(task: &Task) -> impl PartialEq {
            let containers = Vec::from_iter(task.containers.iter().map(|it| it.status));
            (task.status, task.instance, task.is_draining(), task.health(), containers)
        }
        if task.function().is_some() || before.is_some_and(|it| gist(it) == gist(task)) {
            return None;
        }
        let causes = task.trigger.as_ref().map(|it| it.causes.clone()).unwrap_or_default();
        let holds = |it: &Task| it.instance.filter(|_| it.is_live());
        if before.and_then(holds) != holds(task) && self.wanted.contains(&INSTANCE) {
            self.hosts.extend(task.instance.map(|id| (id, causes.clone())));
        }
        let names = self.names(TASK, task.cluster)?;
        let view = views::task(&names, self.state, task, false).ok()?;
        let detail = detail::<ecs::DescribeTasks>("tasks", json!(view));
        self.emit(TASK, names.task_arn(task.id), detail, &causes)
    }

    fn instance(&mut self, host: &Instance, causes: &Causes) -> Option<()> {
        let names = self.names(INSTANCE, host.cluster)?;
        let view = views::instance(&names, self.state, host, false);
        let mut detail =
            detail::<ecs::DescribeContainerInstances>("containerInstances", json!(view));
        detail["clusterArn"] = names.cluster_arn().into();
        self.emit(INSTANCE, names.instance_arn(host.id), detail, causes)
    }

    fn health(&mut self, host: &Instance) -> Option<()> {
        let names = self.names(HEALTH, host.cluster)?;
        let (view, health) = (
            views::instance(&names, self.state, host, false),
            views::instance_health(self.state, host),
        );
        let mut checks = json!(health.details);
        let shape = ecs::DescribeContainerInstances::OUTPUT
            .at("containerInstances")
            .at("")
            .at("healthStatus");
        for_event(shape.at("details"), &mut checks, &|_| false);
        let detail = json!({
            "clusterArn": names.cluster_arn(), "containerInstanceArn": view.container_instance_arn,
            "ec2InstanceId": view.ec2_instance_id, "capacityProviderName": view.capacity_provider_name,
            "overallStatus": health.overall_status, "healthChecks": checks,
        });
        self.emit(HEALTH, names.instance_arn(host.id), detail, &Causes::default())
    }

    fn deployments(&mut self, before: Option<&Service>, service: &Service) -> Option<()> {
        let names =
            self.names(DEPLOYMENT, service.cluster).filter(|_| service.kind != Kind::External)?;
        // A failure comes before the rollback that it causes.
        for own in service.deployments.iter().rev() {
            if before
                .and_then(|it| it.deployment(own.id))
                .is_some_and(|it| it.rollout == own.rollout)
            {
                continue;
            }
            let detail = json!({
                "eventType": if own.rollout == Rollout::Failed { "ERROR" } else { "INFO" },
                "eventName": format!("SERVICE_DEPLOYMENT_{}", own.rollout),
                "clusterArn": names.cluster_arn(), "deploymentId": own.id.to_string(),
                "updatedAt": own.updated_at.to_the_millisecond(), "reason": views::rollout_reason(own),
            });
            self.emit(DEPLOYMENT, names.service_arn(&service.name), detail, &Causes::default());
        }
        Some(())
    }

    fn service(&mut self, before: Option<&Service>, service: &Service) -> Option<()> {
        let (names, mut actions) = (self.names(SERVICE, service.cluster)?, Vec::new());
        if before.is_some_and(|it| it.desired_count != service.desired_count) {
            actions.push((
                "INFO",
                "SERVICE_DESIRED_COUNT_UPDATED",
                json!({"desiredCount": service.desired_count}),
            ));
        }
        let last_told = before.and_then(|it| it.events.first()).map(|it| it.id);
        for event in service.events.iter().take_while(|it| Some(it.id) != last_told) {
            let text = event.message.split_once(") ").unwrap_or_default().1;
            if text == services::STEADY {
                let name = if service.kind == Kind::External {
                    "TASKSET_STEADY_STATE"
                } else {
                    "SERVICE_STEADY_STATE"
                };
                actions.push(("INFO", name, json!({})));
                let providers = Vec::from_iter(
                    service.strategy.providers().map(|it| provider_arn(self.account, it)),
                );
                let more =
                    (!providers.is_empty()).then(|| json!({"capacityProviderArns": providers}));
                actions.extend(more.map(|more| ("INFO", "CAPACITY_PROVIDER_STEADY_STATE", more)));
            } else if text == services::BACKING_OFF {
                actions.push(("WARN", "SERVICE_TASK_START_IMPAIRED", json!({})));
            } else if text.starts_with(services::UNPLACED) {
                actions.push((
                    "ERROR",
                    "SERVICE_TASK_PLACEMENT_FAILURE",
                    json!({"reason": services::placement_reason(text)}),
                ));
            }
        }
        for (level, name, mut detail) in actions {
            (detail["eventType"], detail["eventName"]) = (level.into(), name.into());
            detail["clusterArn"] = names.cluster_arn().into();
            detail["createdAt"] = Timestamp::now().to_the_millisecond().into();
            self.emit(SERVICE, names.service_arn(&service.name), detail, &Causes::default());
        }
        Some(())
    }

    fn alarm(&mut self, before: &Automation, after: &Automation) -> Option<()> {
        let (before, after) = (before.as_kind::<Alarm>()?, after.as_kind::<Alarm>()?);
        let detail =
            (before.state != after.state).then(|| alarms::change(after.id, &before, &after))?;
        self.emit(ALARM, model::automation::arn(self.account, after.id), detail, &Causes::default())
    }
}

/// Of one item of a list in an operation's reply.
fn detail<O: Operation>(list: &str, mut view: Value) -> Value {
    for_event(O::OUTPUT.at(list).at(""), &mut view, &|_| false);
    view.as_object_mut().and_then(|members| members.remove("tags"));
    view["updatedAt"] = Timestamp::now().to_the_millisecond().into();
    view
}
