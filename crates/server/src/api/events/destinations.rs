use aws::events;
use control::automation::{self, connections};
use control::network::Found;
use http::Uri;
use model::Timestamp;
use model::automation::{ApiDestination, Connection, id_of, name_of};
use serde_json::{Value, json};

use crate::api::access::Needs;
use crate::api::automation::{arn, begins, id_in, list, resource};
use crate::api::ecs::parameters::{convert, count, text};
use crate::api::ecs::views::time;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::automation::destinations::host;

const USUAL_CALLS_A_SECOND: u32 = 300;

fn show(call: &Call, own: &Found<'_, ApiDestination>) -> Value {
    let state = if call.seen.automation(&own.connection).is_some() { "ACTIVE" } else { "INACTIVE" };
    json!({
        "Name": name_of::<ApiDestination>(own.id), "ApiDestinationArn": arn(call, own.id),
        "Description": own.description, "ApiDestinationState": state, "ConnectionArn": arn(call, &own.connection),
        "InvocationEndpoint": own.endpoint, "HttpMethod": own.method, "InvocationRateLimitPerSecond": own.calls_a_second,
        "CreationTime": time(own.created_at), "LastModifiedTime": time(own.modified_at),
    })
}

/// Whoever chooses an endpoint is sent the connection's credentials.
fn add_needs(needs: &mut Needs, call: &Call, connection: &str) {
    needs.also("events:RetrieveConnectionCredentials", arn(call, connection));
}

fn changed(
    call: &Call,
    own: ApiDestination,
    asked: events::UpdateApiDestinationRequest,
) -> Result<ApiDestination> {
    let endpoint =
        text("InvocationEndpoint", asked.invocation_endpoint, 2048)?.unwrap_or(own.endpoint);
    let uri = endpoint.parse::<Uri>().ok().filter(|it| {
        matches!(it.scheme_str(), Some("http" | "https"))
            && it.authority().is_some_and(|it| !it.as_str().contains(['@', '*']))
    });
    let uri = uri.ok_or_else(|| {
        invalid(
            "InvocationEndpoint looks like https://HOST/PATH, with no user and no * in its host.",
        )
    })?;
    host(&uri)
        .parse()
        .into_iter()
        .try_for_each(|it| call.shared.destinations.check_address(it))
        .map_err(invalid)?;
    let connection =
        asked.connection_arn.map(|it| id_in(call, &it)).transpose()?.unwrap_or(own.connection);
    call.seen.get::<Connection>(&connection)?;
    let rate = count("InvocationRateLimitPerSecond", asked.invocation_rate_limit_per_second)?;
    Ok(ApiDestination {
        description: text("Description", asked.description.or(own.description), 512)?,
        connection,
        endpoint,
        method: asked.http_method.map_or(own.method, |it| it.as_str().to_owned()),
        calls_a_second: rate.filter(|it| *it > 0).unwrap_or(own.calls_a_second),
        modified_at: Timestamp::now(),
    })
}

impl Handler for events::CreateApiDestination {
    const TAKES: &str = events::UpdateApiDestination::TAKES;

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<ApiDestination>(call, &input.name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        id_in(call, &input.connection_arn).map(|id| add_needs(needs, call, &id))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        automation::check_name("destination", &input.name)?;
        let blank = ApiDestination { calls_a_second: USUAL_CALLS_A_SECOND, ..Default::default() };
        let (own, id) =
            (changed(&call, blank, convert(&input)?)?, id_of::<ApiDestination>(&input.name));
        let (_, state) = call
            .write(move |tx| {
                automation::create(tx, &id, Default::default(), own, connections::EXISTS)
            })
            .await?;
        convert(&show(&call, &state.get(&id_of::<ApiDestination>(&input.name))?))
    }
}

impl Handler for events::UpdateApiDestination {
    const TAKES: &str =
        "ConnectionArn Description HttpMethod InvocationEndpoint InvocationRateLimitPerSecond Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<ApiDestination>(call, &input.name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let earlier = call.seen.get::<ApiDestination>(&id_of::<ApiDestination>(&input.name))?;
        let asked = input.connection_arn.as_ref().map(|it| id_in(call, it)).transpose()?;
        add_needs(needs, call, asked.as_ref().unwrap_or(&earlier.connection));
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let earlier = call.seen.get::<ApiDestination>(&id_of::<ApiDestination>(&input.name))?;
        let (own, id) = (changed(&call, earlier.body.clone(), input)?, earlier.id.clone());
        let (_, state) = call.write(move |tx| automation::replace(tx, &id, own)).await?;
        convert(&show(&call, &state.get(earlier.id)?))
    }
}

impl Handler for events::DescribeApiDestination {
    const TAKES: &str = "Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<ApiDestination>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        convert(&show(&call, &call.seen.get(&id_of::<ApiDestination>(&input.name))?))
    }
}

impl Handler for events::ListApiDestinations {
    const TAKES: &str = "ConnectionArn Limit NamePrefix NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let connection = input.connection_arn.as_ref().map(|it| id_in(&call, it)).transpose()?;
        let wanted = |it: &Found<'_, ApiDestination>| {
            let is_its = connection.as_ref().is_none_or(|own| *own == it.connection);
            (is_its && begins(name_of::<ApiDestination>(it.id), &input.name_prefix))
                .then(|| show(&call, it))
        };
        let (all, token) = list(&call, (input.limit, &input.next_token), wanted)?;
        convert(&json!({"ApiDestinations": all, "NextToken": token}))
    }
}

impl Handler for events::DeleteApiDestination {
    const TAKES: &str = "Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource::<ApiDestination>(call, &input.name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of::<ApiDestination>(&input.name);
        call.write(move |tx| automation::delete::<ApiDestination>(tx, &id))
            .await
            .and(Ok(Default::default()))
    }
}
