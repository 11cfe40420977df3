//! The operations that agents call.

use std::collections::BTreeSet;

use aws::client::Endpoint;
use aws::{acs, ecs, tcs};
use control::identity::hosts;
use control::instances::{self, AgentVersions, Registration};
use control::tasks;
use model::{Attributes, Port, Protocol, Resources};

use super::names::{Names, cluster_resource};
use super::{parameters, views};
use crate::agents::report;
use crate::api::access::Principal;
use crate::api::errors::{Result, invalid, unsupported};
use crate::api::handler::{Call, Handler, any_resource};

const MOST_ATTRIBUTES: usize = 200;

impl Handler for ecs::RegisterContainerInstance {
    const TAKES: &str = "attributes clientToken cluster containerInstanceArn platformDevices \
        tags totalResources versionInfo";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let earlier = input.container_instance_arn.filter(|arn| !arn.is_empty());
        let versions = input.version_info.unwrap_or_default();
        let mut attributes = attributes(input.attributes.unwrap_or_default())?;
        // Amazon's agent does not say.
        if let Some(from) = call.origin.address.filter(|it| it.is_ipv4() && !it.is_loopback()) {
            attributes
                .entry(model::attributes::ADDRESS.to_owned())
                .or_insert(Some(from.to_string()));
        }
        let registration = Registration {
            signer: call.principal.signer(),
            cluster: names.cluster.clone(),
            instance: earlier.map(|arn| names.instance(&arn)).transpose()?,
            client_token: parameters::client_token(input.client_token, 64)?,
            resources: Resources {
                gpus: gpus(input.platform_devices.unwrap_or_default())?,
                ..resources(input.total_resources.unwrap_or_default())?
            },
            attributes,
            agent: AgentVersions {
                version: parameters::text("agentVersion", versions.agent_version, 255)?,
                hash: parameters::text("agentHash", versions.agent_hash, 255)?,
                docker: parameters::text("dockerVersion", versions.docker_version, 255)?,
            },
            tags: parameters::tags(input.tags)?,
        };
        let token = if let Principal::Joiner(token) = &call.principal {
            Some(token.id.clone())
        } else {
            None
        };
        let sealer = call.shared.sealer.clone();
        let registered = call.write_for_agent(move |tx| {
            token.map_or(Ok(()), |id| hosts::keep_token(tx, &*sealer, &id))?;
            instances::register(tx, registration)
        });
        let (instance, state) = registered.await?;
        let container_instance = Some(views::instance(&names, &state, &instance, true));
        Ok(ecs::RegisterContainerInstanceResponse { container_instance })
    }
}

fn resources(listed: Vec<ecs::Resource>) -> Result<Resources> {
    let mut resources = Resources::default();
    for resource in listed {
        let name = resource.name.as_deref().unwrap_or_default();
        let amount =
            || parameters::count(name, resource.integer_value).map(Option::unwrap_or_default);
        let ports = |protocol| {
            let port = move |text: &String| match text.parse() {
                Ok(number) => Ok(Port { protocol, number }),
                Err(_) => Err(invalid(format!("{name} has '{text}', which is not a port."))),
            };
            resource.string_set_value.iter().flatten().map(port).collect::<Result<Vec<_>>>()
        };
        match name {
            "CPU" => resources.cpu = amount()?,
            "MEMORY" => resources.memory_mib = amount()?,
            "PORTS" => resources.ports.extend(ports(Protocol::Tcp)?),
            "PORTS_UDP" => resources.ports.extend(ports(Protocol::Udp)?),
            _ => return Err(unsupported(format_args!("the resource '{name}'"))),
        }
    }
    Ok(resources)
}

fn gpus(devices: Vec<ecs::PlatformDevice>) -> Result<BTreeSet<String>> {
    let id = |device: ecs::PlatformDevice| match device.r#type {
        ecs::PlatformDeviceType::Gpu => parameters::text("A GPU's id", Some(device.id), 128)?
            .ok_or_else(|| invalid("A GPU needs an id.")),
        other => Err(unsupported(format_args!("platformDevices of type {}", other.as_str()))),
    };
    devices.into_iter().map(id).collect()
}

fn attributes(listed: Vec<ecs::Attribute>) -> Result<Attributes> {
    if listed.len() > MOST_ATTRIBUTES {
        return Err(invalid(format!("attributes can have at most {MOST_ATTRIBUTES} items.")));
    }
    let attribute = |each: ecs::Attribute| {
        let name = parameters::text("An attribute's name", Some(each.name), 128)?;
        let name = name.ok_or_else(|| invalid("An attribute needs a name."))?;
        Ok((name, parameters::text("An attribute's value", each.value, 128)?))
    };
    listed.into_iter().map(attribute).collect()
}

impl Handler for ecs::DiscoverPollEndpoint {
    const TAKES: &str = "cluster containerInstance zoneId";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        let url = &call.origin.url;
        if url.parse().is_ok_and(|url: Endpoint| url.is_tls() && url.has_port()) {
            tracing::warn!(
                "Amazon's agent cannot open its sockets at {url}: with TLS it needs port 443"
            );
        }
        let [endpoint, telemetry_endpoint] =
            [acs::PATH, tcs::PATH].map(|path| Some(format!("{url}{path}")));
        Ok(ecs::DiscoverPollEndpointResponse { endpoint, telemetry_endpoint, ..Default::default() })
    }
}

impl Handler for ecs::SubmitTaskStateChange {
    const TAKES: &str =
        "cluster containers executionStoppedAt pullStartedAt pullStoppedAt reason status task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        // Amazon's agent discards a report only on this code, and repeats it for ever on any other.
        let cluster = names.cluster(&call.read()).map_err(|error| invalid(error.0.message))?.id;
        let report = report::decode(input, None, &Default::default())?;
        if let Some(task) = call.seen.task(cluster, report.task) {
            call.check_is_host(task.instance, &names.task_arn(task.id))?;
        } else if !matches!(call.principal, Principal::Root) {
            return Err(invalid("The referenced task was not found."));
        }
        call.write_for_agent(move |tx| tasks::report(tx, cluster, None, &report)).await?;
        Ok(ecs::SubmitTaskStateChangeResponse { acknowledgment: Some("ACK".to_owned()) })
    }
}
