use super::{arn, arns, id_of, port, select, tags};
use aws::elbv2;
use control::network::balancing;
use model::network::balancing::*;
use serde_json::{Value, json};

use super::protocol;
use super::rules::{action, show_action};
use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::State;
use control::network::Found;
use model::Name;

fn certificates(call: &Call, asked: Vec<elbv2::Certificate>) -> Result<Vec<Name>> {
    asked.iter().map(|it| id_of(call, it.certificate_arn.as_deref().unwrap_or_default())).collect()
}

/// We speak TLS 1.2 and 1.3 with forward secrecy, which is as strict as any but these.
fn check_tls(
    policy: &Option<String>,
    mutual: &Option<elbv2::MutualAuthenticationAttributes>,
) -> Result<()> {
    let is_stricter = |name: &String| {
        name.len() > 100 || ["TLS13-1-3", "FIPS", "PQ"].iter().any(|it| name.contains(it))
    };
    refuse_any([
        ("an SslPolicy of TLS 1.3 alone, FIPS or PQ", policy.as_ref().is_some_and(is_stricter)),
        ("mutual authentication", mutual.iter().flat_map(|it| &it.mode).any(|mode| mode != "off")),
    ])
}

fn show(call: &Call, own: &Found<'_, Listener>) -> Value {
    let is_tls = own.protocol == Protocol::Https;
    json!({
        "ListenerArn": arn(call, own.id), "LoadBalancerArn": arn(call, &own.balancer),
        "Port": own.port, "Protocol": own.protocol,
        "DefaultActions": show_action(call, &own.action),
        "Certificates": own.certificates.first().map(|id| [json!({"CertificateArn": arn(call, id)})]),
        "SslPolicy": is_tls.then_some(own.ssl_policy.as_deref().unwrap_or("ELBSecurityPolicy-2016-08")),
    })
}

fn show_certificates(call: &Call, state: &State, id: &str) -> Result<Value> {
    let all = state.find::<Listener>(id)?.body.certificates.iter().enumerate();
    let all = all.map(|(at, id)| json!({"CertificateArn": arn(call, id), "IsDefault": at == 0}));
    Ok(json!({"Certificates": Value::from_iter(all)}))
}

async fn edit(
    call: &Call,
    text: &str,
    change: impl FnOnce(&mut Listener) + Send + 'static,
) -> Result<(Name, State)> {
    let id = id_of(call, text)?;
    call.write(move |tx| balancing::edit_listener(tx, &id, change).and(Ok(id))).await
}

impl Handler for elbv2::CreateListener {
    const TAKES: &str = "Certificates DefaultActions MutualAuthentication Port Protocol \
        SslPolicy LoadBalancerArn Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.load_balancer_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_tls(&input.ssl_policy, &input.mutual_authentication)?;
        let own = Listener {
            balancer: id_of(&call, &input.load_balancer_arn)?,
            port: port(input.port)?,
            protocol: protocol(input.protocol)?,
            certificates: certificates(&call, input.certificates.unwrap_or_default())?,
            ssl_policy: input.ssl_policy,
            action: action(&call, input.default_actions)?,
        };
        let (id, state) =
            call.write(move |tx| balancing::create_listener(tx, own, tags(input.tags))).await?;
        reply(json!({"Listeners": [show(&call, &state.find(&id)?)]}))
    }
}

impl Handler for elbv2::ModifyListener {
    const TAKES: &str = "Certificates DefaultActions MutualAuthentication Port Protocol \
        SslPolicy ListenerArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.listener_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_tls(&input.ssl_policy, &input.mutual_authentication)?;
        let (port, protocol) = (
            input.port.map(|it| port(Some(it))).transpose()?,
            input.protocol.map(|it| protocol(Some(it))).transpose()?,
        );
        let action = input
            .default_actions
            .filter(|all| !all.is_empty())
            .map(|all| action(&call, all))
            .transpose()?;
        let usual = certificates(&call, input.certificates.unwrap_or_default())?.pop();
        let change = move |own: &mut Listener| {
            (own.port, own.protocol) = (port.unwrap_or(own.port), protocol.unwrap_or(own.protocol));
            (own.action, own.ssl_policy) =
                (action.unwrap_or(own.action.clone()), input.ssl_policy.or(own.ssl_policy.take()));
            if let Some(usual) = usual {
                own.certificates.splice(..own.certificates.len().min(1), [usual]);
            }
            if own.protocol != Protocol::Https {
                own.certificates.clear();
            }
        };
        let (id, state) = edit(&call, &input.listener_arn, change).await?;
        reply(json!({"Listeners": [show(&call, &state.find(&id)?)]}))
    }
}

impl Handler for elbv2::DeleteListener {
    const TAKES: &str = "ListenerArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.listener_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.listener_arn)?;
        call.write(move |tx| balancing::delete_listener(tx, &id)).await.and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DescribeListeners {
    const TAKES: &str = "ListenerArns LoadBalancerArn Marker PageSize";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let mut wanted =
            select(&call, &state, &input.listener_arns, &None, |it: &Listener| &it.balancer)?;
        if let Some(text) = &input.load_balancer_arn {
            let balancer = state.find::<LoadBalancer>(&id_of(&call, text)?)?.id;
            wanted.retain(|it| it.balancer == *balancer);
        }
        let (page, marker) = call
            .page(super::PAGE, input.page_size, &input.marker)?
            .of(wanted, |it| it.id.to_string());
        let shown: Value = page.iter().map(|own| show(&call, own)).collect();
        reply(json!({"Listeners": shown, "NextMarker": marker}))
    }
}

impl Handler for elbv2::AddListenerCertificates {
    const TAKES: &str = "Certificates ListenerArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.listener_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let added = certificates(&call, input.certificates)?;
        let add = |own: &mut Listener| {
            let new: Vec<_> =
                added.into_iter().filter(|id| !own.certificates.contains(id)).collect();
            own.certificates.extend(new);
        };
        let (id, state) = edit(&call, &input.listener_arn, add).await?;
        reply(show_certificates(&call, &state, &id)?)
    }
}

impl Handler for elbv2::RemoveListenerCertificates {
    const TAKES: &str = "Certificates ListenerArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.listener_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let gone = certificates(&call, input.certificates)?;
        // The default stays.
        let remove = move |own: &mut Listener| {
            own.certificates
                .extract_if(own.certificates.len().min(1).., |id| gone.contains(id))
                .for_each(drop)
        };
        edit(&call, &input.listener_arn, remove).await.and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DescribeListenerCertificates {
    const TAKES: &str = "ListenerArn PageSize";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        reply(show_certificates(&call, &call.seen, &id_of(&call, &input.listener_arn)?)?)
    }
}
