use std::collections::BTreeMap;

use crate::api::ecs::parameters::text;
use aws::{Error, servicediscovery};
use control::network::discovery;
use model::network::discovery::*;
use serde_json::{Value, json};

use super::{arn, arns, id_of, list, tags};
use crate::api::ecs::views::time;
use crate::api::errors::{Result, invalid, refuse_any, unsupported};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;
use crate::api::reply;
use control::network::{self, Found};
use model::network::Kind;

fn show(call: &Call, own: &Found<'_, Registry>) -> Value {
    let records: Value =
        own.records.iter().map(|(kind, ttl)| json!({"Type": kind, "TTL": ttl})).collect();
    let policy = if own.is_weighted { "WEIGHTED" } else { "MULTIVALUE" };
    let dns = json!({"NamespaceId": own.namespace, "RoutingPolicy": policy, "DnsRecords": records});
    json!({
        "Id": own.id, "Arn": arn(call.account(), own.id), "Name": own.name,
        "NamespaceId": own.namespace, "Description": own.description,
        "Type": if own.records.is_empty() { "HTTP" } else { "DNS_HTTP" },
        "DnsConfig": (!own.records.is_empty()).then_some(dns), "CreateDate": time(own.created_at),
        "HealthCheckCustomConfig": own.failure_threshold.map(|it| json!({"FailureThreshold": it})),
    })
}

fn attributes(call: &Call, own: &discovery::Instance<'_>) -> Value {
    let (task, state) = (own.task, &call.seen);
    let mut all = json!({
        "AWS_INSTANCE_IPV4": own.address, "REGION": call.account().region,
        "AWS_INSTANCE_PORT": own.port.map(|port| port.to_string()),
        "AVAILABILITY_ZONE": state.host_of_task(task).map(|host| host.zone()),
        "ECS_CLUSTER_NAME": state.cluster_with_id(task.cluster).map(|it| &it.name),
        "ECS_SERVICE_NAME": task.group.strip_prefix("service:"),
        "ECS_TASK_DEFINITION_FAMILY": task.definition.family,
    });
    all.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    all
}

fn record(it: &servicediscovery::DnsRecord) -> Result<(RecordType, u32)> {
    let kind = RecordType::parse(it.r#type.as_str())
        .ok_or_else(|| unsupported(format_args!("{} records", it.r#type.as_str())))?;
    Ok((kind, it.ttl.try_into().map_err(|_| invalid("TTL is out of range."))?))
}

impl Handler for servicediscovery::UpdateService {
    const TAKES: &str = "Id Service";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, asked) = (id_of(&input.id), input.service);
        refuse_any([("HealthCheckConfig", asked.health_check_config.is_some())])?;
        let description = text("Description", asked.description, 1024)?;
        let records = asked
            .dns_config
            .iter()
            .flat_map(|it| &it.dns_records)
            .map(record)
            .collect::<Result<Vec<_>>>()?;
        let answer = json!({"OperationId": format!("{id}-update")});
        let change = |own: &mut Registry| {
            own.description = description;
            for (kind, ttl) in records {
                let fixed = || {
                    control::Error::InvalidParameter(
                        "Only the TTL of a service's records can change.".into(),
                    )
                };
                *own.records.get_mut(&kind).ok_or_else(fixed)? = ttl;
            }
            Ok(())
        };
        call.write(move |tx| network::edit(tx, &id, change)).await.and(reply(answer))
    }
}

impl Handler for servicediscovery::CreateService {
    const TAKES: &str = "CreatorRequestId Description DnsConfig HealthCheckCustomConfig Name \
        NamespaceId Tags Type";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let dns = input.dns_config.unwrap_or_default();
        let own = Registry {
            namespace: id_of(&input.namespace_id.or(dns.namespace_id).unwrap_or_default()),
            name: input.name,
            description: text("Description", input.description, 1024)?,
            records: dns.dns_records.iter().map(record).collect::<Result<_>>()?,
            is_weighted: dns.routing_policy.is_some_and(|it| it.as_str() == "WEIGHTED"),
            failure_threshold: input
                .health_check_custom_config
                .map(|it| it.failure_threshold.unwrap_or(1)),
        };
        let (id, state) =
            call.write(move |tx| discovery::create_registry(tx, own, tags(input.tags))).await?;
        reply(json!({"Service": show(&call, &state.find(&id)?)}))
    }
}

impl Handler for servicediscovery::DeleteService {
    const TAKES: &str = "Id";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| discovery::delete_registry(tx, &id_of(&input.id)))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for servicediscovery::GetService {
    const TAKES: &str = "Id";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        reply(json!({"Service": show(&call, &call.seen.find(&id_of(&input.id))?)}))
    }
}

impl Handler for servicediscovery::ListServices {
    const TAKES: &str = "Filters MaxResults NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let filters: Vec<_> = input
            .filters
            .iter()
            .flatten()
            .map(|it| (it.name.as_str(), it.condition, &it.values))
            .collect();
        let all = call.seen.all::<Registry>().map(|own| show(&call, &own));
        list(&call, "Services", all, &filters, (input.max_results, &input.next_token))
    }
}

impl Handler for servicediscovery::ListInstances {
    const TAKES: &str = "MaxResults NextToken ServiceId";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = call.seen.find::<Registry>(&id_of(&input.service_id))?.id;
        let all = call.seen.discoverable().filter(|it| it.registry == id);
        let (page, token) = call
            .page(PageSize::HUNDRED, input.max_results, &input.next_token)?
            .of(all, |it| it.task.id);
        let shown: Value = page
            .iter()
            .map(|it| json!({"Id": it.task.id, "Attributes": attributes(&call, it)}))
            .collect();
        reply(json!({"Instances": shown, "NextToken": token}))
    }
}

impl Handler for servicediscovery::DiscoverInstances {
    const TAKES: &str = "HealthStatus MaxResults NamespaceName OptionalParameters \
        QueryParameters ServiceName";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = &call.seen;
        let namespace = state
            .namespace(&input.namespace_name)
            .map_err(|it| Error::new(Namespace::MISSING, it.to_string()))?;
        let registry = state
            .registry_named(namespace.id, &input.service_name)
            .ok_or_else(|| Error::new(Registry::MISSING, "The namespace has no such service."))?;
        let own = state.discoverable().filter(|it| it.registry == registry.id);
        let mut all: Vec<_> =
            own.map(|it| (it.task.id, it.is_healthy, attributes(&call, &it))).collect();
        let has = |own: &Value, asked: &Option<BTreeMap<String, String>>| {
            asked.iter().flatten().all(|(name, value)| own[name] == **value)
        };
        all.retain(|it| has(&it.2, &input.query_parameters));
        let any_is_healthy = all.iter().any(|it| it.1);
        all.retain(|it| {
            match input.health_status.map_or("HEALTHY_OR_ELSE_ALL", |it| it.as_str()) {
                "HEALTHY" => it.1,
                "UNHEALTHY" => !it.1,
                "ALL" => true,
                _ => it.1 || !any_is_healthy,
            }
        });
        if all.iter().any(|it| has(&it.2, &input.optional_parameters)) {
            all.retain(|it| has(&it.2, &input.optional_parameters));
        }
        all.truncate(
            call.page::<String>(PageSize { usual: 100, most: 1000 }, input.max_results, &None)?
                .size(),
        );
        let shown = all.into_iter().map(|(id, is_healthy, attributes)| {
            json!({
                "InstanceId": id, "NamespaceName": namespace.name, "ServiceName": registry.name,
                "HealthStatus": if is_healthy { "HEALTHY" } else { "UNHEALTHY" },
                "Attributes": attributes,
            })
        });
        reply(json!({"Instances": Value::from_iter(shown)}))
    }
}
