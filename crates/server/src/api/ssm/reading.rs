use aws::{Error, ssm};
use control::secrets::parameters::{self, Parameter, ParameterType, ParameterVersion};
use model::iam::Verdict;

use super::{arn_of, find, public, split};
use crate::api::access::Question;
use crate::api::ecs::parameters::{check_batch, convert};
use crate::api::ecs::views::{text, time};
use crate::api::errors::{Result, invalid, unsupported};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

pub fn tier(version: &ParameterVersion) -> Option<ssm::ParameterTier> {
    ssm::ParameterTier::parse(version.settings.tier.as_deref().unwrap_or("Standard"))
}

fn describe(
    call: &Call,
    parameter: &Parameter,
    version: &ParameterVersion,
) -> ssm::ParameterMetadata {
    let usual_key =
        (version.kind == ParameterType::SecureString).then(|| "alias/aws/ssm".to_owned());
    ssm::ParameterMetadata {
        arn: Some(parameters::arn(call.account(), &parameter.name)),
        data_type: text(version.settings.data_type.as_deref().unwrap_or("text")),
        description: version.settings.description.clone(),
        key_id: version.settings.key_id.clone().or(usual_key),
        last_modified_date: time(version.created_at),
        last_modified_user: text(&version.created_by),
        name: text(&parameter.name),
        policies: Some(Vec::new()),
        tier: tier(version),
        r#type: ssm::ParameterType::parse(version.kind.as_str()),
        version: Some(version.number.into()),
        allowed_pattern: None,
    }
}

/// As in SSM, a SecureString stays encrypted unless it is asked for plain.
fn value(
    call: &Call,
    parameter: &Parameter,
    version: &ParameterVersion,
    decrypts: Option<bool>,
) -> Result<Option<String>> {
    let label = parameter.label(version.number);
    Ok(match version.kind == ParameterType::SecureString && decrypts != Some(true) {
        true => call.seen.sealed(&label).map(|sealed| sealed.text.clone()),
        false => Some(String::from_utf8_lossy(&call.unseal(&label)?).into()),
    })
}

fn show(call: &Call, text: &str, decrypts: Option<bool>) -> Result<ssm::Parameter> {
    if let Some(found) = public::find(call, text) {
        return Ok(found);
    }
    let (parameter, version) = find(&call.seen, text)?;
    Ok(ssm::Parameter {
        selector: split(text).1.map(|selector| format!(":{selector}")),
        value: value(call, parameter, version, decrypts)?,
        ..convert(&describe(call, parameter, version))?
    })
}

fn is_under(name: &str, path: &str, is_recursive: bool) -> bool {
    let (name, path) = (name.trim_start_matches('/'), path.trim_matches('/'));
    let rest = if path.is_empty() {
        Some(name)
    } else {
        name.strip_prefix(path).and_then(|it| it.strip_prefix('/'))
    };
    rest.is_some_and(|rest| is_recursive || !rest.contains('/'))
}

/// Whether it passes them all.
fn passes(parameter: &Parameter, filters: &[ssm::ParameterStringFilter]) -> Result<bool> {
    let kind = parameter.version(None)?.kind;
    let passes = |filter: &ssm::ParameterStringFilter| {
        let (key, option) = (filter.key.as_str(), filter.option.as_deref());
        let fact = match (key, key.strip_prefix("tag:")) {
            ("Name" | "Path", _) => Some(&*parameter.name),
            ("Type", _) => Some(kind.as_str()),
            (_, Some(tag)) => parameter.tags.get(tag).map(String::as_str),
            _ => return Err(unsupported(format_args!("the filter {key}"))),
        };
        let test: fn(&str, &str) -> bool = match (key, option) {
            ("Path", None | Some("OneLevel")) => |name, path| is_under(name, path, false),
            ("Path", Some("Recursive")) => |name, path| is_under(name, path, true),
            (_, None | Some("Equals")) => |fact, value| fact == value,
            (_, Some("BeginsWith")) => |fact, value| fact.starts_with(value),
            (_, Some("Contains")) => |fact, value| fact.contains(value),
            (_, Some(other)) => {
                return Err(unsupported(format_args!("the option {other} of the filter {key}")));
            }
        };
        let values = filter.values.as_deref().unwrap_or_default();
        if filters.len().max(values.len()) > 50 {
            return Err(invalid("There can be 50 filters, each with 50 values."));
        }
        Ok(fact
            .is_some_and(|fact| values.is_empty() || values.iter().any(|value| test(fact, value))))
    };
    filters.iter().try_fold(true, |all, filter| Ok(passes(filter)? && all))
}

fn filtered<'a>(
    call: &'a Call,
    filters: &[ssm::ParameterStringFilter],
) -> Result<Vec<&'a Parameter>> {
    let each = call.seen.parameters().map(|it| Ok(passes(it, filters)?.then_some(it)));
    each.filter_map(Result::transpose).collect()
}

fn key(parameter: &&Parameter) -> String {
    parameter.name.trim_start_matches('/').to_owned()
}

impl Handler for ssm::GetParameter {
    const TAKES: &str = "Name WithDecryption";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.name)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        Ok(ssm::GetParameterResult {
            parameter: Some(show(&call, &input.name, input.with_decryption)?),
        })
    }
}

impl Handler for ssm::GetParameters {
    const TAKES: &str = "Names WithDecryption";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        check_batch("Names", &input.names, 10)?;
        Ok(input.names.iter().map(|name| arn_of(call, name)).collect())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (found, absent): (Vec<_>, _) = input.names.into_iter().partition(|name| {
            find(&call.seen, name).is_ok() || public::find(&call, name).is_some()
        });
        let shown = found.iter().map(|name| show(&call, name, input.with_decryption));
        Ok(ssm::GetParametersResult {
            parameters: Some(shown.collect::<Result<_>>()?),
            invalid_parameters: Some(absent),
        })
    }
}

impl Handler for ssm::GetParametersByPath {
    const TAKES: &str = "MaxResults NextToken ParameterFilters Path Recursive WithDecryption";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![parameters::arn(call.account(), &input.path)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        if !input.path.starts_with('/') || input.path.contains("//") {
            return Err(Error::new("ValidationException", "A Path looks like /app/db.").into());
        }
        // SSM would give these too, to anyone who may read a path above them.
        let (judge, action) = (call.judge(), &call.action);
        let is_denied = |it: &Parameter| {
            let resource = &parameters::arn(call.account(), &it.name);
            let keys =
                vec![("ssm:recursive".to_owned(), input.recursive.unwrap_or(false).to_string())];
            judge.verdict(&Question {
                action,
                resource,
                keys: &[&keys],
                tags: Some(it.tags.clone()),
                ..Question::default()
            }) == Verdict::Deny
        };
        let all =
            filtered(&call, input.parameter_filters.as_deref().unwrap_or_default())?.into_iter();
        let all = all.filter(|it| {
            is_under(&it.name, &input.path, input.recursive == Some(true)) && !is_denied(it)
        });
        let (found, next_token) = call
            .page(PageSize { usual: 10, most: 10 }, input.max_results, &input.next_token)?
            .of(all, key);
        let shown = found.iter().map(|it| show(&call, &it.name, input.with_decryption));
        Ok(ssm::GetParametersByPathResult {
            parameters: Some(shown.collect::<Result<_>>()?),
            next_token,
        })
    }
}

impl Handler for ssm::GetParameterHistory {
    const TAKES: &str = "MaxResults Name NextToken WithDecryption";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.name)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let parameter = call.seen.parameter(&input.name)?;
        let (found, next_token) = call
            .page(PageSize::FIFTY, input.max_results, &input.next_token)?
            .of(&parameter.versions, |it| it.number);
        let show = |version| {
            Ok(ssm::ParameterHistory {
                value: value(&call, parameter, version, input.with_decryption)?,
                labels: Some(Vec::new()),
                ..convert(&describe(&call, parameter, version))?
            })
        };
        Ok(ssm::GetParameterHistoryResult {
            parameters: Some(found.into_iter().map(show).collect::<Result<_>>()?),
            next_token,
        })
    }
}

impl Handler for ssm::DescribeParameters {
    const TAKES: &str = "MaxResults NextToken ParameterFilters";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = filtered(&call, input.parameter_filters.as_deref().unwrap_or_default())?;
        let (found, next_token) =
            call.page(PageSize::FIFTY, input.max_results, &input.next_token)?.of(all, key);
        let shown = found.into_iter().map(|it| Ok(describe(&call, it, it.version(None)?)));
        Ok(ssm::DescribeParametersResult {
            parameters: Some(shown.collect::<Result<_>>()?),
            next_token,
        })
    }
}
