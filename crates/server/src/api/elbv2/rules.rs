//! Rules, and the actions that listeners have too.

use super::{arn, arns, id_of, tags};
use crate::api::ecs::parameters::{check_batch, convert, text};
use aws::elbv2;
use control::network::balancing;
use model::network::balancing::*;
use serde_json::{Value, json};

use crate::api::errors::{Result, invalid, refuse_any, unsupported};
use crate::api::handler::is_blank;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::State;
use control::network::{self, Found};
use model::Name;

pub fn action(call: &Call, mut asked: Vec<elbv2::Action>) -> Result<Action> {
    let only = asked
        .pop()
        .filter(|_| asked.is_empty())
        .ok_or_else(|| unsupported("other than one action, as for authentication"))?;
    match (only.r#type.as_str(), only.redirect_config, only.fixed_response_config) {
        ("forward", ..) => {
            let config = only.forward_config.unwrap_or_default();
            refuse_any([(
                "stickiness between target groups",
                config.target_group_stickiness_config.is_some_and(|it| it.enabled == Some(true)),
            )])?;
            let mut groups: Vec<_> = config
                .target_groups
                .into_iter()
                .flatten()
                .map(|it| (it.target_group_arn, it.weight))
                .collect();
            groups.extend(
                only.target_group_arn.filter(|_| groups.is_empty()).map(|arn| (Some(arn), None)),
            );
            check_batch("TargetGroups", &groups, 20)?;
            let weighted = |(arn, weight): (Option<String>, Option<i32>)| match u32::try_from(
                weight.unwrap_or(1),
            ) {
                Ok(weight @ ..=999) => Ok((id_of(call, &arn.unwrap_or_default())?, weight)),
                _ => Err(invalid("A weight is from 0 to 999.")),
            };
            groups.into_iter().map(weighted).collect::<Result<_>>().map(Action::Forward)
        }
        ("redirect", Some(to), _) => {
            let part = |given: Option<String>, usual: &str| {
                let text = given.unwrap_or(usual.to_owned());
                let is_valid =
                    text.len() <= 1024 && text.bytes().all(|byte| byte.is_ascii_graphic());
                is_valid.then_some(text).ok_or_else(|| {
                    invalid("A part of a redirect has up to 1024 characters, and no spaces.")
                })
            };
            Ok(Action::Redirect {
                status: if to.status_code.as_str() == "HTTP_301" { 301 } else { 302 },
                protocol: part(to.protocol, "#{protocol}")?,
                host: part(to.host, "#{host}")?,
                port: part(to.port, "#{port}")?,
                path: part(to.path, "/#{path}")?,
                query: part(to.query, "#{query}")?,
            })
        }
        ("fixed-response", _, Some(fixed)) => {
            let status =
                fixed.status_code.parse().ok().filter(|code| matches!(code, 200..=299 | 400..=599));
            let content_type = text("ContentType", fixed.content_type, 100)?;
            Ok(Action::Fixed {
                status: status.ok_or_else(|| invalid("StatusCode must be 2XX, 4XX or 5XX."))?,
                content_type,
                body: text("MessageBody", fixed.message_body, 1024)?,
            })
        }
        ("redirect" | "fixed-response", ..) => Err(invalid("The action lacks its configuration.")),
        (other, ..) => Err(unsupported(format_args!("the action {other}"))),
    }
}

pub fn show_action(call: &Call, own: &Action) -> Value {
    let mut shown = match own {
        Action::Forward(groups) => {
            let all: Value = groups
                .iter()
                .map(|(id, weight)| json!({"TargetGroupArn": arn(call, id), "Weight": weight}))
                .collect();
            json!({
                "Type": "forward",
                "TargetGroupArn": (groups.len() == 1).then_some(&all[0]["TargetGroupArn"]),
                "ForwardConfig": {"TargetGroups": all, "TargetGroupStickinessConfig": {"Enabled": false}},
            })
        }
        Action::Redirect { status, protocol, host, port, path, query } => json!({
            "Type": "redirect",
            "RedirectConfig": {
                "StatusCode": format!("HTTP_{status}"),
                "Protocol": protocol, "Host": host, "Port": port, "Path": path, "Query": query,
            },
        }),
        Action::Fixed { status, content_type, body } => json!({
            "Type": "fixed-response",
            "FixedResponseConfig": {
                "StatusCode": status.to_string(), "ContentType": content_type, "MessageBody": body,
            },
        }),
    };
    shown["Order"] = 1.into();
    json!([shown])
}

fn conditions(asked: Vec<elbv2::RuleCondition>) -> Result<Vec<Condition>> {
    check_batch("Conditions", &asked, 20)?;
    asked.into_iter().map(condition).collect()
}

fn condition(asked: elbv2::RuleCondition) -> Result<Condition> {
    let whole = json!(asked);
    let configs = || whole.as_object().into_iter().flatten().map(|(_, it)| it).chain([&whole]);
    refuse_any([
        ("RegexValues", configs().any(|it| !is_blank(&it["RegexValues"]))),
        ("a condition of over 8 KiB", whole.to_string().len() > 8192),
    ])?;
    let listed = configs()
        .map(|it| &it["Values"])
        .find(|it| !is_blank(it))
        .ok_or_else(|| invalid("A condition needs values."))?;
    let texts = || convert::<Vec<String>>(listed);
    Ok(match asked.field.as_deref().unwrap_or_default() {
        "host-header" => Condition::Host(texts()?),
        "path-pattern" => Condition::Path(texts()?),
        "http-request-method" => Condition::Method(texts()?),
        "source-ip" => Condition::Source(convert(listed)?),
        "http-header" => {
            let name = asked
                .http_header_config
                .and_then(|it| it.http_header_name)
                .filter(|it| http::HeaderName::try_from(it).is_ok());
            Condition::Header(
                name.ok_or_else(|| invalid("HttpHeaderName must be the name of a header."))?,
                texts()?,
            )
        }
        "query-string" => {
            let pairs = convert::<Vec<elbv2::QueryStringKeyValuePair>>(listed)?.into_iter();
            Condition::Query(
                pairs
                    .map(|it| (it.key.filter(|key| !key.is_empty()), it.value.unwrap_or_default()))
                    .collect(),
            )
        }
        other => return Err(unsupported(format_args!("the condition field '{other:.100}'"))),
    })
}

fn show_condition(own: &Condition) -> Value {
    match own {
        Condition::Host(all) => {
            json!({"Field": "host-header", "Values": all, "HostHeaderConfig": {"Values": all}})
        }
        Condition::Path(all) => {
            json!({"Field": "path-pattern", "Values": all, "PathPatternConfig": {"Values": all}})
        }
        Condition::Method(all) => {
            json!({"Field": "http-request-method", "HttpRequestMethodConfig": {"Values": all}})
        }
        Condition::Source(all) => json!({"Field": "source-ip", "SourceIpConfig": {"Values": all}}),
        Condition::Header(name, all) => {
            let config = json!({"HttpHeaderName": name, "Values": all});
            json!({"Field": "http-header", "HttpHeaderConfig": config})
        }
        Condition::Query(all) => {
            let pairs: Value =
                all.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
            json!({"Field": "query-string", "QueryStringConfig": {"Values": pairs}})
        }
    }
}

fn show(call: &Call, own: Found<'_, Rule>) -> Value {
    json!({
        "RuleArn": arn(call, own.id), "Priority": own.priority.to_string(), "IsDefault": false,
        "Conditions": Value::from_iter(own.conditions.iter().map(show_condition)),
        "Actions": show_action(call, &own.action),
    })
}

fn show_default(call: &Call, own: Found<'_, Listener>) -> Value {
    let id = Rule::default_of(own.id);
    json!({
        "RuleArn": arn(call, &id), "Priority": "default", "IsDefault": true,
        "Conditions": [], "Actions": show_action(call, &own.action),
    })
}

fn show_all(call: &Call, state: &State, ids: &[Name]) -> Result<Value> {
    let one = |id: &Name| match Rule::listener_of_default(id) {
        Some(listener) => Ok(show_default(call, state.find(&listener)?)),
        None => Ok(show(call, state.find(id)?)),
    };
    Ok(json!({"Rules": ids.iter().map(one).collect::<Result<Value>>()?}))
}

impl Handler for elbv2::CreateRule {
    const TAKES: &str = "Actions Conditions ListenerArn Priority Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.listener_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = Rule {
            listener: id_of(&call, &input.listener_arn)?,
            priority: input.priority.try_into().unwrap_or(0),
            conditions: conditions(input.conditions)?,
            action: action(&call, input.actions)?,
        };
        let (id, state) =
            call.write(move |tx| balancing::create_rule(tx, own, tags(input.tags))).await?;
        reply(show_all(&call, &state, &[id])?)
    }
}

impl Handler for elbv2::ModifyRule {
    const TAKES: &str = "Actions Conditions ResetTransforms RuleArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.rule_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.rule_arn)?;
        let conditions =
            input.conditions.filter(|all| !all.is_empty()).map(conditions).transpose()?;
        let action = input
            .actions
            .filter(|all| !all.is_empty())
            .map(|all| action(&call, all))
            .transpose()?;
        let change = |own: &mut Rule| {
            own.conditions = conditions.unwrap_or(own.conditions.clone());
            own.action = action.unwrap_or(own.action.clone());
            Ok(())
        };
        let written = call.write(move |tx| {
            network::edit(tx, &id, change)?;
            balancing::check_rule(tx, &id).and(Ok(id))
        });
        let (id, state) = written.await?;
        reply(show_all(&call, &state, &[id])?)
    }
}

impl Handler for elbv2::SetRulePriorities {
    const TAKES: &str = "RulePriorities";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, input.rule_priorities.iter().flat_map(|it| &it.rule_arn))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("RulePriorities", &input.rule_priorities, 100)?;
        let ids = input
            .rule_priorities
            .iter()
            .map(|it| id_of(&call, it.rule_arn.as_deref().unwrap_or_default()))
            .collect::<Result<Vec<_>>>()?;
        let written = call.write(move |tx| {
            for (id, asked) in ids.iter().zip(input.rule_priorities) {
                network::edit(tx, id, |own: &mut Rule| {
                    own.priority = asked.priority.and_then(|it| it.try_into().ok()).unwrap_or(0);
                    Ok(())
                })?;
            }
            ids.iter().try_for_each(|id| balancing::check_rule(tx, id)).and(Ok(ids))
        });
        let (ids, state) = written.await?;
        reply(show_all(&call, &state, &ids)?)
    }
}

impl Handler for elbv2::DeleteRule {
    const TAKES: &str = "RuleArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.rule_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.rule_arn)?;
        call.write(move |tx| network::remove::<Rule>(tx, &id)).await.and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DescribeRules {
    const TAKES: &str = "ListenerArn Marker PageSize RuleArns";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let Some(text) = &input.listener_arn else {
            let asked = input.rule_arns.unwrap_or_default();
            check_batch("RuleArns", &asked, 400)?;
            return reply(show_all(
                &call,
                &state,
                &asked.iter().map(|it| id_of(&call, it)).collect::<Result<Vec<_>>>()?,
            )?);
        };
        let listener = state.find::<Listener>(&id_of(&call, text)?)?;
        let rules =
            state.rules_of(listener.id).into_iter().map(|own| (own.priority, show(&call, own)));
        let all = rules.chain([(u32::MAX, show_default(&call, listener))]);
        let (page, marker) =
            call.page(super::PAGE, input.page_size, &input.marker)?.of(all, |it| it.0);
        reply(
            json!({"Rules": Value::from_iter(page.into_iter().map(|it| it.1)), "NextMarker": marker}),
        )
    }
}
