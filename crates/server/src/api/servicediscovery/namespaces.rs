use crate::api::ecs::parameters::text;
use aws::{Error, servicediscovery};
use control::network::discovery;
use model::network::discovery::*;
use serde_json::{Value, json};

use super::{arn, arns, id_of, list, tags};
use crate::api::ecs::views::time;
use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler, any_resource, is_blank};
use crate::api::reply;
use control::network::{self, Found};
use model::network::Kind;

async fn create(
    call: &Call,
    own: Namespace,
    asked: Option<Vec<servicediscovery::Tag>>,
) -> Result<Value> {
    let (id, _) = call.write(move |tx| discovery::create_namespace(tx, own, tags(asked))).await?;
    Ok(json!({"OperationId": format!("{id}-create")}))
}

fn show(call: &Call, own: &Found<'_, Namespace>) -> Value {
    let dns = own
        .vpc
        .as_ref()
        .map(|_| json!({"HostedZoneId": own.id.replace("ns-", "Z").to_uppercase()}));
    json!({
        "Id": own.id, "Arn": arn(call.account(), own.id), "Name": own.name,
        "Type": if own.vpc.is_some() { "DNS_PRIVATE" } else { "HTTP" },
        "Description": own.description, "CreateDate": time(own.created_at),
        "Properties": {"DnsProperties": dns, "HttpProperties": {"HttpName": own.name}},
    })
}

impl Handler for servicediscovery::CreatePrivateDnsNamespace {
    const TAKES: &str = "CreatorRequestId Description Name Tags Vpc";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        create(
            &call,
            Namespace {
                name: input.name,
                vpc: Some(input.vpc.into()),
                description: text("Description", input.description, 1024)?,
            },
            input.tags,
        )
        .await
        .and_then(reply)
    }
}

impl Handler for servicediscovery::CreateHttpNamespace {
    const TAKES: &str = "CreatorRequestId Description Name Tags";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        create(
            &call,
            Namespace {
                name: input.name,
                vpc: None,
                description: text("Description", input.description, 1024)?,
            },
            input.tags,
        )
        .await
        .and_then(reply)
    }
}

macro_rules! updates {
    ($($operation:ident),+) => {$(
        impl Handler for servicediscovery::$operation {
            const TAKES: &str = "Id Namespace UpdaterRequestId";

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                arns(call, &input.id)
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let (id, asked) = (id_of(&input.id), json!(input.namespace));
                refuse_any([("a namespace's Properties", !is_blank(&asked["Properties"]))])?;
                let description = text("Description", asked["Description"].as_str().map(Into::into), 1024)?;
                let answer = json!({"OperationId": format!("{id}-update")});
                let change = |own: &mut Namespace| {
                    own.description = description;
                    Ok(())
                };
                call.write(move |tx| network::edit(tx, &id, change)).await.and(reply(answer))
            }
        }
    )+};
}

updates!(UpdateHttpNamespace, UpdatePrivateDnsNamespace);

impl Handler for servicediscovery::DeleteNamespace {
    const TAKES: &str = "Id";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&input.id);
        let answer = json!({"OperationId": format!("{id}-delete")});
        call.write(move |tx| discovery::delete_namespace(tx, &id)).await.and(reply(answer))
    }
}

impl Handler for servicediscovery::GetNamespace {
    const TAKES: &str = "Id";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        reply(json!({"Namespace": show(&call, &call.seen.find(&id_of(&input.id))?)}))
    }
}

impl Handler for servicediscovery::ListNamespaces {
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
        let all = call.seen.all::<Namespace>().map(|own| show(&call, &own));
        list(&call, "Namespaces", all, &filters, (input.max_results, &input.next_token))
    }
}

impl Handler for servicediscovery::GetOperation {
    const TAKES: &str = "OperationId";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, verb) = input.operation_id.rsplit_once('-').unwrap_or_default();
        // Each is carried out before it is answered, so its outcome is the state.
        let kind = match (verb, call.seen.find::<Namespace>(id).is_ok()) {
            ("create", true) => "CREATE_NAMESPACE",
            ("update", true) => "UPDATE_NAMESPACE",
            ("update", false) if call.seen.find::<Registry>(id).is_ok() => "UPDATE_SERVICE",
            ("delete", false) if id.starts_with(Namespace::PREFIX) => "DELETE_NAMESPACE",
            _ => return Err(Error::new("OperationNotFound", "There is no such operation.").into()),
        };
        let operation = json!({
            "Id": input.operation_id, "Type": kind, "Status": "SUCCESS", "Targets": {kind.rsplit('_').next().unwrap_or_default(): id},
        });
        reply(json!({"Operation": operation}))
    }
}
