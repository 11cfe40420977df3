use super::{arn, arns, id_of, new_arn, port, select, tags};
use crate::api::ecs::parameters::{check_batch, count};
use aws::{Error, elbv2};
use control::network::balancing;
use model::network::balancing::*;
use serde_json::{Value, json};

use super::protocol;
use crate::api::ecs::parameters::convert;
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::State;
use control::network::{self, Found};

fn health_check(earlier: HealthCheck, asked: elbv2::ModifyTargetGroupInput) -> Result<HealthCheck> {
    refuse_any([("turning health checks off", asked.health_check_enabled == Some(false))])?;
    let own_port = match asked.health_check_port.as_deref() {
        None => earlier.port,
        Some("traffic-port") => None,
        Some(text) => Some(port(text.parse().ok())?),
    };
    let check = HealthCheck {
        protocol: asked
            .health_check_protocol
            .map_or(Ok(earlier.protocol), |it| protocol(Some(it)))?,
        port: own_port,
        path: asked.health_check_path.unwrap_or(earlier.path),
        matcher: asked
            .matcher
            .and_then(|it| it.grpc_code.or(it.http_code))
            .unwrap_or(earlier.matcher),
        interval_seconds: count("The interval", asked.health_check_interval_seconds)?
            .unwrap_or(earlier.interval_seconds),
        timeout_seconds: count("The timeout", asked.health_check_timeout_seconds)?
            .unwrap_or(earlier.timeout_seconds),
        healthy_threshold: count("A threshold", asked.healthy_threshold_count)?
            .unwrap_or(earlier.healthy_threshold),
        unhealthy_threshold: count("A threshold", asked.unhealthy_threshold_count)?
            .unwrap_or(earlier.unhealthy_threshold),
    };
    Ok(balancing::check_health_check(&check).and(Ok(check))?)
}

fn show(call: &Call, state: &State, own: &Found<'_, TargetGroup>) -> Value {
    let (check, is_http) = (&own.check, own.check.protocol != Protocol::Tcp);
    let code = if own.version == Version::Grpc { "GrpcCode" } else { "HttpCode" };
    json!({
        "TargetGroupArn": arn(call, own.id), "TargetGroupName": own.name, "VpcId": own.vpc,
        "Protocol": own.protocol, "Port": own.port, "IpAddressType": "ipv4",
        "ProtocolVersion": (own.protocol != Protocol::Tcp).then_some(own.version),
        "TargetType": if own.is_ip { "ip" } else { "instance" },
        "LoadBalancerArns": Vec::from_iter(state.balancer_of(own.id).map(|id| arn(call, id))),
        "HealthCheckEnabled": true, "HealthCheckProtocol": check.protocol,
        "HealthCheckPort": check.port.map_or("traffic-port".to_owned(), |it| it.to_string()),
        "HealthCheckPath": is_http.then_some(&check.path),
        "Matcher": is_http.then(|| json!({code: check.matcher})),
        "HealthCheckIntervalSeconds": check.interval_seconds,
        "HealthCheckTimeoutSeconds": check.timeout_seconds,
        "HealthyThresholdCount": check.healthy_threshold,
        "UnhealthyThresholdCount": check.unhealthy_threshold,
    })
}

fn targets(own: &TargetGroup, asked: Vec<elbv2::TargetDescription>) -> Result<Vec<(String, u16)>> {
    asked.into_iter().map(|it| Ok((it.id, port(it.port.or(Some(own.port.into())))?))).collect()
}

impl Handler for elbv2::CreateTargetGroup {
    const TAKES: &str = "HealthCheckEnabled HealthCheckIntervalSeconds HealthCheckPath \
        HealthCheckPort HealthCheckProtocol HealthCheckTimeoutSeconds HealthyThresholdCount \
        Matcher UnhealthyThresholdCount IpAddressType Name Port Protocol ProtocolVersion Tags \
        TargetType VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        new_arn(call, format_args!("targetgroup/{}", input.name))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let kind = input.target_type.map_or("instance", |it| it.as_str());
        refuse_any([
            ("targets other than ip and instance", kind != "ip" && kind != "instance"),
            ("IPv6", input.ip_address_type.is_some_and(|it| it.as_str() != "ipv4")),
        ])?;
        let version = input.protocol_version.as_deref().filter(|it| !it.is_empty());
        let version = Version::parse(&version.unwrap_or("HTTP1").to_uppercase());
        let (protocol, version) = (
            protocol(input.protocol)?,
            version.ok_or_else(|| invalid("ProtocolVersion must be HTTP1, HTTP2 or GRPC."))?,
        );
        let mut settings = json!(input);
        settings["TargetGroupArn"] = "".into();
        let own = TargetGroup {
            check: health_check(HealthCheck::usual(protocol, version), convert(&settings)?)?,
            name: input.name,
            vpc: input.vpc_id.unwrap_or_default().into(),
            protocol,
            version,
            port: port(input.port)?,
            is_ip: kind == "ip",
            attributes: Attributes::default(),
            registered: Default::default(),
        };
        let (id, state) =
            call.write(move |tx| balancing::create_group(tx, own, tags(input.tags))).await?;
        reply(json!({"TargetGroups": [show(&call, &state, &state.find(&id)?)]}))
    }
}

impl Handler for elbv2::ModifyTargetGroup {
    const TAKES: &str = "HealthCheckEnabled HealthCheckIntervalSeconds HealthCheckPath \
        HealthCheckPort HealthCheckProtocol HealthCheckTimeoutSeconds HealthyThresholdCount \
        Matcher UnhealthyThresholdCount TargetGroupArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.target_group_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.target_group_arn)?;
        let (check, same) =
            (health_check(call.seen.find::<TargetGroup>(&id)?.check.clone(), input)?, id.clone());
        let change = |own: &mut TargetGroup| {
            own.check = check;
            Ok(())
        };
        let ((), state) = call.write(move |tx| network::edit(tx, &same, change)).await?;
        reply(json!({"TargetGroups": [show(&call, &state, &state.find(&id)?)]}))
    }
}

impl Handler for elbv2::DeleteTargetGroup {
    const TAKES: &str = "TargetGroupArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.target_group_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.target_group_arn)?;
        call.write(move |tx| balancing::delete_group(tx, &id)).await.and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DescribeTargetGroups {
    const TAKES: &str = "LoadBalancerArn Marker Names PageSize TargetGroupArns";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let mut wanted =
            select(&call, &state, &input.target_group_arns, &input.names, |it: &TargetGroup| {
                &it.name
            })?;
        if let Some(text) = &input.load_balancer_arn {
            let balancer = state.find::<LoadBalancer>(&id_of(&call, text)?)?.id;
            wanted.retain(|it| state.balancer_of(it.id) == Some(balancer));
        }
        let (page, marker) = call
            .page(super::PAGE, input.page_size, &input.marker)?
            .of(wanted, |it| it.id.to_string());
        let shown: Value = page.iter().map(|own| show(&call, &state, own)).collect();
        reply(json!({"TargetGroups": shown, "NextMarker": marker}))
    }
}

impl Handler for elbv2::RegisterTargets {
    const TAKES: &str = "TargetGroupArn Targets";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.target_group_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("Targets", &input.targets, 1000)?;
        let id = id_of(&call, &input.target_group_arn)?;
        let own = call.seen.find::<TargetGroup>(&id)?;
        let added = targets(&own, input.targets)?;
        let is_valid = |id: &str| {
            own.is_ip != id.contains("i-")
                && call
                    .seen
                    .target_address(id)
                    .is_some_and(|it| !own.is_ip || may_be_target(it.into()))
        };
        if let Some((id, _)) = added.iter().find(|(id, _)| !is_valid(id)) {
            return Err(Error::new(
                "InvalidTarget",
                format!("'{id:.100}' cannot be a target of {}.", own.name),
            )
            .into());
        }
        let add = |own: &mut TargetGroup| {
            own.registered.extend(added);
            let is_within = own.registered.len() <= 1000;
            is_within.then_some(()).ok_or(control::Error::Coded(
                "TooManyTargets",
                "A group has 1000 registered targets at most.".into(),
            ))
        };
        call.write(move |tx| network::edit(tx, &id, add)).await.and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DeregisterTargets {
    const TAKES: &str = "TargetGroupArn Targets";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.target_group_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.target_group_arn)?;
        let gone = targets(call.seen.find::<TargetGroup>(&id)?.body, input.targets)?;
        let remove = move |own: &mut TargetGroup| match gone
            .iter()
            .find(|it| !own.registered.remove(it))
        {
            Some((id, _)) => Err(control::Error::Coded(
                "InvalidTarget",
                format!("'{id:.100}' is not registered. A service's targets go with their tasks."),
            )),
            None => Ok(()),
        };
        call.write(move |tx| network::edit(tx, &id, remove)).await.and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DescribeTargetHealth {
    const TAKES: &str = "TargetGroupArn Targets";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let own = state.find::<TargetGroup>(&id_of(&call, &input.target_group_arn)?)?;
        let of_tasks = state.targets_of(own.id).map(|(task, key, address)| {
            let host = state
                .host_of_task(task)
                .filter(|_| !own.is_ip)
                .map(|it| it.id.ec2_id(&it.attributes));
            ((host.unwrap_or(address.ip().to_string()), address.port()), key, task.is_draining())
        });
        let registered =
            own.registered.iter().map(|it| (it.clone(), format!("{}:{}", it.0, it.1), false));
        let asked = input
            .targets
            .filter(|all| !all.is_empty())
            .map(|all| targets(&own, all))
            .transpose()?;
        let wanted: Vec<_> = of_tasks
            .chain(registered)
            .filter(|(it, ..)| asked.as_ref().is_none_or(|all| all.contains(it)))
            .collect();
        let absent = asked.iter().flatten().filter(|it| wanted.iter().all(|own| own.0 != **it));
        let absent = absent.map(|(id, port)| {
            let health = json!({"State": "unused", "Reason": "Target.NotRegistered"});
            json!({"Target": {"Id": id, "Port": port}, "TargetHealth": health})
        });
        let shown = wanted.iter().map(|&((ref id, port), ref key, is_draining)| {
            let (health, description) =
                call.shared.gateways.health(&state, own.id, key, is_draining);
            let reason = match health {
                "initial" => Some("Elb.InitialHealthChecking"),
                "unhealthy" => Some("Target.FailedHealthChecks"),
                "draining" => Some("Target.DeregistrationInProgress"),
                "unused" => Some("Target.NotInUse"),
                _ => None,
            };
            json!({
                "Target": {"Id": id, "Port": port},
                "HealthCheckPort": own.check.port.unwrap_or(port).to_string(),
                "TargetHealth": {"State": health, "Reason": reason, "Description": description},
            })
        });
        reply(json!({"TargetHealthDescriptions": Value::from_iter(shown.chain(absent))}))
    }
}
