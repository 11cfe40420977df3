//! A service's way in, for `deploy`, `explain` and the console.

use crate::api::ecs::names::{Names, SERVICE, cluster_resource, member_resources};
use crate::api::elbv2::{self, port};
use crate::api::servicediscovery;
use aws::homeport;
use control::network::publishing::{self, Publication, PublishedPort};
use model::network::balancing::{HOSTS_TAG, Listener, LoadBalancer};

use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler};
use control::network::Found;
use futures_util::future::join_all;
use model::Name;

impl Handler for homeport::FindDefaultNetwork {
    const TAKES: &str = "cluster";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        Ok(homeport::FindDefaultNetworkResponse {
            subnets: call.seen.default_subnets()?.iter().map(Name::to_string).collect(),
        })
    }
}

impl Handler for homeport::PublishService {
    const TAKES: &str = "cluster discoveryName isAwsvpc namespace ports service subnets";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, SERVICE, [&input.service])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        refuse_any([("more than 5 published ports", input.ports.len() > 5)])?;
        let read = |it: homeport::PublishedPort| {
            Ok(PublishedPort {
                port: port(Some(it.port))?,
                container_port: port(Some(it.container_port))?,
                is_tcp: it.is_tcp,
                host: it.host,
            })
        };
        let asked = Publication {
            service: names.member(SERVICE, &input.service)?.to_owned(),
            cluster: names.cluster,
            is_awsvpc: input.is_awsvpc,
            subnets: input.subnets.into_iter().flatten().map(Name::from).collect(),
            ports: input.ports.into_iter().map(read).collect::<Result<_>>()?,
            discovery: input.namespace.zip(input.discovery_name),
        };
        let ((groups, registry), _) = call.write(move |tx| publishing::publish(tx, &asked)).await?;
        Ok(homeport::PublishServiceResponse {
            target_group_arns: groups.iter().map(|id| elbv2::arn(&call, id)).collect(),
            registry_arn: registry.map(|id| servicediscovery::arn(call.account(), &id)),
        })
    }
}

impl Handler for homeport::AddAlternateTargetGroup {
    const TAKES: &str = "cluster service targetGroupArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, SERVICE, [&input.service])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let (service, group) = (
            names.member(SERVICE, &input.service)?.to_owned(),
            elbv2::id_of(&call, &input.target_group_arn)?,
        );
        let cluster = names.cluster;
        let ((alternate, listeners), _) =
            call.write(move |tx| publishing::add_alternate(tx, &cluster, &service, &group)).await?;
        Ok(homeport::AddAlternateTargetGroupResponse {
            alternate_target_group_arn: elbv2::arn(&call, &alternate),
            listener_arns: listeners.iter().map(|id| elbv2::arn(&call, id)).collect(),
        })
    }
}

impl Handler for homeport::DescribeServiceTargets {
    const TAKES: &str = "cluster service";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, SERVICE, [&input.service])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, state, gateways) = (
            Names::new(call.account(), input.cluster.as_deref())?,
            &call.seen,
            &call.shared.gateways,
        );
        let (service, mut answer) = (
            names.service(state, &input.service)?,
            homeport::DescribeServiceTargetsResponse::default(),
        );
        let ports = service.deployments.iter().flat_map(|it| &it.networking.load_balancers);
        for group in std::collections::BTreeSet::from_iter(ports.map(|it| &it.group)) {
            for (task, key, address) in state
                .targets_of(group)
                .filter(|(task, ..)| task.owner.is_some_and(|it| it.service == service.id))
            {
                let (health, reason) = gateways.health(state, group, &key, task.is_draining());
                answer.targets.push(homeport::ServiceTarget {
                    target_group: group.split('/').nth(1).unwrap_or_default().to_owned(),
                    task: task.id.to_string(),
                    address: address.to_string(),
                    state: health.to_owned(),
                    reason,
                });
            }
            let Some(own) =
                state.balancer_of(group).and_then(|id| state.find::<LoadBalancer>(id).ok())
            else {
                continue;
            };
            let host = own
                .tags
                .get(HOSTS_TAG)
                .and_then(|all| all.split_whitespace().find(|it| !it.contains('*')))
                .unwrap_or(&own.dns_name);
            let leads_there = |it: &Found<'_, Listener>| {
                it.action
                    .groups()
                    .chain(state.rules_of(it.id).iter().flat_map(|rule| rule.body.action.groups()))
                    .any(|id| id == group)
            };
            answer.urls.extend(
                state.listeners_of(own.id).filter(leads_there).map(|it| {
                    format!("{}://{host}:{}", it.protocol.as_str().to_lowercase(), it.port)
                }),
            );
            let ports = Vec::from_iter(state.listeners_of(own.id).map(|it| it.port));
            join_all(ports.into_iter().map(|port| gateways.await_port(own.id, port))).await;
            answer.faults.extend(gateways.faults(own.id));
        }
        answer.urls.sort();
        answer.urls.dedup();
        answer.faults.dedup();
        Ok(answer)
    }
}
