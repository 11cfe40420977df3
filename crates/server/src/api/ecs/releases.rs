//! What a service's hooks and its shifting of traffic ask of whoever sets them up.

use aws::ecs;
use control::network::publishing;

use super::names::{Names, SERVICE};
use crate::api::access::{Keys, Needs, roles};
use crate::api::errors::{Result, invalid};
use crate::api::handler::Call;
use crate::api::{elbv2, lambda};

pub fn check_hooks(call: &Call, hooks: &Option<Vec<ecs::DeploymentLifecycleHook>>) -> Result<()> {
    let arns = hooks.iter().flatten().filter_map(|it| it.hook_target_arn.as_deref());
    arns.filter(|it| !it.is_empty()).try_for_each(|arn| match arn.starts_with("arn:") {
        true => lambda::id(call, arn, &None).map(drop),
        false => Err(invalid("hookTargetArn must be the ARN of a function.")),
    })
}

pub fn add_needs(
    needs: &mut Needs,
    call: &Call,
    (names, service): (&Names<'_>, &str),
    configuration: &Option<ecs::DeploymentConfiguration>,
    balancers: &Option<Vec<ecs::LoadBalancer>>,
) -> Result<()> {
    let hooks = configuration.iter().flat_map(|it| it.lifecycle_hooks.iter().flatten());
    for role in hooks.filter_map(|it| it.role_arn.as_ref()) {
        needs.pass_role(roles::role_arn(call, role), roles::ECS);
    }
    let (service, source) = (names.member(SERVICE, service)?, names.member_arn(SERVICE, service)?);
    let is_published = |group: &Option<String>| {
        let id = group.as_ref().and_then(|arn| elbv2::id_of(call, arn).ok());
        id.is_some_and(|id| publishing::owns(&call.seen, (&names.cluster, service), &id))
    };
    for port in balancers.iter().flatten() {
        let Some(own) = &port.advanced_configuration else { continue };
        if is_published(&port.target_group_arn) && is_published(&own.alternate_target_group_arn) {
            continue;
        }
        // Its weights are changed with the role's rights, as in ECS, or else with the caller's.
        for rule in own
            .production_listener_rule
            .iter()
            .chain(&own.test_listener_rule)
            .filter(|it| !it.is_empty())
        {
            let rule = elbv2::arn(call, &elbv2::id_of(call, rule)?);
            let action = if rule.contains(":listener/") {
                "elasticloadbalancing:ModifyListener"
            } else {
                "elasticloadbalancing:ModifyRule"
            };
            let may = |role: &&String| {
                roles::allows(
                    &call.seen,
                    call.account(),
                    (role, roles::ECS),
                    &source,
                    (action, &rule, &Keys::new()),
                )
                .is_ok()
            };
            match own.role_arn.as_ref().filter(may) {
                Some(role) => needs.pass_role(roles::role_arn(call, role), roles::ECS),
                None => needs.also(action, rule),
            }
        }
    }
    Ok(())
}
