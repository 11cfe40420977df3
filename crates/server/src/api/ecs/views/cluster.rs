use aws::ecs::{self, ClusterField};
use control::clusters::Cluster;
use control::services::ServiceStatus;
use control::{Counts, State};
use model::{Account, DesiredStatus, LaunchType};

use super::provider::shares;
use super::{number, tags, text};
use crate::api::ecs::parameters::convert;
use crate::api::errors::Result;

pub fn cluster(
    account: &Account,
    state: &State,
    cluster: &Cluster,
    fields: &[ClusterField],
) -> Result<ecs::Cluster> {
    let wants = |field| fields.contains(&field);
    let counts = state.cluster_counts(cluster.id);
    let services =
        state.services_in(cluster.id, None).filter(|s| s.status == ServiceStatus::Active);
    let instances = state.instances_in(cluster.id, None).filter(|each| each.is_registered());
    let insights = ecs::ClusterSetting {
        name: Some(ecs::ClusterSettingName::ContainerInsights),
        value: text(&cluster.container_insights),
    };
    let configuration =
        cluster.configuration.as_ref().filter(|_| wants(ClusterField::Configurations));
    Ok(ecs::Cluster {
        cluster_arn: Some(account.cluster_arn(&cluster.name)),
        cluster_name: text(&cluster.name),
        status: text(match (cluster.deleted_at, &cluster.teardown) {
            (Some(_), _) => "INACTIVE",
            (None, Some(_)) => "DEPROVISIONING",
            (None, None) => "ACTIVE",
        }),
        registered_container_instances_count: number(instances.count()),
        running_tasks_count: number(counts.running),
        pending_tasks_count: number(counts.pending),
        active_services_count: number(services.count()),
        service_connect_defaults: cluster.default_namespace.as_ref().map(|id| {
            ecs::ClusterServiceConnectDefaults {
                namespace: Some(crate::api::servicediscovery::arn(account, id)),
            }
        }),
        configuration: configuration.map(convert).transpose()?,
        settings: Some(wants(ClusterField::Settings).then_some(insights).into_iter().collect()),
        statistics: Some(match wants(ClusterField::Statistics) {
            true => statistics(state, cluster),
            false => Vec::new(),
        }),
        tags: tags(&cluster.tags, wants(ClusterField::Tags)),
        attachments: wants(ClusterField::Attachments).then(Vec::new),
        capacity_providers: Some(cluster.providers.iter().filter_map(text).collect()),
        default_capacity_provider_strategy: Some(
            shares(&cluster.default_strategy).unwrap_or_default(),
        ),
        ..Default::default()
    })
}

fn statistics(state: &State, cluster: &Cluster) -> Vec<ecs::KeyValuePair> {
    let kinds = [
        ("EC2", Some(LaunchType::Ec2)),
        ("Fargate", None),
        ("External", Some(LaunchType::External)),
    ];
    let of_kind = |(label, kind): (&str, Option<LaunchType>)| {
        let tasks = state.tasks_in(cluster.id, DesiredStatus::Running, None);
        let tasks: Counts = tasks.filter(|task| Some(task.launch_type) == kind).collect();
        let services = |status| {
            let services = state.services_in(cluster.id, None);
            services.filter(|each| each.status == status && Some(each.launch_type) == kind).count()
        };
        [
            (format!("running{label}TasksCount"), text(tasks.running)),
            (format!("pending{label}TasksCount"), text(tasks.pending)),
            (format!("active{label}ServiceCount"), text(services(ServiceStatus::Active))),
            (format!("draining{label}ServiceCount"), text(services(ServiceStatus::Draining))),
        ]
    };
    let pairs = kinds.into_iter().flat_map(of_kind);
    pairs.map(|(name, value)| ecs::KeyValuePair { name: Some(name), value }).collect()
}
