//! The credentials with which API destinations are called.

use aws::events::{self, ConnectionAuthorizationType as Authorization};
use control::automation::{self, connections};
use control::network::Found;
use model::Timestamp;
use model::automation::{Connection, id_of, name_of};
use serde_json::{Value, json};

use crate::api::automation::{arn, begins, list, resource};
use crate::api::ecs::parameters::{convert, text};
use crate::api::ecs::views::time;
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};
use crate::automation::destinations::header;

type Credentials = events::CreateConnectionAuthRequestParameters;

fn show(call: &Call, own: &Found<'_, Connection>) -> Value {
    json!({
        "Name": name_of::<Connection>(own.id), "ConnectionArn": arn(call, own.id), "Description": own.description,
        "ConnectionState": "AUTHORIZED", "AuthorizationType": own.authorization, "CreationTime": time(own.created_at),
        "LastModifiedTime": time(own.modified_at), "LastAuthorizedTime": time(own.modified_at),
    })
}

/// Keeps only those of its type.
fn checked(kind: Authorization, mut own: Credentials) -> Result<Vec<u8>> {
    refuse_any([
        (
            "OAUTH_CLIENT_CREDENTIALS",
            kind == Authorization::OauthClientCredentials || own.o_auth_parameters.is_some(),
        ),
        ("ConnectivityParameters", own.connectivity_parameters.is_some()),
    ])?;
    own.basic_auth_parameters.take_if(|_| kind != Authorization::Basic);
    own.api_key_auth_parameters.take_if(|_| kind != Authorization::ApiKey);
    if own.basic_auth_parameters.is_none() && own.api_key_auth_parameters.is_none() {
        return Err(invalid(format!("AuthParameters lacks those of {}.", kind.as_str())));
    }
    let shared =
        own.invocation_http_parameters.iter().flat_map(|it| it.header_parameters.iter().flatten());
    let shared = shared.filter_map(|it| it.key.as_ref().zip(it.value.as_ref()));
    let key = own.api_key_auth_parameters.iter().map(|it| (&it.api_key_name, &it.api_key_value));
    shared
        .chain(key)
        .try_for_each(|(name, value)| header(name, value).map(drop))
        .map_err(invalid)?;
    let bytes = json!(own).to_string().into_bytes();
    (bytes.len() <= 16 << 10)
        .then_some(bytes)
        .ok_or_else(|| invalid("AuthParameters has at most 16 KiB."))
}

async fn save(
    call: &Call,
    name: &str,
    own: Connection,
    credentials: Vec<u8>,
    is_new: bool,
) -> Result<Value> {
    automation::check_name("connection", name)?;
    let (id, key) = (id_of::<Connection>(name), id_of::<Connection>(name));
    call.write_sealed(move |tx, seal| {
        connections::put(tx, seal, (&key, is_new), own, &credentials)
    })
    .await?;
    Ok(show(call, &call.read().get(&id)?))
}

impl Handler for events::CreateConnection {
    const TAKES: &str = "AuthParameters AuthorizationType Description Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Connection>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (description, kind) =
            (text("Description", input.description, 512)?, input.authorization_type);
        let own = Connection {
            description,
            authorization: kind.as_str().into(),
            modified_at: Timestamp::now(),
        };
        convert(&save(&call, &input.name, own, checked(kind, input.auth_parameters)?, true).await?)
    }
}

impl Handler for events::UpdateConnection {
    const TAKES: &str = "AuthParameters AuthorizationType Description Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Connection>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let earlier = call.seen.get::<Connection>(&id_of::<Connection>(&input.name))?;
        let mut credentials: Value =
            serde_json::from_slice(&call.unseal(earlier.id)?).unwrap_or_default();
        for (part, members) in json!(input.auth_parameters).as_object().into_iter().flatten() {
            for (name, value) in members.as_object().into_iter().flatten() {
                credentials[part][name] = value.clone();
            }
        }
        let kind = input.authorization_type.map_or_else(|| convert(&earlier.authorization), Ok)?;
        let description =
            text("Description", input.description.or(earlier.description.clone()), 512)?;
        let own = Connection {
            description,
            authorization: kind.as_str().into(),
            modified_at: Timestamp::now(),
        };
        convert(
            &save(&call, &input.name, own, checked(kind, convert(&credentials)?)?, false).await?,
        )
    }
}

impl Handler for events::DescribeConnection {
    const TAKES: &str = "Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Connection>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.get::<Connection>(&id_of::<Connection>(&input.name))?;
        // The reply's types have no member for a password or a key.
        let mut credentials: Value =
            serde_json::from_slice(&call.unseal(own.id)?).unwrap_or_default();
        let lists = credentials.get_mut("InvocationHttpParameters").and_then(Value::as_object_mut);
        for each in lists
            .into_iter()
            .flat_map(|it| it.values_mut())
            .filter_map(Value::as_array_mut)
            .flatten()
        {
            if each["IsValueSecret"] != false {
                each["Value"].take();
            }
        }
        let mut view = show(&call, &own);
        view["AuthParameters"] = credentials;
        convert(&view)
    }
}

impl Handler for events::ListConnections {
    const TAKES: &str = "ConnectionState Limit NamePrefix NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let is_asked =
            input.connection_state.is_none_or(|it| it == events::ConnectionState::Authorized);
        let wanted = |it: &Found<'_, Connection>| {
            (is_asked && begins(name_of::<Connection>(it.id), &input.name_prefix))
                .then(|| show(&call, it))
        };
        let (all, token) = list(&call, (input.limit, &input.next_token), wanted)?;
        convert(&json!({"Connections": all, "NextToken": token}))
    }
}

impl Handler for events::DeleteConnection {
    const TAKES: &str = "Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<Connection>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of::<Connection>(&input.name);
        let mut view = show(&call, &call.seen.get(&id)?);
        view["ConnectionState"] = "DELETING".into();
        call.write(move |tx| connections::delete(tx, &id)).await.and(convert(&view))
    }
}
