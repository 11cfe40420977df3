//! The part of Lambda that glue needs: functions that are container images.

mod functions;
mod invoking;
mod permissions;

use aws::lambda;
use control::automation::functions::CLUSTER_TAG;
use model::Name;
use model::automation::{Function, Kind, id_of};
use model::capacity::Ec2Tags;

use super::access::Needs;
use super::automation::{arn, id_in};
use super::errors::{Result, invalid, unsupported};
use super::handler::{Call, Route};

/// Of each function's task definition.
const FAMILY_PREFIX: &str = "homeport-function-";
const LATEST: &str = "$LATEST";

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<lambda::AddPermission>(),
        Route::to::<lambda::CreateFunction>(),
        Route::to::<lambda::DeleteFunction>(),
        Route::to::<lambda::GetFunction>(),
        Route::to::<lambda::GetFunctionConfiguration>(),
        Route::to::<lambda::GetPolicy>(),
        Route::to::<lambda::Invoke>(),
        Route::to::<lambda::ListFunctions>(),
        Route::to::<lambda::ListVersionsByFunction>(),
        Route::to::<lambda::RemovePermission>(),
        Route::to::<lambda::UpdateFunctionCode>(),
        Route::to::<lambda::UpdateFunctionConfiguration>(),
    ]
}

/// From a name or an ARN.
pub fn id(call: &Call, text: &str, qualifier: &Option<String>) -> Result<Name> {
    let whole = if text.starts_with("arn:") { id_in(call, text)? } else { id_of::<Function>(text) };
    let rest = whole.strip_prefix(Function::PREFIX).unwrap_or_default();
    let (name, own) = rest.split_once(':').unwrap_or((rest, LATEST));
    if own != LATEST || qualifier.as_ref().is_some_and(|it| it != LATEST) {
        return Err(unsupported("versions and aliases of functions"));
    }
    let is_valid = model::is_valid_name(name) && name.len() <= 64;
    is_valid
        .then(|| id_of::<Function>(name))
        .ok_or_else(|| invalid("A function's name has 1 to 64 letters, digits, - and _."))
}

fn resource(call: &Call, text: &str) -> Result<Vec<String>> {
    Ok(vec![arn(call, &id(call, text, &None)?)])
}

/// Whoever sends a function to a cluster must be allowed to run tasks there.
pub fn guard_cluster(needs: &mut Needs, call: &Call, tags: &Ec2Tags) {
    if let Some(cluster) = tags.get(CLUSTER_TAG) {
        let definitions = call.account().ecs_arn(format_args!("task-definition/{FAMILY_PREFIX}*"));
        needs.also_with(
            "ecs:RunTask",
            definitions,
            &[("ecs:cluster", &call.account().cluster_arn(cluster))],
        );
    }
}

/// A function's definition has its variables.
pub fn guard_definition(needs: &mut Needs, call: &Call, family: &str) {
    if let Some(name) = family.strip_prefix(FAMILY_PREFIX) {
        needs.also("lambda:GetFunctionConfiguration", arn(call, &id_of::<Function>(name)));
    }
}
