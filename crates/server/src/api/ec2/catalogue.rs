//! The zones and the instance types that the server was started with.

use aws::{Error, ec2};

use crate::api::ecs::views::{number, text};
use crate::api::errors::{Result, invalid};
use crate::api::filters::{Facts, Filters, is_listed};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

const ZONE_FACTS: &Facts<ec2::AvailabilityZone> = &[
    ("opt-in-status", |zone| text(zone.opt_in_status?.as_str())),
    ("region-name", |zone| zone.region_name.clone()),
    ("state", |zone| text(zone.state?.as_str())),
    ("zone-id", |zone| zone.zone_id.clone()),
    ("zone-name", |zone| zone.zone_name.clone()),
    ("zone-type", |zone| zone.zone_type.clone()),
];
const TYPE_FACTS: &Facts<ec2::InstanceTypeInfo> = &[
    ("instance-type", |each| each.instance_type.clone()),
    ("memory-info.size-in-mib", |each| text(each.memory_info.as_ref()?.size_in_mi_b?)),
    ("vcpu-info.default-vcpus", |each| text(each.v_cpu_info.as_ref()?.default_v_cpus?)),
];

impl Handler for ec2::DescribeAvailabilityZones {
    const TAKES: &str = "AllAvailabilityZones Filters ZoneIds ZoneNames";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, region) = (call.policy().zones(Some(call.account())), &call.account().region);
        // A zone's id is its name.
        let mut asked = input.zone_names.iter().chain(&input.zone_ids).flatten();
        if let Some(unknown) = asked.find(|name| !names.contains(name)) {
            return Err(invalid(format!("Invalid availability zone: [{unknown}]")));
        }
        let filters = Filters::new(&input.filters, ZONE_FACTS, None)?;
        let wanted = names
            .iter()
            .filter(|name| is_listed(&input.zone_names, name) && is_listed(&input.zone_ids, name));
        let zones = wanted.map(|name| ec2::AvailabilityZone {
            zone_name: text(name),
            zone_id: text(name),
            zone_type: text("availability-zone"),
            region_name: text(region),
            group_name: text(region),
            network_border_group: text(region),
            state: Some(ec2::AvailabilityZoneState::Available),
            opt_in_status: Some(ec2::AvailabilityZoneOptInStatus::OptInNotRequired),
            messages: Some(Vec::new()),
            ..Default::default()
        });
        let availability_zones = Some(zones.filter(|zone| filters.pass(zone)).collect());
        Ok(ec2::DescribeAvailabilityZonesResult { availability_zones })
    }
}

impl Handler for ec2::DescribeInstanceTypes {
    const TAKES: &str = "Filters InstanceTypes MaxResults NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let types = &call.policy().instance_types;
        for name in input.instance_types.iter().flatten() {
            types.get(name).map_err(|why| Error::new("InvalidInstanceType", why.0))?;
        }
        let filters = Filters::new(&input.filters, TYPE_FACTS, None)?;
        let wanted = types.names().filter(|name| is_listed(&input.instance_types, name));
        let shown = wanted.filter_map(|name| {
            let size = types.get(name).ok()?;
            Some(ec2::InstanceTypeInfo {
                instance_type: text(name),
                v_cpu_info: Some(ec2::VCpuInfo {
                    default_v_cpus: number(size.vcpus),
                    ..Default::default()
                }),
                memory_info: Some(ec2::MemoryInfo { size_in_mi_b: Some(size.memory_mib.into()) }),
                ..Default::default()
            })
        });
        let page = call.page(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let name = |each: &ec2::InstanceTypeInfo| each.instance_type.clone().unwrap_or_default();
        let (found, next_token) = page.of(shown.filter(|each| filters.pass(each)), name);
        Ok(ec2::DescribeInstanceTypesResult { instance_types: Some(found), next_token })
    }
}
