//! What a host may do. No policy adds to it.

use std::sync::Arc;
use std::time::Duration;

use control::identity::entities::Kind;
use control::identity::hosts::Berth;
use control::tasks::Task;
use model::Arn;

use super::sessions::Session;
use super::{Judge, Principal, Question};
use crate::api::ecs::names::{CLUSTER, INSTANCE, TASK};
use crate::api::logs::group_arn;

const JOIN: &str = "homeport:JoinCluster";
const REGISTER: &str = "ecs:RegisterContainerInstance";

pub const ACTIONS: [&str; 18] = [
    JOIN,
    REGISTER,
    "ecs:DiscoverPollEndpoint",
    "ecs:GetTaskProtection",
    "ecs:ListTagsForResource",
    "ecs:Poll",
    "ecs:StartTelemetrySession",
    "ecs:SubmitTaskStateChange",
    "ecs:UpdateContainerInstancesState",
    "ecs:UpdateTaskProtection",
    "homeport:AnswerExecSession",
    "homeport:PollInvocation",
    "homeport:PollNetwork",
    "homeport:ResolveTaskSecrets",
    "homeport:RotateHostKey",
    "homeport:SubmitInvocationResult",
    "homeport:SubmitTaskLogs",
    "logs:DescribeLogStreams",
];

pub fn token_may(judge: &Judge<'_>, berth: &Berth, question: &Question<'_>) -> bool {
    question.action == JOIN || (question.action == REGISTER && key_may(judge, berth, question))
}

pub fn key_may(judge: &Judge<'_>, berth: &Berth, question: &Question<'_>) -> bool {
    let (state, Question { action, resource, .. }) = (judge.state, question);
    let is_own = |arn: Arn<'_>| {
        let is_in_cluster = berth.instance.is_some() && arn.parent == berth.cluster.as_deref();
        match arn.kind {
            CLUSTER => berth.cluster.as_deref() == Some(arn.name),
            INSTANCE => is_in_cluster && arn.name.parse().ok() == berth.instance,
            TASK => {
                let task = arn.name.parse().ok().and_then(|id| state.task_anywhere(id));
                // In the pool it is of another cluster.
                let is_in = |task: &Task| {
                    state.cluster_with_id(task.cluster).map(|it| &*it.name) == arn.parent
                };
                berth.instance.is_some()
                    && task.is_some_and(|task| task.instance == berth.instance && is_in(task))
            }
            _ => false,
        }
    };
    match *action {
        JOIN => false,
        // The registration itself is held to the key's cluster.
        REGISTER => berth.instance.is_some() || profile_allows(judge, berth, question),
        "ecs:DiscoverPollEndpoint" | "homeport:RotateHostKey" => true,
        // Its task may be in the history by now, so the handler decides.
        "homeport:SubmitTaskLogs" => true,
        "logs:DescribeLogStreams" => {
            let tasks = berth.instance.into_iter().flat_map(|id| state.live_tasks_on(id));
            let definitions = tasks.filter_map(|task| state.definition(&task.definition));
            let containers = definitions.flat_map(|each| &each.document.container_definitions);
            let mut groups = containers.filter_map(|each| each.log_option("awslogs-group"));
            groups.any(|name| group_arn(judge.account, name) == *resource)
        }
        _ => ACTIONS.contains(action) && Arn::parse(resource).is_some_and(is_own),
    }
}

fn profile_allows(judge: &Judge<'_>, berth: &Berth, question: &Question<'_>) -> bool {
    let Some(name) = &berth.profile else { return true };
    let role = judge.state.profile(name).ok().and_then(|profile| profile.role.as_ref());
    role.and_then(|role| judge.state.entity(Kind::Role, role).ok()).is_some_and(|role| {
        let name = berth.machine.unwrap_or_default().to_string();
        let principal =
            Principal::Role(role.clone(), Arc::new(Session::new(role, name, Duration::ZERO)));
        let judge = Judge { principal: &principal, ..*judge };
        judge.check(&Question { tags: judge.tags_of(question.resource), ..*question }).is_ok()
    })
}
