use aws::ecs;
use control::capacity::providers::Provider;
use model::capacity::{ProviderStrategy, Share};
use model::{Account, LaunchType};

use super::{number, tags, text};
use crate::api::ecs::names::provider_arn;

pub fn provider(account: &Account, provider: &Provider, with_tags: bool) -> ecs::CapacityProvider {
    let (scaling, word) = (provider.scaling, |is_on| if is_on { "ENABLED" } else { "DISABLED" });
    ecs::CapacityProvider {
        capacity_provider_arn: Some(provider_arn(account, &provider.name)),
        name: text(&provider.name),
        status: Some(ecs::CapacityProviderStatus::Active),
        r#type: Some(ecs::CapacityProviderType::Ec2Autoscaling),
        update_status: (provider.is_updated)
            .then_some(ecs::CapacityProviderUpdateStatus::UpdateComplete),
        auto_scaling_group_provider: Some(ecs::AutoScalingGroupProvider {
            auto_scaling_group_arn: provider.group_arn.clone(),
            managed_scaling: Some(ecs::ManagedScaling {
                status: ecs::ManagedScalingStatus::parse(word(scaling.is_enabled)),
                target_capacity: number(scaling.target_capacity),
                minimum_scaling_step_size: number(scaling.minimum_step),
                maximum_scaling_step_size: number(scaling.maximum_step),
                instance_warmup_period: number(scaling.warmup_seconds),
            }),
            managed_termination_protection: ecs::ManagedTerminationProtection::parse(word(
                provider.protects,
            )),
            managed_draining: ecs::ManagedDraining::parse(word(provider.drains)),
        }),
        tags: tags(&provider.tags, with_tags),
        ..Default::default()
    }
}

/// `None` if it is not one of Fargate's.
pub fn fargate(account: &Account, name: &str) -> Option<ecs::CapacityProvider> {
    model::capacity::FARGATE_PROVIDERS.contains(&name).then(|| ecs::CapacityProvider {
        capacity_provider_arn: Some(provider_arn(account, name)),
        name: text(name),
        status: Some(ecs::CapacityProviderStatus::Active),
        r#type: ecs::CapacityProviderType::parse(name),
        tags: Some(Vec::new()),
        ..Default::default()
    })
}

/// `None` if it is empty.
pub(super) fn shares(
    strategy: &ProviderStrategy,
) -> Option<Vec<ecs::CapacityProviderStrategyItem>> {
    let item = |share: &Share| ecs::CapacityProviderStrategyItem {
        capacity_provider: share.provider.to_string(),
        base: number(share.base),
        weight: number(share.weight),
    };
    (!strategy.is_empty()).then(|| strategy.shares().iter().map(item).collect())
}

/// What has a strategy shows no launch type.
pub(super) fn launch_type(
    kind: LaunchType,
    strategy: &ProviderStrategy,
) -> Option<ecs::LaunchType> {
    ecs::LaunchType::parse(kind.as_str()).filter(|_| strategy.is_empty())
}
