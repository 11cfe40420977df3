mod capacity;
mod clusters;
mod hosts;
mod logs;
mod scaling;
mod schedules;
mod services;
mod stacks;
mod tasks;

use aws::Error;
use aws::client::CallError;
use http::{Response, StatusCode};

use crate::{Result, Visit};

const PAGE_SIZE: u8 = 50;

pub async fn show(visit: &Visit<'_>, path: &[&str]) -> Result<Response<String>> {
    let page = match path {
        [] if visit.cluster.name.is_empty() => clusters::list(visit).await,
        [] | ["services"] => services::list(visit).await,
        ["services", name] => services::one(visit, name).await,
        ["tasks"] => tasks::list(visit).await,
        ["tasks", id] => tasks::one(visit, id).await,
        ["hosts"] => hosts::list(visit).await,
        ["hosts", id] => hosts::one(visit, id).await,
        ["capacity"] => capacity::list(visit).await,
        ["scaling"] => scaling::list(visit).await,
        ["schedules"] => schedules::list(visit).await,
        ["schedules", name @ ..] => schedules::one(visit, &name.join("/")).await,
        ["stacks"] => stacks::list(visit).await,
        ["stacks", name] => stacks::one(visit, name).await,
        ["logs"] => {
            return Ok(crate::reply(StatusCode::OK, "application/json", logs::next(visit).await?));
        }
        _ => Err(CallError::Refused(Error::new(aws::cluster::NOT_FOUND, "There is no such page."))),
    };
    Ok(crate::page(StatusCode::OK, page?))
}
