use aws::{Empty, autoscaling};
use control::State;
use control::capacity::groups;
use control::capacity::machines::{Machine, Phase};
use model::MachineId;

use super::{activities, resource, sources};
use crate::api::ecs::parameters::check_batch;
use crate::api::errors::{Result, invalid};
use crate::api::filters::is_listed;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

pub fn show(state: &State, machine: &Machine) -> autoscaling::Instance {
    let kind = machine.offer.kind.as_ref();
    let (launch_configuration_name, launch_template) =
        kind.map(|kind| sources::show_origin(&kind.origin)).unwrap_or_default();
    let is_lost = state.host_of(machine).is_some_and(|host| host.lost_at.is_some());
    let lifecycle_state = match machine.phase {
        Phase::Requested | Phase::Booting => "Pending",
        Phase::InService => "InService",
        Phase::Draining => "Terminating:Wait",
        Phase::Terminating => "Terminating",
        Phase::Terminated => "Terminated",
    };
    autoscaling::Instance {
        instance_id: machine.id.to_string(),
        instance_type: kind.map(|kind| kind.instance_type.clone()),
        image_id: machine.image_id.clone(),
        availability_zone: machine.offer.zone.clone(),
        lifecycle_state: lifecycle_state.to_owned(),
        health_status: if is_lost { "Unhealthy" } else { "Healthy" }.to_owned(),
        launch_configuration_name,
        launch_template,
        protected_from_scale_in: state.is_protected(machine),
        ..Default::default()
    }
}

impl Handler for autoscaling::DescribeAutoScalingInstances {
    const TAKES: &str = "IncludeManagedResources InstanceIds MaxRecords NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let wanted = (state.machines()).filter(|each| {
            each.phase != Phase::Terminated && is_listed(&input.instance_ids, &each.id.to_string())
        });
        let page = call.page(PageSize::HUNDRED, input.max_records, &input.next_token)?;
        let (found, next_token) = page.of(wanted, |machine| machine.id);
        let details = found.into_iter().map(|machine| {
            let shown = show(&state, machine);
            autoscaling::AutoScalingInstanceDetails {
                auto_scaling_group_name: machine.group.to_string(),
                instance_id: shown.instance_id,
                instance_type: shown.instance_type,
                image_id: shown.image_id,
                availability_zone: shown.availability_zone,
                lifecycle_state: shown.lifecycle_state,
                health_status: shown.health_status.to_uppercase(),
                launch_configuration_name: shown.launch_configuration_name,
                launch_template: shown.launch_template,
                protected_from_scale_in: shown.protected_from_scale_in,
                ..Default::default()
            }
        });
        Ok(autoscaling::AutoScalingInstancesType {
            auto_scaling_instances: Some(details.collect()),
            next_token,
        })
    }
}

impl Handler for autoscaling::SetInstanceProtection {
    const TAKES: &str = "AutoScalingGroupName InstanceIds ProtectedFromScaleIn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.auto_scaling_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("InstanceIds", &input.instance_ids, 50)?;
        let ids =
            input.instance_ids.iter().map(|id| Ok(id.parse()?)).collect::<Result<Vec<_>>>()?;
        let (name, protects) = (input.auto_scaling_group_name, input.protected_from_scale_in);
        call.write(move |tx| groups::set_protection(tx, &name, &ids, protects)).await?;
        Ok(autoscaling::SetInstanceProtectionAnswer {})
    }
}

impl Handler for autoscaling::SetInstanceHealth {
    const TAKES: &str = "HealthStatus InstanceId ShouldRespectGracePeriod";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_of(call, &input.instance_id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let is_healthy = match input.health_status.as_str() {
            "Healthy" => true,
            "Unhealthy" => false,
            _ => return Err(invalid("HealthStatus must be Healthy or Unhealthy.")),
        };
        let (id, respects_grace) =
            (input.instance_id.parse()?, input.should_respect_grace_period != Some(false));
        call.write(move |tx| groups::set_health(tx, id, is_healthy, respects_grace))
            .await
            .and(Ok(Empty {}))
    }
}

impl Handler for autoscaling::TerminateInstanceInAutoScalingGroup {
    const TAKES: &str = "InstanceId ShouldDecrementDesiredCapacity";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        group_of(call, input.instance_id.as_deref().unwrap_or_default())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id: MachineId =
            input.instance_id.ok_or_else(|| invalid("InstanceId is required."))?.parse()?;
        let decrements = input.should_decrement_desired_capacity;
        let ((group, number), state) =
            call.write(move |tx| groups::terminate(tx, id, decrements)).await?;
        let activity = state
            .activity(&group, number)
            .map(|each| activities::show(call.account(), &state, each));
        Ok(autoscaling::ActivityType { activity, activities: None })
    }
}

fn group_of(call: &Call, instance: &str) -> Result<Vec<String>> {
    let machine = instance.parse().ok().and_then(|id| call.seen.machine(id));
    machine.map_or_else(any_resource, |machine| resource(call, &machine.group))
}
