//! CloudWatch Logs' operations.

mod groups;
mod reading;
mod streams;

use aws::Error;
use aws::logs::*;
pub use groups::tags_of_group;
use model::Account;
use store::logs::{Group, Logs, Stream};

use super::errors::{ApiError, Result, invalid};
use super::handler::Route;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<CreateLogGroup>(),
        Route::to::<DescribeLogGroups>(),
        Route::to::<DeleteLogGroup>(),
        Route::to::<PutRetentionPolicy>(),
        Route::to::<DeleteRetentionPolicy>(),
        Route::to::<TagResource>(),
        Route::to::<UntagResource>(),
        Route::to::<ListTagsForResource>(),
        Route::to::<CreateLogStream>(),
        Route::to::<DescribeLogStreams>(),
        Route::to::<DeleteLogStream>(),
        Route::to::<PutLogEvents>(),
        Route::to::<GetLogEvents>(),
        Route::to::<FilterLogEvents>(),
    ]
}

pub fn group(logs: &Logs, name: &str) -> Result<Group> {
    logs.group(name)?.ok_or_else(|| absent("group", name))
}

pub fn stream(logs: &Logs, group: &Group, name: &str) -> Result<Stream> {
    logs.stream(group.id, name)?.ok_or_else(|| absent("stream", name))
}

fn absent(kind: &str, name: &str) -> ApiError {
    let message = format!("The specified log {kind} does not exist: {name}");
    Error::new("ResourceNotFoundException", message).into()
}

fn check_new(kind: &str, is_new: bool) -> Result<aws::Empty> {
    let message = format!("The specified log {kind} already exists");
    Ok(is_new
        .then_some(aws::Empty {})
        .ok_or(Error::new("ResourceAlreadyExistsException", message))?)
}

pub fn group_arn(account: &Account, name: &str) -> String {
    account.arn("logs", format_args!("log-group:{name}"))
}

fn group_resource(account: &Account, name: &str) -> Result<Vec<String>> {
    Ok(vec![group_arn(account, name)])
}

/// From a name or an ARN.
pub fn group_name(account: &Account, text: &str) -> Result<String> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [name] => Ok(name.to_owned()),
        ["arn", _, "logs", _, id, "log-group", name]
        | ["arn", _, "logs", _, id, "log-group", name, "*"]
            if id == account.id =>
        {
            Ok(name.to_owned())
        }
        _ => Err(invalid(format!("'{text}' is not a log group of account {}.", account.id))),
    }
}

/// The group that a request gives in one of two parameters.
fn either(account: &Account, name: &Option<String>, identifier: &Option<String>) -> Result<String> {
    match (name, identifier) {
        (Some(text), None) | (None, Some(text)) => group_name(account, text),
        _ => Err(invalid("Give exactly one of logGroupName and logGroupIdentifier.")),
    }
}
