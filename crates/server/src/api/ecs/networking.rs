//! What a request asks of the network, and the same as ECS shows it.

use super::names::Names;
use super::parameters::{convert, text};
use crate::api::elbv2::{self, port};
use crate::api::servicediscovery;
use aws::ecs;
use control::network::NetworkingUpdate;
use model::network::discovery::Namespace;
use model::network::*;
use serde_json::json;

use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler, any_resource, is_blank};
use crate::api::paging::PageSize;
use control::network::Found;
use model::{Account, Name};

pub fn vpc(asked: Option<ecs::NetworkConfiguration>) -> Option<VpcConfiguration> {
    let own = asked?.awsvpc_configuration?;
    let names = |all: Vec<String>| all.into_iter().map(Name::from).collect();
    Some(VpcConfiguration {
        subnets: names(own.subnets),
        security_groups: names(own.security_groups.unwrap_or_default()),
        assigns_public_ip: own.assign_public_ip == Some(ecs::AssignPublicIp::Enabled),
    })
}

pub fn of_task(
    asked: Option<ecs::NetworkConfiguration>,
    version: Option<String>,
) -> Result<std::sync::Arc<Networking>> {
    Ok(Networking {
        vpc: vpc(asked),
        platform_version: text("platformVersion", version, 32)?,
        ..Networking::default()
    }
    .into())
}

pub fn of_service(
    call: &Call,
    (asked, version): (Option<ecs::NetworkConfiguration>, Option<String>),
    balancers: Option<Vec<ecs::LoadBalancer>>,
    registries: Option<Vec<ecs::ServiceRegistry>>,
) -> Result<NetworkingUpdate> {
    let target = |it: ecs::LoadBalancer| {
        refuse_any([(
            "classic load balancers",
            it.load_balancer_name.is_some_and(|name| !name.is_empty()),
        )])?;
        let group = it
            .target_group_arn
            .ok_or_else(|| invalid("Each of loadBalancers needs a targetGroupArn."))?;
        Ok(TargetPort {
            group: elbv2::id_of(call, &group)?,
            container: it.container_name.unwrap_or_default(),
            port: port(it.container_port)?,
            shifting: it
                .advanced_configuration
                .filter(|it| !is_blank(&json!(it)))
                .map(|it| shifting(call, it))
                .transpose()?,
        })
    };
    let optional =
        |number: Option<i32>| number.filter(|it| *it != 0).map(|it| port(Some(it))).transpose();
    let registration = |it: ecs::ServiceRegistry| {
        Ok(Registration {
            registry: servicediscovery::id_of(&it.registry_arn.unwrap_or_default()),
            container: text("containerName", it.container_name, 255)?,
            container_port: optional(it.container_port)?,
            port: optional(it.port)?,
        })
    };
    Ok(NetworkingUpdate {
        vpc: vpc(asked),
        load_balancers: balancers
            .map(|all| all.into_iter().map(target).collect::<Result<_>>())
            .transpose()?,
        registries: registries
            .map(|all| all.into_iter().map(registration).collect::<Result<_>>())
            .transpose()?,
        connect: None,
        platform_version: text("platformVersion", version, 32)?,
    })
}

fn shifting(call: &Call, asked: ecs::AdvancedConfiguration) -> Result<Shifting> {
    let id = |arn: Option<String>| {
        arn.filter(|it| !it.is_empty()).map(|it| elbv2::id_of(call, &it)).transpose()
    };
    let both = id(asked.alternate_target_group_arn)?.zip(id(asked.production_listener_rule)?);
    let (alternate, production) = both.ok_or_else(|| {
        invalid(
            "advancedConfiguration needs an alternateTargetGroupArn and a productionListenerRule.",
        )
    })?;
    Ok(Shifting {
        alternate,
        production,
        test: id(asked.test_listener_rule)?,
        role: text("roleArn", asked.role_arn, 2048)?,
        is_swapped: false,
    })
}

/// `None` if it is turned off.
pub fn connect(
    call: &Call,
    names: &Names<'_>,
    asked: ecs::ServiceConnectConfiguration,
) -> Result<Option<Connect>> {
    if !asked.enabled {
        return Ok(None);
    }
    let (document, state) = (json!(asked), &call.seen);
    refuse_any([
        ("Service Connect's access logs", asked.access_log_configuration.is_some()),
        (
            "Service Connect's containerConfigurations",
            asked.container_configurations.is_some_and(|all| !all.is_empty()),
        ),
        ("a serviceConnectConfiguration of over 32 KiB", document.to_string().len() > 32 << 10),
    ])?;
    let usual = state.cluster(&names.cluster).and_then(|it| it.default_namespace.as_deref());
    let named = asked.namespace.as_deref().filter(|it| !it.is_empty()).or(usual);
    let namespace: Found<'_, Namespace> = state.namespace(named.ok_or_else(|| {
        invalid("Service Connect needs a namespace, or a cluster that has a default one.")
    })?)?;
    let service = |it: ecs::ServiceConnectService| {
        let given = it.client_aliases.unwrap_or_default();
        refuse_any([
            ("Service Connect's tls", it.tls.is_some()),
            ("Service Connect's timeout", it.timeout.is_some()),
            ("ingressPortOverride", it.ingress_port_override.is_some_and(|port| port != 0)),
            ("testTrafficRules", given.iter().any(|alias| alias.test_traffic_rules.is_some())),
        ])?;
        let usual = format!(
            "{}.{}",
            it.discovery_name.filter(|name| !name.is_empty()).as_ref().unwrap_or(&it.port_name),
            namespace.name
        );
        let alias = |it: ecs::ServiceConnectClientAlias| {
            Ok((
                it.dns_name.filter(|name| !name.is_empty()).unwrap_or(usual.clone()),
                Some(port(Some(it.port))?),
            ))
        };
        let mut aliases = given.into_iter().map(alias).collect::<Result<Vec<_>>>()?;
        aliases.extend(aliases.is_empty().then_some((usual, None)));
        match aliases.iter().find(|(name, _)| !is_dns_name(name)) {
            Some((name, _)) => Err(invalid(format!("'{name}' is not a valid DNS name."))),
            None => Ok(ConnectService { port_name: it.port_name, aliases }),
        }
    };
    let services = asked.services.into_iter().flatten().map(service).collect::<Result<_>>()?;
    Ok(Some(Connect { namespace: namespace.id.clone(), services, document }))
}

pub fn show_vpc(own: &Networking) -> Option<ecs::NetworkConfiguration> {
    let (own, texts) =
        (own.vpc.as_ref()?, |all: &[Name]| all.iter().map(Name::to_string).collect());
    let assign_public_ip = Some(if own.assigns_public_ip {
        ecs::AssignPublicIp::Enabled
    } else {
        ecs::AssignPublicIp::Disabled
    });
    Some(ecs::NetworkConfiguration {
        awsvpc_configuration: Some(ecs::AwsVpcConfiguration {
            subnets: texts(&own.subnets),
            security_groups: Some(texts(&own.security_groups)),
            assign_public_ip,
        }),
    })
}

pub fn show_balancers(account: &Account, own: &Networking) -> Option<Vec<ecs::LoadBalancer>> {
    let show = |it: &TargetPort| ecs::LoadBalancer {
        target_group_arn: Some(elbv2::arn_in(account, &it.group)),
        container_name: Some(it.container.clone()),
        container_port: Some(it.port.into()),
        advanced_configuration: it.shifting.as_ref().map(|own| ecs::AdvancedConfiguration {
            alternate_target_group_arn: Some(elbv2::arn_in(account, &own.alternate)),
            production_listener_rule: Some(elbv2::arn_in(account, &own.production)),
            test_listener_rule: own.test.as_ref().map(|id| elbv2::arn_in(account, id)),
            role_arn: own.role.clone(),
        }),
        ..Default::default()
    };
    Some(own.as_asked().load_balancers.iter().map(show).collect())
}

pub fn show_registries(account: &Account, own: &Networking) -> Option<Vec<ecs::ServiceRegistry>> {
    let show = |it: &Registration| ecs::ServiceRegistry {
        registry_arn: Some(servicediscovery::arn(account, &it.registry)),
        container_name: it.container.clone(),
        container_port: it.container_port.map(Into::into),
        port: it.port.map(Into::into),
    };
    Some(own.registries.iter().map(show).collect())
}

pub fn show_connect(own: &Networking) -> Option<ecs::ServiceConnectConfiguration> {
    convert(&own.connect.as_ref()?.document).ok()
}

pub fn show_version(kind: model::LaunchType, own: &Networking) -> Option<String> {
    own.platform_version
        .clone()
        .or_else(|| (kind == model::LaunchType::Fargate).then(|| "LATEST".to_owned()))
}

impl Handler for ecs::ListServicesByNamespace {
    const TAKES: &str = "maxResults namespace nextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, page) = (
            &call.seen,
            call.page(PageSize { usual: 10, most: 100 }, input.max_results, &input.next_token)?,
        );
        let services = state.services_in_namespace(state.namespace(&input.namespace)?.id);
        let arns = services.filter_map(|it| {
            Some(call.account().service_arn(&state.cluster_with_id(it.cluster)?.name, &it.name))
        });
        let (arns, next_token) =
            page.of(std::collections::BTreeSet::from_iter(arns), String::clone);
        Ok(ecs::ListServicesByNamespaceResponse { service_arns: Some(arns), next_token })
    }
}
