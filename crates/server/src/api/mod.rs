//! A request's way to its handler: read, authenticate, route, check, authorize, run, encode.

pub mod access;
mod acm;
mod application_autoscaling;
mod automation;
mod autoscaling;
mod body;
pub mod call;
mod cloudformation;
mod cloudwatch;
pub mod console;
mod ec2;
pub mod ecs;
mod elbv2;
pub mod errors;
mod events;
mod exec;
mod filters;
mod handler;
mod homeport;
mod iam;
mod lambda;
pub mod logs;
mod paging;
mod scheduler;
mod secretsmanager;
mod servicediscovery;
mod ssm;
mod sts;

use std::sync::Arc;
use std::time::Instant;

use aws::encoding::{Reply, inflated};
use aws::sigv4::{AccessKey, Claim, Refusal};
use aws::{Error, Protocol};
use axum::extract::{Request, State};
use http::Response;
use http::request::Parts;
use http_body_util::Full;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{AccessSettings, Shared};
use access::rate::Rates;
use access::sessions::Sessions;
use access::{Credential, Principal};
use body::Sender;
use call::Stranger;
use handler::Route;

use paging::PageKey;

pub struct Api {
    root_key: AccessKey,
    page_key: PageKey,
    pub sessions: Sessions,
    rates: Rates,
    pub settings: AccessSettings,
    /// In the order of their operations.
    routes: Vec<Route>,
}

impl Api {
    pub fn new(root_key: AccessKey, signing_key: &[u8], settings: AccessSettings) -> Self {
        Self {
            page_key: PageKey::derive(signing_key),
            sessions: Sessions::new(signing_key),
            rates: Rates::new(settings.rate_limit),
            settings,
            root_key,
            routes: routes(),
        }
    }

    /// By signing name, because operations' names repeat between services.
    pub fn route(&self, signing_name: &str, operation: Option<&str>) -> Result<&Route, Error> {
        let unknown = |message: String| Error::new("UnknownOperationException", message);
        let of_service = || self.routes.iter().filter(|r| r.service.signing_name == signing_name);
        let first = self.routes.partition_point(|route| Some(route.operation) < operation);
        let mut namesakes =
            self.routes[first..].iter().take_while(|r| Some(r.operation) == operation);
        namesakes.find(|route| route.service.signing_name == signing_name).ok_or_else(|| {
            unknown(match (operation, of_service().next()) {
                (Some(name), _) => format!("Homeport does not support {signing_name}:{name}."),
                (None, None) => format!("Homeport does not support {signing_name}."),
                (None, Some(_)) => "The request has no X-Amz-Target and no Action.".to_owned(),
            })
        })
    }
}

fn routes() -> Vec<Route> {
    let services = [
        acm::routes,
        application_autoscaling::routes,
        automation::routes,
        autoscaling::routes,
        cloudformation::routes,
        cloudwatch::routes,
        ec2::routes,
        ecs::routes,
        elbv2::routes,
        events::routes,
        homeport::routes,
        iam::routes,
        lambda::routes,
        logs::routes,
        scheduler::routes,
        secretsmanager::routes,
        servicediscovery::routes,
        ssm::routes,
        sts::routes,
    ];
    let mut all = Vec::from_iter(services.iter().flat_map(|routes| routes()));
    all.sort_by_key(|route| route.operation);
    all
}

/// What a service's actions and ARNs begin with.
fn action_prefix(signing_name: &str) -> &str {
    if signing_name == "monitoring" { "cloudwatch" } else { signing_name }
}

/// As policies name it.
fn action(signing_name: &str, operation: &str) -> String {
    match (action_prefix(signing_name), operation) {
        ("lambda", "Invoke") => "lambda:InvokeFunction".to_owned(),
        (prefix, _) => [prefix, ":", operation].concat(),
    }
}

/// An output from its JSON, for the services whose types have far more members than we fill.
fn reply<T: DeserializeOwned + Serialize>(json: Value) -> errors::Result<T> {
    let typed: T = ecs::parameters::convert(&json).map_err(|it| Error::server(it.0.message))?;
    debug_assert!(is_within(&json, &serde_json::json!(typed)), "a member is misspelt in {json}");
    Ok(typed)
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(members) => members.iter().all(|(name, it)| is_within(it, &whole[name])),
        Value::Array(items) => items.iter().enumerate().all(|(at, it)| is_within(it, &whole[at])),
        _ => part.is_null() || !whole.is_null(),
    }
}

pub async fn answer(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Response<Full<bytes::Bytes>> {
    let began = Instant::now();
    let (request, body) = request.into_parts();
    let claim = Claim::of(&request);
    let mut exchange = Exchange {
        protocol: Protocol::of(&request, claim.as_ref().ok().map(|claim| &*claim.signing_name)),
        id: call::request_id(),
        route: None,
        shared: &shared,
        request,
    };
    let sender = || {
        let credential = Credential::claimed(&shared, claim.as_ref().ok()?).ok()?;
        let principal = credential.principal(&shared, &shared.writer.snapshot()).ok()?;
        Some(if matches!(principal, Principal::Host(_)) { Sender::Host } else { Sender::Caller })
    };
    let sender = if body::is_small(&body) { None } else { sender() }.unwrap_or(Sender::Stranger);
    let outcome = match body::read(&exchange.request, body, sender).await {
        Ok(body) => exchange.run(&claim, &body.bytes).await,
        Err(error) => Err(error),
    };
    exchange.record(outcome.as_ref().err(), began);
    outcome.unwrap_or_else(|error| exchange.protocol.refusal(&error, &exchange.id)).map(Full::from)
}

struct Exchange<'a> {
    shared: &'a Arc<Shared>,
    request: Parts,
    protocol: Protocol,
    id: String,
    /// Known once the request has got that far.
    route: Option<&'a Route>,
}

impl Exchange<'_> {
    async fn run(
        &mut self,
        claim: &Result<Claim, Refusal>,
        body: &[u8],
    ) -> Result<Response<Vec<u8>>, Error> {
        let Self { shared, request, protocol, id, .. } = self;
        let signing_name = claim.as_ref().map_or("", |claim| &claim.signing_name);
        // Only the signature is about what was sent.
        let plain = inflated(request, body);
        let operation =
            protocol.operation(signing_name, request, plain.as_deref().unwrap_or_default());
        let action = action(signing_name, operation.as_deref().unwrap_or_default());
        let stranger = Stranger { shared, request, protocol: *protocol, id };
        let call = stranger
            .authenticate(claim, body, action)
            .await
            .map_err(|e| e.spoken_in(*protocol, signing_name))?;
        let plain = plain?;
        let route = shared.api.route(signing_name, operation.as_deref())?;
        self.route = Some(route);
        // Our own client speaks JSON to every service that it calls.
        let takes_json = !route.service.bindings.is_empty() || signing_name == "cloudformation";
        if !(route.service.protocols.contains(protocol)
            || (takes_json && *protocol == Protocol::Json))
        {
            let message = format!("{signing_name} does not speak the {protocol:?} protocol.");
            return Err(Error::serialization(message));
        }

        let input =
            protocol.decode(route.service, request, &plain, route.input).map_err(Into::into);
        let json = route
            .run(call, input)
            .await
            .map_err(|error| error.spoken_in(*protocol, signing_name))?;
        let Route { service, operation, output: shape, .. } = route;
        protocol.reply(&Reply { service, operation, shape, request_id: &self.id }, json)
    }

    fn record(&self, error: Option<&Error>, began: Instant) {
        let (service, operation) =
            self.route.map_or(("none", "none"), |r| (r.service.signing_name, r.operation));
        let outcome = match error {
            None => "ok",
            Some(error) if error.status.is_server_error() => "failed",
            Some(error) if error.is_retryable() => "throttled",
            Some(_) => "refused",
        };
        let (labels, took) = ([("service", service), ("operation", operation)], began.elapsed());
        self.shared.metrics.request(labels, outcome, took);
        let (request, code) = (self.id.as_str(), error.map(|error| error.code.as_str()));
        tracing::debug!(request, service, operation, outcome, code, ?took, "answered");
    }
}

#[test]
fn the_manual_lists_the_operations() {
    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
    const HEAD: &str = "| Operation | Parameters that are refused |\n|---|---|\n";
    let mut routes = routes();
    routes.sort_by_key(Route::action);
    let rows = routes.iter().map(|route| {
        let refused: Vec<_> = route.refused().map(|name| format!("`{name}`")).collect();
        format!("| {} | {} |\n", route.action(), refused.join(", "))
    });
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (before, table) = page.split_once(HEAD).unwrap();
    let after = table.split_inclusive('\n').skip_while(|line| line.starts_with('|'));
    let fresh = format!("{before}{HEAD}{}", rows.chain(after.map(Into::into)).collect::<String>());
    expect_test::expect_file![PAGE].assert_eq(&fresh);
}
