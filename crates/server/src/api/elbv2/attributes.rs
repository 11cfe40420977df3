//! The attributes of load balancers and target groups.

use super::{arns, id_of};
use aws::elbv2;
use model::network::balancing::*;
use serde_json::{Value, json};

use crate::api::errors::{Result, unsupported};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::network::{self};
use model::Name;
use model::network::Kind;

/// A key, its default, and the other values that it may have.
type Table = [(&'static str, &'static str, Others)];

#[derive(Clone, Copy)]
enum Others {
    Seconds(u64, u64),
    Words(&'static str),
    /// It means nothing here, so it is recorded only.
    Any,
}
use Others::*;

const OF_BALANCERS: &Table = &[
    (DELETION_PROTECTION, "false", Words("true")),
    (DROPS_INVALID_HEADERS, "false", Words("true")),
    (FORWARDED_FOR, "append", Words("preserve remove")),
    (IDLE_TIMEOUT, "60", Seconds(1, 4000)),
    ("access_logs.s3.bucket", "", Any),
    ("access_logs.s3.enabled", "false", Words("")),
    ("access_logs.s3.prefix", "", Any),
    ("client_keep_alive.seconds", "3600", Any),
    ("dns_record.client_routing_policy", "any_availability_zone", Any),
    ("load_balancing.cross_zone.enabled", "true", Any),
    ("routing.http.desync_mitigation_mode", "defensive", Words("monitor")),
    ("routing.http.preserve_host_header.enabled", "false", Any),
    ("routing.http2.enabled", "true", Any),
    ("secondary_ips.auto_assigned.per_subnet", "0", Any),
];

const OF_GROUPS: &Table = &[
    (ALGORITHM, "round_robin", Words("least_outstanding_requests")),
    (DEREGISTRATION_DELAY, "300", Seconds(0, 3600)),
    (STICKINESS, "false", Words("true")),
    (STICKINESS_SECONDS, "86400", Seconds(1, 604_800)),
    ("deregistration_delay.connection_termination.enabled", "false", Any),
    ("load_balancing.algorithm.anomaly_mitigation", "off", Words("")),
    ("load_balancing.cross_zone.enabled", "use_load_balancer_configuration", Any),
    ("slow_start.duration_seconds", "0", Words("")),
    ("stickiness.app_cookie.duration_seconds", "86400", Any),
    ("stickiness.type", "lb_cookie", Words("source_ip")),
    ("target_group_health.dns_failover.minimum_healthy_targets.count", "1", Any),
    ("target_group_health.dns_failover.minimum_healthy_targets.percentage", "off", Any),
    ("target_group_health.unhealthy_state_routing.minimum_healthy_targets.count", "1", Words("")),
    (
        "target_group_health.unhealthy_state_routing.minimum_healthy_targets.percentage",
        "off",
        Words(""),
    ),
];

fn show(own: &Attributes, table: &Table) -> Value {
    let usual = table.iter().map(|(key, usual, _)| ((*key).to_owned(), (*usual).to_owned()));
    let all: std::collections::BTreeMap<_, _> = usual.chain(own.0.clone()).collect();
    json!({"Attributes": Value::from_iter(all.iter().map(|(key, value)| json!({"Key": key, "Value": value})))})
}

async fn modify<K: Kind>(
    call: &Call,
    id: Name,
    asked: impl Iterator<Item = (Option<String>, Option<String>)>,
    table: &'static Table,
    field: fn(&mut K) -> &mut Attributes,
) -> Result<Value> {
    let mut changes = Vec::new();
    for (key, value) in asked {
        let key = key.unwrap_or_default();
        let row = table.iter().find(|(known, ..)| *known == key);
        // With no value, it gets its default back.
        let value = value.unwrap_or_else(|| row.map_or("", |it| it.1).to_owned());
        let is_taken = match row {
            Some((_, usual, _)) if *usual == value => true,
            Some((.., Seconds(least, most))) => {
                value.parse().is_ok_and(|n| (*least..=*most).contains(&n))
            }
            Some((.., Words(words))) => words.split_whitespace().any(|word| word == value),
            Some((.., Any)) => value.len() <= 1024,
            // Tools send every attribute that they know, and most are off.
            None if value.is_empty() || value == "false" => continue,
            None => {
                let nearest = document::nearest(&key, table.iter().map(|it| it.0));
                let hint = nearest.map(|it| format!(" (did you mean {it}?)")).unwrap_or_default();
                return Err(unsupported(format_args!("the attribute {key:.256}{hint}")));
            }
        };
        if !is_taken {
            return Err(unsupported(format_args!(
                "the value '{value:.100}' of the attribute {key:.256}"
            )));
        }
        changes.push((key, value));
    }
    let written = call.write(move |tx| {
        let mut shown = Value::Null;
        let change = |own: &mut K| {
            field(own).0.extend(changes);
            shown = show(field(own), table);
            Ok(())
        };
        network::edit(tx, &id, change).and(Ok(shown))
    });
    Ok(written.await?.0)
}

impl Handler for elbv2::DescribeLoadBalancerAttributes {
    const TAKES: &str = "LoadBalancerArn";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.find::<LoadBalancer>(&id_of(&call, &input.load_balancer_arn)?)?;
        reply(show(&own.attributes, OF_BALANCERS))
    }
}

impl Handler for elbv2::ModifyLoadBalancerAttributes {
    const TAKES: &str = "Attributes LoadBalancerArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.load_balancer_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, asked) = (
            id_of(&call, &input.load_balancer_arn)?,
            input.attributes.into_iter().map(|it| (it.key, it.value)),
        );
        reply(
            modify(&call, id, asked, OF_BALANCERS, |own: &mut LoadBalancer| &mut own.attributes)
                .await?,
        )
    }
}

impl Handler for elbv2::DescribeTargetGroupAttributes {
    const TAKES: &str = "TargetGroupArn";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.find::<TargetGroup>(&id_of(&call, &input.target_group_arn)?)?;
        reply(show(&own.attributes, OF_GROUPS))
    }
}

impl Handler for elbv2::ModifyTargetGroupAttributes {
    const TAKES: &str = "Attributes TargetGroupArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.target_group_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, asked) = (
            id_of(&call, &input.target_group_arn)?,
            input.attributes.into_iter().map(|it| (it.key, it.value)),
        );
        reply(
            modify(&call, id, asked, OF_GROUPS, |own: &mut TargetGroup| &mut own.attributes)
                .await?,
        )
    }
}

impl Handler for elbv2::DescribeListenerAttributes {
    const TAKES: &str = "ListenerArn";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.seen.find::<Listener>(&id_of(&call, &input.listener_arn)?)?;
        reply(json!({"Attributes": []}))
    }
}
