use aws::ecs;

use super::prelude::*;
use crate::context::is_in_use;

types!(associations, cluster, primary_task_set, provider, service, task_definition, task_set);

const fn tagging(target: fn(&Context) -> Value) -> Option<Tagging> {
    Some(Tagging {
        add: Call::of::<ecs::TagResource>(),
        remove: Call::of::<ecs::UntagResource>(),
        target,
    })
}

/// Of a name or an ARN.
fn last_part(text: &str) -> &str {
    text.rsplit('/').next().unwrap_or_default()
}

const PUT_PROVIDERS: Call = Call::of::<ecs::PutClusterCapacityProviders>();

fn providers(cx: &Context, cluster: &str) -> Value {
    let (all, strategy) = (cx.get("CapacityProviders"), cx.get("DefaultCapacityProviderStrategy"));
    json!({"Cluster": cluster, "CapacityProviders": items(all), "DefaultCapacityProviderStrategy": items(strategy)})
}

/// Whoever lists a cluster's providers holds this.
fn providers_of(cluster: &str) -> String {
    format!("providers of {}", last_part(cluster))
}

/// Unless another resource has taken the list over.
async fn finish_providers(cx: &mut Context) -> Result<()> {
    match cx.held_by_others.contains(&providers_of(&cx.id())) {
        true => Ok(()),
        false => cx.when_free(PUT_PROVIDERS, providers(cx, &cx.id())).await,
    }
}

/// A provider that is to go stays until the clean-up if it is in use, since its services are updated later.
async fn associate(cx: &mut Context, cluster: &str) -> Result<()> {
    let mut input = providers(cx, cluster);
    match cx.send(PUT_PROVIDERS, input.clone(), None).await {
        Err(error) if is_in_use(&error) => cx.instance.is_unfinished = true,
        outcome => return outcome.map(drop),
    }
    let found = cx.call::<ecs::DescribeClusters>(json!({"Clusters": [cluster]})).await?;
    let all = [&input["CapacityProviders"], at(&found, "clusters/0/capacityProviders")]
        .into_iter()
        .flat_map(items);
    input["CapacityProviders"] =
        json!(std::collections::BTreeSet::from_iter(all.map(|it| last_part(&text(it)).to_owned())));
    cx.send(PUT_PROVIDERS, input, None).await.map(drop)
}
