//! The users and roles that one command makes. They are ordinary ones afterwards.

use std::sync::Arc;

use model::Account;
use model::iam::Policy;
use serde_json::{Value, json};

use super::entities::{self, Entity, Kind, RoleSettings};
use super::{NewHead, builtin};
use crate::secrets::manager::Secret;
use crate::{Result, Tx};

pub const EXECUTION_ROLE: &str = "ecsTaskExecutionRole";
/// The service that assumes a task's roles.
pub const ECS_TASKS: &str = "ecs-tasks.amazonaws.com";

pub enum Access {
    ReadOnly,
    Gateway,
    Deploy {
        cluster: String,
        /// ARNs.
        roles: Vec<String>,
        may_reach_hosts: bool,
    },
}

/// At an installation's first start.
pub fn furnish(tx: &mut Tx<'_>, account: &Account) -> Result<()> {
    let role = add_execution_role(tx, account, EXECUTION_ROLE)?;
    tx.put(Entity { is_ready_made: true, ..Entity::clone(&role) });
    Ok(())
}

pub fn add_user(
    tx: &mut Tx<'_>,
    account: &Account,
    name: &str,
    access: &Access,
) -> Result<Arc<Entity>> {
    let user = entities::create(tx, Kind::User, NewHead::named(name), RoleSettings::default())?;
    match access {
        Access::ReadOnly => {
            entities::attach(tx, Kind::User, name, &builtin_arn(account, builtin::READ_ONLY))?
        }
        Access::Gateway => {
            entities::attach(tx, Kind::User, name, &builtin_arn(account, builtin::GATEWAY))?
        }
        Access::Deploy { cluster, roles, may_reach_hosts } => {
            let statements = deploys(account, cluster, roles, *may_reach_hosts);
            entities::put_policy(tx, Kind::User, name, "deploy", permissions(statements.into())?)?;
        }
    }
    Ok(user)
}

/// Lets a role read a secret. Also says whether the role had to be made.
pub fn grant_secret(
    tx: &mut Tx<'_>,
    account: &Account,
    role: &str,
    secret: &Secret,
) -> Result<(Arc<Entity>, bool)> {
    let (role, is_new) = match tx.role(role) {
        Some(role) => (role.clone(), false),
        None => (add_execution_role(tx, account, role)?, true),
    };
    // The end of its name is what tells it from others.
    let unique = secret.unique_name().replace('/', ".");
    let title = format!("read-{}", &unique[unique.len().saturating_sub(120)..]);
    let statement = allow("secretsmanager:GetSecretValue", json!(secret.arn(account)));
    entities::put_policy(tx, Kind::Role, &role.head.name, &title, permissions(statement)?)?;
    Ok((role, is_new))
}

fn add_execution_role(tx: &mut Tx<'_>, account: &Account, name: &str) -> Result<Arc<Entity>> {
    let trust =
        json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": ECS_TASKS}});
    let settings =
        RoleSettings { trust: Some(Policy::of_trust(&document(trust))?), ..Default::default() };
    entities::create(tx, Kind::Role, NewHead::named(name), settings)?;
    entities::attach(tx, Kind::Role, name, &builtin_arn(account, builtin::TASK_EXECUTION))?;
    tx.entity(Kind::Role, name).cloned()
}

fn deploys(
    account: &Account,
    cluster: &str,
    roles: &[String],
    may_reach_hosts: bool,
) -> Vec<Value> {
    let when = |mut statement: Value, condition: Value| {
        statement["Condition"] = condition;
        statement
    };
    let in_cluster = "ecs:ContinueServiceDeployment ecs:CreateService homeport:AddAlternateTargetGroup \
        ecs:Describe* ecs:GetTaskProtection ecs:List* ecs:RunTask \
        ecs:StopServiceDeployment ecs:StopTask ecs:UpdateService homeport:Describe* \
        homeport:ExplainPlacement homeport:Find* homeport:GetUsage homeport:PublishService homeport:ReadTaskLogs";
    let anywhere = "cloudwatch:DescribeAlarms ecs:DescribeTaskDefinition ecs:ListClusters ecs:ListTaskDefinition* \
        ecs:RegisterTaskDefinition homeport:CreateSignInLink logs:CreateLogGroup logs:DescribeLogGroups";
    let own = ["service", "task"].map(|kind| account.ecs_arn(format_args!("{kind}/{cluster}/*")));
    let mut statements = vec![
        when(
            allow(in_cluster, json!("*")),
            json!({"ArnEquals": {"ecs:cluster": account.cluster_arn(cluster)}}),
        ),
        allow(anywhere, json!("*")),
        allow("ecs:TagResource ecs:UntagResource", json!(own)),
        when(
            allow("ecs:TagResource", json!("*")),
            json!({"StringEquals": {"ecs:CreateAction": "RegisterTaskDefinition"}}),
        ),
    ];
    statements.extend((!roles.is_empty()).then(|| {
        when(
            allow("iam:PassRole", json!(roles)),
            json!({"StringEquals": {"iam:PassedToService": ECS_TASKS}}),
        )
    }));
    statements.extend((!may_reach_hosts).then(|| {
        let denial = json!({"Effect": "Deny", "Action": "ecs:*", "Resource": "*"});
        when(denial, json!({"Bool": {"homeport:host-access": "true"}}))
    }));
    statements
}

fn allow(actions: &str, resources: Value) -> Value {
    json!({"Effect": "Allow", "Action": Vec::from_iter(actions.split_whitespace()), "Resource": resources})
}

fn permissions(statements: Value) -> Result<Policy> {
    Ok(Policy::of_permissions(&document(statements))?)
}

fn document(statements: Value) -> String {
    json!({"Version": "2012-10-17", "Statement": statements}).to_string()
}

fn builtin_arn(account: &Account, place: &str) -> String {
    format!("arn:{}:iam::aws:policy/{place}", account.partition())
}
