//! What a group launches, on the wire.

use aws::autoscaling::{self, InstancesDistribution, LaunchTemplateSpecification};
use model::Name;
use model::capacity::{LaunchSource, MixedPolicy, Origin, Override, TemplateReference};

use crate::api::ecs::parameters::{self, convert, count};
use crate::api::ecs::views::{number, text};
use crate::api::errors::{Result, invalid, refuse_any};

/// The parts of an `earlier` mixed policy that are left out stay as they were.
pub fn read(
    configuration: Option<String>,
    template: Option<LaunchTemplateSpecification>,
    mixed: Option<autoscaling::MixedInstancesPolicy>,
    earlier: Option<&LaunchSource>,
) -> Result<Option<LaunchSource>> {
    let earlier = if let Some(LaunchSource::Mixed(mix)) = earlier { Some(&**mix) } else { None };
    Ok(match (configuration.filter(|name| !name.is_empty()), template, mixed) {
        (None, None, None) => None,
        (Some(name), None, None) => Some(LaunchSource::Configuration(name.into())),
        (None, Some(template), None) => Some(LaunchSource::Template(reference(template))),
        (None, None, Some(mixed)) => {
            Some(LaunchSource::Mixed(Box::new(read_mixed(mixed, earlier)?)))
        }
        _ => {
            return Err(invalid(
                "Give only one of LaunchTemplate, LaunchConfigurationName and MixedInstancesPolicy.",
            ));
        }
    })
}

fn reference(template: LaunchTemplateSpecification) -> TemplateReference {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    TemplateReference {
        id: given(template.launch_template_id).map(Name::from),
        name: given(template.launch_template_name).map(Name::from),
        version: given(template.version),
    }
}

fn read_mixed(
    asked: autoscaling::MixedInstancesPolicy,
    earlier: Option<&MixedPolicy>,
) -> Result<MixedPolicy> {
    let (launch, share) = (
        asked.launch_template.unwrap_or_default(),
        asked.instances_distribution.unwrap_or_default(),
    );
    refuse_any([(
        "DistributionSegments",
        share.distribution_segments.is_some_and(|all| !all.is_empty()),
    )])?;
    let template = launch.launch_template_specification.map(reference);
    let template = (template.or(earlier.map(|mix| mix.template.clone())))
        .ok_or_else(|| invalid("A MixedInstancesPolicy needs a LaunchTemplateSpecification."))?;
    let overrides = launch.overrides.map(|all| all.into_iter().map(read_override).collect());
    let base = count("OnDemandBaseCapacity", share.on_demand_base_capacity)?;
    let percent = share.on_demand_percentage_above_base_capacity;
    let percent = count("OnDemandPercentageAboveBaseCapacity", percent)?;

    let old: InstancesDistribution =
        earlier.map(|mix| convert(&mix.dormant)).transpose()?.unwrap_or_default();
    let word = |name, new: Option<String>, old, usual: Option<&str>| {
        parameters::text(name, new.or(old).or(usual.and_then(text)), 255)
    };
    let dormant = InstancesDistribution {
        on_demand_allocation_strategy: word(
            "OnDemandAllocationStrategy",
            share.on_demand_allocation_strategy,
            old.on_demand_allocation_strategy,
            Some("prioritized"),
        )?,
        spot_allocation_strategy: word(
            "SpotAllocationStrategy",
            share.spot_allocation_strategy,
            old.spot_allocation_strategy,
            Some("lowest-price"),
        )?,
        spot_max_price: word("SpotMaxPrice", share.spot_max_price, old.spot_max_price, None)?,
        spot_instance_pools: share.spot_instance_pools.or(old.spot_instance_pools),
        ..Default::default()
    };
    Ok(MixedPolicy {
        template,
        overrides: overrides
            .unwrap_or_else(|| Ok(earlier.map(|mix| mix.overrides.clone()).unwrap_or_default()))?,
        on_demand_base: base.or(earlier.map(|mix| mix.on_demand_base)).unwrap_or(0),
        on_demand_percent: percent.or(earlier.map(|mix| mix.on_demand_percent)).unwrap_or(100),
        dormant: convert(&dormant)?,
    })
}

fn read_override(asked: autoscaling::LaunchTemplateOverrides) -> Result<Override> {
    refuse_any([
        ("WeightedCapacity", asked.weighted_capacity.is_some_and(|weight| !weight.is_empty())),
        ("InstanceRequirements", asked.instance_requirements.is_some()),
        ("ImageId in Overrides", asked.image_id.is_some()),
    ])?;
    let template = asked.launch_template_specification.map(reference);
    Ok(Override { instance_type: asked.instance_type, template })
}

/// A launch configuration's name, or else a template or a policy.
pub fn show(source: &LaunchSource) -> Result<(Option<String>, autoscaling::DesiredConfiguration)> {
    let (mut name, mut shown) = (None, autoscaling::DesiredConfiguration::default());
    match source {
        LaunchSource::Configuration(configuration) => name = text(configuration),
        LaunchSource::Template(template) => shown.launch_template = Some(show_reference(template)),
        LaunchSource::Mixed(mix) => shown.mixed_instances_policy = Some(show_mixed(mix)?),
    }
    Ok((name, shown))
}

fn show_reference(template: &TemplateReference) -> LaunchTemplateSpecification {
    LaunchTemplateSpecification {
        launch_template_id: template.id.as_ref().and_then(text),
        launch_template_name: template.name.as_ref().and_then(text),
        version: text(template.version.as_deref().unwrap_or("$Default")),
    }
}

fn show_mixed(mix: &MixedPolicy) -> Result<autoscaling::MixedInstancesPolicy> {
    let overrides = mix.overrides.iter().map(|each| autoscaling::LaunchTemplateOverrides {
        instance_type: each.instance_type.clone(),
        launch_template_specification: each.template.as_ref().map(show_reference),
        ..Default::default()
    });
    Ok(autoscaling::MixedInstancesPolicy {
        launch_template: Some(autoscaling::LaunchTemplate {
            launch_template_specification: Some(show_reference(&mix.template)),
            overrides: Some(overrides.collect()),
        }),
        instances_distribution: Some(InstancesDistribution {
            on_demand_base_capacity: number(mix.on_demand_base),
            on_demand_percentage_above_base_capacity: number(mix.on_demand_percent),
            ..convert(&mix.dormant)?
        }),
    })
}

/// A launch configuration's name, or else a template.
pub fn show_origin(origin: &Origin) -> (Option<String>, Option<LaunchTemplateSpecification>) {
    match origin.clone() {
        Origin::Configuration(name) => (text(name), None),
        Origin::Template { id, name, version } => {
            let template =
                TemplateReference { id: Some(id), name: Some(name), version: text(version) };
            (None, Some(show_reference(&template)))
        }
    }
}
