use aws::ecs;
use control::capacity::providers;
use control::clusters::{self, ClusterSpec};
use model::Account;

use super::names::{Names, cluster_resource};
use super::parameters::{self, check_batch, convert};
use super::views::{self, Batch};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

const ALL_FIELDS: &[ecs::ClusterField] =
    &[ecs::ClusterField::Configurations, ecs::ClusterField::Settings, ecs::ClusterField::Tags];

impl Handler for ecs::CreateCluster {
    const TAKES: &str = "capacityProviders clusterName configuration defaultCapacityProviderStrategy \
        serviceConnectDefaults settings tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster_name.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = input.cluster_name.as_deref().unwrap_or(clusters::DEFAULT);
        let tags = parameters::tags(input.tags)?;
        let providers =
            input.capacity_providers.map(|asked| parameters::providers(call.account(), &asked));
        let spec = ClusterSpec {
            tags,
            default_namespace: input.service_connect_defaults.map(|it| it.namespace),
            providers: providers.transpose()?,
            default_strategy: parameters::strategy(
                call.account(),
                input.default_capacity_provider_strategy,
            )?,
            ..spec(name, input.settings, input.configuration)?
        };
        let (cluster, state) = call.write(|tx| clusters::create(tx, spec)).await?;
        let cluster = views::cluster(call.account(), &state, &cluster, ALL_FIELDS)?;
        Ok(ecs::CreateClusterResponse { cluster: Some(cluster) })
    }
}

impl Handler for ecs::UpdateCluster {
    const TAKES: &str = "cluster configuration serviceConnectDefaults settings";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), Some(&input.cluster))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let cluster = update(
            &call,
            &input.cluster,
            input.settings,
            input.configuration,
            input.service_connect_defaults.map(|it| it.namespace),
        )
        .await?;
        Ok(ecs::UpdateClusterResponse { cluster: Some(cluster) })
    }
}

impl Handler for ecs::UpdateClusterSettings {
    const TAKES: &str = "cluster settings";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), Some(&input.cluster))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let cluster = update(&call, &input.cluster, Some(input.settings), None, None).await?;
        Ok(ecs::UpdateClusterSettingsResponse { cluster: Some(cluster) })
    }
}

async fn update(
    call: &Call,
    cluster: &str,
    settings: Option<Vec<ecs::ClusterSetting>>,
    configuration: Option<ecs::ClusterConfiguration>,
    default_namespace: Option<String>,
) -> Result<ecs::Cluster> {
    let spec = spec(&Names::new(call.account(), Some(cluster))?.cluster, settings, configuration)?;
    let (cluster, state) =
        call.write(|tx| clusters::update(tx, ClusterSpec { default_namespace, ..spec })).await?;
    views::cluster(call.account(), &state, &cluster, ALL_FIELDS)
}

fn spec(
    name: &str,
    settings: Option<Vec<ecs::ClusterSetting>>,
    configuration: Option<ecs::ClusterConfiguration>,
) -> Result<ClusterSpec> {
    let mut spec = ClusterSpec::named(name);
    spec.configuration = configuration.as_ref().map(convert).transpose()?;
    for setting in settings.into_iter().flatten() {
        match (setting.name, setting.value) {
            (Some(ecs::ClusterSettingName::ContainerInsights), value @ Some(_)) => {
                spec.container_insights = value;
            }
            _ => return Err(invalid("Each of settings needs a name and a value.")),
        }
    }
    Ok(spec)
}

impl Handler for ecs::PutClusterCapacityProviders {
    const TAKES: &str = "capacityProviders cluster defaultCapacityProviderStrategy";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), Some(&input.cluster))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = Names::new(call.account(), Some(&input.cluster))?.cluster;
        let list = parameters::providers(call.account(), &input.capacity_providers)?;
        let strategy = Some(input.default_capacity_provider_strategy);
        let strategy = parameters::strategy(call.account(), strategy)?.unwrap_or_default();
        let (cluster, state) =
            call.write(move |tx| providers::associate(tx, &name, list, strategy)).await?;
        let cluster = views::cluster(call.account(), &state, &cluster, ALL_FIELDS)?;
        Ok(ecs::PutClusterCapacityProvidersResponse { cluster: Some(cluster) })
    }
}

impl Handler for ecs::DeleteCluster {
    const TAKES: &str = "cluster";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), Some(&input.cluster))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = Names::to_delete(call.account(), &input.cluster)?.cluster;
        let (cluster, state) = call.write(move |tx| clusters::delete(tx, &name)).await?;
        let cluster = views::cluster(call.account(), &state, &cluster, ALL_FIELDS)?;
        Ok(ecs::DeleteClusterResponse { cluster: Some(cluster) })
    }
}

impl Handler for ecs::DescribeClusters {
    const TAKES: &str = "clusters include";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(described(input, call.account())?.iter().map(Names::cluster_arn).collect())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, mut batch) = (call.read(), Batch::default());
        let fields = input.include.as_deref().unwrap_or_default();
        for names in described(&input, call.account())? {
            let found = state.cluster(&names.cluster);
            let view = found.map(|cluster| views::cluster(names.account, &state, cluster, fields));
            batch.add(names.cluster_arn(), view.transpose()?);
        }
        Ok(ecs::DescribeClustersResponse {
            clusters: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

fn described<'a>(
    input: &ecs::DescribeClustersRequest,
    account: &'a Account,
) -> Result<Vec<Names<'a>>> {
    match input.clusters.as_deref() {
        None | Some([]) => Ok(vec![Names::new(account, None)?]),
        Some(clusters) => {
            check_batch("clusters", clusters, 100)?;
            clusters.iter().map(|cluster| Names::new(account, Some(cluster))).collect()
        }
    }
}

impl Handler for ecs::ListClusters {
    const TAKES: &str = "maxResults nextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page::<String>(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let state = call.read();
        let clusters = state.active_clusters(page.after.as_deref().map(Into::into));
        let names = clusters.map(|cluster| cluster.name.to_string());
        let (cluster_arns, next_token) = page.fill(names, |name| call.account().cluster_arn(name));
        Ok(ecs::ListClustersResponse { cluster_arns, next_token })
    }
}
