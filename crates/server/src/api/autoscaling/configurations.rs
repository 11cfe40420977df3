//! Launch configurations, which came before launch templates.

use crate::api::access::Needs;
use aws::{Empty, autoscaling, ec2};
use control::capacity::templates::{self, LaunchConfiguration};
use model::Account;
use model::capacity::LaunchData;

use crate::api::ec2::launch_data;
use crate::api::ecs::parameters::convert;
use crate::api::errors::{Result, invalid};
use crate::api::filters::is_listed;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

fn arn(account: &Account, id: &str, name: &str) -> String {
    account
        .arn("autoscaling", format_args!("launchConfiguration:{id}:launchConfigurationName/{name}"))
}

impl Handler for autoscaling::CreateLaunchConfiguration {
    const TAKES: &str = "AssociatePublicIpAddress BlockDeviceMappings EbsOptimized \
        IamInstanceProfile ImageId InstanceMonitoring InstanceType KernelId KeyName \
        LaunchConfigurationName MetadataOptions PlacementTenancy RamdiskId SecurityGroups \
        SpotPrice UserData";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn(call.account(), "*", &input.launch_configuration_name)])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        launch_data::pass_profile(needs, call, &convert(input)?);
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let is_given = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
        if !is_given(&input.image_id) || !is_given(&input.instance_type) {
            return Err(invalid("A launch configuration needs an ImageId and an InstanceType."));
        }
        call.policy().instance_types.get(input.instance_type.as_deref().unwrap_or_default())?;
        let as_template = ec2::RequestLaunchTemplateData {
            image_id: input.image_id.clone(),
            instance_type: input.instance_type.clone(),
            user_data: input.user_data.clone(),
            metadata_options: convert(&input.metadata_options)?,
            ..Default::default()
        };
        let data = launch_data::read(&as_template).map_err(|error| invalid(error.0.message))?;
        let data = LaunchData {
            is_spot: is_given(&input.spot_price),
            document: launch_data::document(&input)?,
            ..data
        };
        let name = input.launch_configuration_name;
        call.write(move |tx| templates::create_configuration(tx, &name, data))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for autoscaling::DeleteLaunchConfiguration {
    const TAKES: &str = "LaunchConfigurationName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn(call.account(), "*", &input.launch_configuration_name)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = input.launch_configuration_name;
        call.write(move |tx| templates::delete_configuration(tx, &name)).await.and(Ok(Empty {}))
    }
}

impl Handler for autoscaling::DescribeLaunchConfigurations {
    const TAKES: &str = "LaunchConfigurationNames MaxRecords NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let wanted = (state.launch_configurations())
            .filter(|each| is_listed(&input.launch_configuration_names, &each.name));
        let page = call.page(PageSize::HUNDRED, input.max_records, &input.next_token)?;
        let (found, next_token) = page.of(wanted, |each| each.name.to_string());
        let shown = found.into_iter().map(|each| show(call.account(), each));
        Ok(autoscaling::LaunchConfigurationsType {
            launch_configurations: shown.collect::<Result<_>>()?,
            next_token,
        })
    }
}

fn show(account: &Account, each: &LaunchConfiguration) -> Result<autoscaling::LaunchConfiguration> {
    let mut document = each.data.document.clone();
    document["CreatedTime"] = aws::EpochSeconds::from_millis(each.created_at.0).0.into();
    let mut shown: autoscaling::LaunchConfiguration = convert(&document)?;
    shown.launch_configuration_arn = Some(arn(account, &model::uuid(each.id), &each.name));
    shown
        .instance_monitoring
        .get_or_insert(autoscaling::InstanceMonitoring { enabled: Some(true) });
    shown.block_device_mappings.get_or_insert_default();
    shown.ebs_optimized.get_or_insert_default();
    shown.security_groups.get_or_insert_default();
    Ok(shown)
}
