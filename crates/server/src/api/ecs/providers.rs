use aws::ecs;
use control::capacity::providers::{self, ProviderUpdate};
use control::capacity::renaming;
use model::Account;

use super::names::{self, Names};
use super::parameters::{self, check_batch, count, includes};
use super::views::{self, Batch};
use crate::api::access::Needs;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;

fn resource(account: &Account, text: &str) -> Result<Vec<String>> {
    Ok(vec![names::provider_arn(account, &names::provider(account, text)?)])
}

fn settings(asked: ecs::AutoScalingGroupProviderUpdate) -> Result<ProviderUpdate> {
    let scaling = asked.managed_scaling.unwrap_or_default();
    Ok(ProviderUpdate {
        scales: scaling.status.map(|status| status == ecs::ManagedScalingStatus::Enabled),
        target_capacity: count("targetCapacity", scaling.target_capacity)?,
        minimum_step: count("minimumScalingStepSize", scaling.minimum_scaling_step_size)?,
        maximum_step: count("maximumScalingStepSize", scaling.maximum_scaling_step_size)?,
        warmup_seconds: count("instanceWarmupPeriod", scaling.instance_warmup_period)?,
        protects: (asked.managed_termination_protection)
            .map(|status| status == ecs::ManagedTerminationProtection::Enabled),
        drains: asked.managed_draining.map(|status| status == ecs::ManagedDraining::Enabled),
    })
}

fn required<T>(provider: Option<T>) -> Result<T> {
    provider.ok_or_else(|| invalid("autoScalingGroupProvider is required."))
}

impl Handler for ecs::CreateCapacityProvider {
    const TAKES: &str = "autoScalingGroupProvider name tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call.account(), &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let asked = required(input.auto_scaling_group_provider)?;
        let (settings, tags) =
            (settings(parameters::convert(&asked)?)?, parameters::tags(input.tags)?);
        let (name, group) = (input.name, asked.auto_scaling_group_arn);
        let (provider, _) =
            call.write(move |tx| providers::create(tx, &name, &group, settings, tags)).await?;
        let capacity_provider = Some(views::provider(call.account(), &provider, true));
        Ok(ecs::CreateCapacityProviderResponse { capacity_provider })
    }
}

impl Handler for ecs::UpdateCapacityProvider {
    const TAKES: &str = "autoScalingGroupProvider name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call.account(), &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = names::provider(call.account(), &input.name)?;
        let update = settings(required(input.auto_scaling_group_provider)?)?;
        let (provider, _) = call.write(move |tx| providers::update(tx, &name, update)).await?;
        let capacity_provider = Some(views::provider(call.account(), &provider, true));
        Ok(ecs::UpdateCapacityProviderResponse { capacity_provider })
    }
}

impl Handler for aws::homeport::RenameCapacityProvider {
    const TAKES: &str = "name newName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call.account(), &input.name)
    }

    /// It is judged as the replacement that it stands for, so policies written for AWS allow it.
    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        "ecs:DeleteCapacityProvider".clone_into(&mut needs.action);
        needs.also(
            "ecs:CreateCapacityProvider",
            resource(call.account(), &input.new_name)?.concat(),
        );
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = names::provider(call.account(), &input.name)?;
        call.write(move |tx| renaming::rename(tx, &name, &input.new_name))
            .await
            .and(Ok(aws::Empty {}))
    }
}

impl Handler for ecs::DeleteCapacityProvider {
    const TAKES: &str = "capacityProvider";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call.account(), &input.capacity_provider)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = names::provider(call.account(), &input.capacity_provider)?;
        let (provider, _) = call.write(move |tx| providers::delete(tx, &name)).await?;
        let capacity_provider = Some(ecs::CapacityProvider {
            status: Some(ecs::CapacityProviderStatus::Inactive),
            update_status: Some(ecs::CapacityProviderUpdateStatus::DeleteComplete),
            ..views::provider(call.account(), &provider, false)
        });
        Ok(ecs::DeleteCapacityProviderResponse { capacity_provider })
    }
}

impl Handler for ecs::DescribeCapacityProviders {
    const TAKES: &str = "capacityProviders cluster include maxResults nextToken";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let named =
            input.capacity_providers.iter().flatten().map(|text| resource(call.account(), text));
        Ok(named.collect::<Result<Vec<_>>>()?.concat())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (account, state, mut batch) = (call.account(), call.read(), Batch::default());
        let cluster =
            input.cluster.as_deref().map(|text| Names::new(account, Some(text))?.cluster(&state));
        let cluster = cluster.transpose()?;
        let is_in_scope =
            |name: &model::Name| cluster.is_none_or(|each| each.providers.contains(name));
        let (names, next_token) = match input.capacity_providers.as_deref() {
            None | Some([]) => {
                let page = call.page(PageSize::HUNDRED, input.max_results, &input.next_token)?;
                let names = state.providers().map(|provider| provider.name.clone());
                page.of(names.filter(is_in_scope), |name| name.to_string())
            }
            Some(asked) => {
                check_batch("capacityProviders", asked, 100)?;
                (parameters::providers(account, asked)?, None)
            }
        };
        let with_tags = includes(&input.include, ecs::CapacityProviderField::Tags);
        for name in names {
            let found = state.provider(&name).filter(|_| is_in_scope(&name));
            let view = found
                .map(|provider| views::provider(account, provider, with_tags))
                .or_else(|| views::fargate(account, &name).filter(|_| is_in_scope(&name)));
            batch.add(names::provider_arn(account, &name), view);
        }
        Ok(ecs::DescribeCapacityProvidersResponse {
            capacity_providers: Some(batch.found),
            failures: Some(batch.failures),
            next_token,
        })
    }
}
