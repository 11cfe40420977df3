//! SSM's operations on parameters.

mod changes;
mod public;
mod reading;

use aws::ssm;
use control::State;
use control::secrets::parameters::{self, Parameter, ParameterVersion};

use super::errors::Result;
use super::handler::{Call, Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<ssm::AddTagsToResource>(),
        Route::to::<ssm::DeleteParameter>(),
        Route::to::<ssm::DeleteParameters>(),
        Route::to::<ssm::DescribeParameters>(),
        Route::to::<ssm::GetParameter>(),
        Route::to::<ssm::GetParameterHistory>(),
        Route::to::<ssm::GetParameters>(),
        Route::to::<ssm::GetParametersByPath>(),
        Route::to::<ssm::ListTagsForResource>(),
        Route::to::<ssm::PutParameter>(),
        Route::to::<ssm::RemoveTagsFromResource>(),
    ]
}

/// A name or an ARN, and the version that may follow it.
fn split(text: &str) -> (&str, Option<&str>) {
    let colons = if text.starts_with("arn:") { 5 } else { 0 };
    text.match_indices(':')
        .nth(colons)
        .map_or((text, None), |(at, _)| (&text[..at], Some(&text[at + 1..])))
}

pub fn find<'a>(state: &'a State, text: &str) -> Result<(&'a Parameter, &'a ParameterVersion)> {
    let (name, selector) = split(text);
    let parameter = state.parameter(name)?;
    Ok((parameter, parameter.version(selector)?))
}

/// In our own region, and with no version.
pub fn arn_of(call: &Call, text: &str) -> String {
    let (name, _) = split(text);
    match call.seen.parameter(name) {
        Ok(found) => parameters::arn(call.account(), &found.name),
        Err(_) if name.starts_with("arn:") => name.to_owned(),
        Err(_) => parameters::arn(call.account(), name),
    }
}
