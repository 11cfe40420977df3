use aws::ecs;
use control::tags::{self, Taggable};
use model::Account;

use super::names::{
    self, CLUSTER, DEFINITION, INSTANCE, Names, PROVIDER, SERVICE, ServicePart, TASK, TASK_SET,
};
use super::{parameters, views};
use crate::api::errors::{Result, invalid, unsupported};
use crate::api::handler::{Call, Handler};

impl Handler for ecs::TagResource {
    const TAKES: &str = "resourceArn tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call.account(), &input.resource_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let resource = taggable(call.account(), &input.resource_arn)?;
        let added = parameters::tags(Some(input.tags))?;
        call.write(move |tx| tags::edit(tx, &resource, |tags| tags.with(&added))).await?;
        Ok(ecs::TagResourceResponse {})
    }
}

impl Handler for ecs::UntagResource {
    const TAKES: &str = "resourceArn tagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call.account(), &input.resource_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let resource = taggable(call.account(), &input.resource_arn)?;
        call.write(move |tx| tags::edit(tx, &resource, |tags| tags.without(&input.tag_keys)))
            .await?;
        Ok(ecs::UntagResourceResponse {})
    }
}

impl Handler for ecs::ListTagsForResource {
    const TAKES: &str = "resourceArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call.account(), &input.resource_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let resource = taggable(call.account(), &input.resource_arn)?;
        let tags = views::tags(tags::list(&call.read(), &resource)?, true);
        Ok(ecs::ListTagsForResourceResponse { tags })
    }
}

pub fn of<'a>(state: &'a control::State, arn: &str) -> Option<&'a model::Tags> {
    tags::list(state, &taggable(state.account()?, arn).ok()?).ok()
}

/// In our own region, whichever the caller wrote.
fn resource(account: &Account, text: &str) -> Result<Vec<String>> {
    let arn = names::own_arn(account, text)?;
    let name = match taggable(account, text) {
        Ok(Taggable::Definition(id)) => id.to_string(),
        Ok(Taggable::Instance(..) | Taggable::Task(..)) => arn.name.to_lowercase(),
        Ok(Taggable::TaskSet(cluster, service, id)) => {
            return Ok(vec![Names { account, cluster }.part_arn(TASK_SET, &service, id)]);
        }
        _ => arn.name.to_owned(),
    };
    let path: Vec<_> = [Some(arn.kind), arn.parent, Some(&name)].into_iter().flatten().collect();
    Ok(vec![account.ecs_arn(path.join("/"))])
}

fn taggable(account: &Account, text: &str) -> Result<Taggable> {
    let arn = names::own_arn(account, text)?;
    Ok(match (arn.kind, arn.parent.map(str::to_owned)) {
        (CLUSTER, None) => Taggable::Cluster(arn.name.to_owned()),
        (DEFINITION, None) => Taggable::Definition(arn.name.parse()?),
        (INSTANCE, Some(cluster)) => Taggable::Instance(cluster, arn.name.parse()?),
        (PROVIDER, None) => Taggable::Provider(arn.name.to_owned()),
        (SERVICE, Some(cluster)) => Taggable::Service(cluster, arn.name.to_owned()),
        (TASK, Some(cluster)) => Taggable::Task(cluster, arn.name.parse()?),
        (TASK_SET, _) => {
            let ServicePart { names, service, id } = ServicePart::parse(account, TASK_SET, text)?;
            let id = id.ok_or(control::Error::TaskSetNotFound)?;
            Taggable::TaskSet(names.cluster, service.to_owned(), id)
        }
        (INSTANCE | SERVICE | TASK, None) => {
            return Err(invalid("Long arn format must be used for tagging operations"));
        }
        _ => return Err(unsupported(format_args!("tags on '{text}'"))),
    })
}
