use aws::ec2::{self, InstanceStateName};
use control::capacity::machines::{self, Machine, Phase};
use model::StopCode;
use model::capacity::{Ec2Tags, Origin};

use super::{instance_ids, instance_resources};
use crate::api::ecs::parameters::check_batch;
use crate::api::ecs::views::{text, time};
use crate::api::errors::Result;
use crate::api::filters::{Facts, Filters};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

type Tagged = (ec2::Instance, Ec2Tags);

const FACTS: &Facts<Tagged> = &[
    ("availability-zone", |(each, _)| each.placement.as_ref()?.availability_zone.clone()),
    ("image-id", |(each, _)| each.image_id.clone()),
    ("instance-id", |(each, _)| each.instance_id.clone()),
    ("instance-lifecycle", |(each, _)| text(each.instance_lifecycle?.as_str())),
    ("instance-state-code", |(each, _)| text(each.state.as_ref()?.code?)),
    ("instance-state-name", |(each, _)| text(each.state.as_ref()?.name?.as_str())),
    ("instance-type", |(each, _)| each.instance_type.clone()),
    ("private-ip-address", |(each, _)| each.private_ip_address.clone()),
];

/// With those that EC2 adds.
pub fn tags(machine: &Machine) -> Ec2Tags {
    let mut tags = machine.tags.clone();
    tags.insert("aws:autoscaling:groupName".to_owned(), machine.group.to_string());
    if let Some(Origin::Template { id, version, .. }) =
        machine.offer.kind.as_ref().map(|k| &k.origin)
    {
        tags.insert("aws:ec2launchtemplate:id".to_owned(), id.to_string());
        tags.insert("aws:ec2launchtemplate:version".to_owned(), version.to_string());
    }
    tags
}

fn state(phase: Phase) -> Option<ec2::InstanceState> {
    let (code, name) = match phase {
        Phase::Requested => (0, InstanceStateName::Pending),
        Phase::Booting | Phase::InService | Phase::Draining => (16, InstanceStateName::Running),
        Phase::Terminating => (32, InstanceStateName::ShuttingDown),
        Phase::Terminated => (48, InstanceStateName::Terminated),
    };
    Some(ec2::InstanceState { code: Some(code), name: Some(name) })
}

fn show(machine: &Machine) -> Tagged {
    let (offer, tags) = (&machine.offer, tags(machine));
    let reason = machine.departure.as_ref().map(|departure| ec2::StateReason {
        code: text(match departure.stop_code {
            StopCode::SpotInterruption => "Server.SpotInstanceTermination",
            _ => "Client.UserInitiatedShutdown",
        }),
        message: text(&departure.cause),
    });
    let instance = ec2::Instance {
        instance_id: text(machine.id),
        instance_type: offer.kind.as_ref().map(|kind| kind.instance_type.clone()),
        image_id: machine.image_id.clone(),
        instance_lifecycle: offer.is_spot.then_some(ec2::InstanceLifecycleType::Spot),
        placement: Some(ec2::Placement {
            availability_zone: text(&offer.zone),
            ..Default::default()
        }),
        private_ip_address: machine.address.clone().filter(|_| machine.phase != Phase::Terminated),
        launch_time: time(machine.requested_at),
        state: state(machine.phase),
        state_reason: reason,
        tags: super::tags::show(&tags),
        ..Default::default()
    };
    (instance, tags)
}

impl Handler for ec2::DescribeInstances {
    const TAKES: &str = "Filters IncludeManagedResources InstanceIds MaxResults NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, mut ids) =
            (call.read(), instance_ids(&input.instance_ids.unwrap_or_default())?);
        ids.iter().try_for_each(|id| state.existing_machine(*id).map(drop))?;
        ids.sort();
        let filters = Filters::new(&input.filters, FACTS, Some(|(_, tags)| tags))?;
        let wanted = (state.machines())
            .filter(|machine| ids.is_empty() || ids.binary_search(&machine.id).is_ok())
            .map(|machine| (machine.id, show(machine)))
            .filter(|(_, shown)| filters.pass(shown));
        let page = call.page(PageSize::THOUSAND, input.max_results, &input.next_token)?;
        let (found, next_token) = page.of(wanted, |(id, _)| *id);
        let reservations = found.into_iter().map(|(id, (instance, _))| ec2::Reservation {
            reservation_id: text(id.to_string().replacen('i', "r", 1)),
            owner_id: text(&call.account().id),
            instances: Some(vec![instance]),
            ..Default::default()
        });
        Ok(ec2::DescribeInstancesResult { reservations: Some(reservations.collect()), next_token })
    }
}

impl Handler for ec2::TerminateInstances {
    const TAKES: &str = "Force InstanceIds";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        instance_resources(call.account(), &input.instance_ids)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("InstanceIds", &input.instance_ids, 1000)?;
        let ids = instance_ids(&input.instance_ids)?;
        let (before, _) =
            call.write(move |tx| machines::terminate(tx, &ids, input.force == Some(true))).await?;
        let changes = input.instance_ids.into_iter().zip(before).map(|(id, phase)| {
            ec2::InstanceStateChange {
                instance_id: Some(id),
                previous_state: state(phase),
                current_state: state(phase.max(Phase::Terminating)),
            }
        });
        Ok(ec2::TerminateInstancesResult { terminating_instances: Some(changes.collect()) })
    }
}
