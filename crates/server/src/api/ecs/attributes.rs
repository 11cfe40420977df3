use aws::{Error, ecs};
use control::instances;
use model::{InstanceId, attributes};

use super::names::{INSTANCE, Names, cluster_resource, member_resources};
use super::parameters::check_batch;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;

impl Handler for ecs::PutAttributes {
    const TAKES: &str = "attributes cluster";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(
            call.account(),
            &input.cluster,
            INSTANCE,
            input.attributes.iter().flat_map(|a| &a.target_id),
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let attributes = Some(edit(&call, input.cluster, input.attributes, true).await?);
        Ok(ecs::PutAttributesResponse { attributes })
    }
}

impl Handler for ecs::DeleteAttributes {
    const TAKES: &str = "attributes cluster";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(
            call.account(),
            &input.cluster,
            INSTANCE,
            input.attributes.iter().flat_map(|a| &a.target_id),
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let attributes = Some(edit(&call, input.cluster, input.attributes, false).await?);
        Ok(ecs::DeleteAttributesResponse { attributes })
    }
}

/// All of them or none.
async fn edit(
    call: &Call,
    cluster: Option<String>,
    given: Vec<ecs::Attribute>,
    puts: bool,
) -> Result<Vec<ecs::Attribute>> {
    check_batch("attributes", &given, 10)?;
    let names = Names::new(call.account(), cluster.as_deref())?;
    let (mut edits, mut shown) = (Vec::new(), Vec::new());
    for attribute in given {
        let (id, value) =
            (target(&names, &attribute)?, attribute.value.filter(|value| !value.is_empty()));
        attributes::check(&attribute.name, value.as_deref().filter(|_| puts))?;
        shown.push(show(&names, id, &attribute.name, value.as_deref()));
        edits.push((id, attribute.name, puts.then_some(value)));
    }
    let cluster = names.cluster;
    call.write(move |tx| instances::edit_attributes(tx, &cluster, edits)).await?;
    Ok(shown)
}

fn target(names: &Names<'_>, attribute: &ecs::Attribute) -> Result<InstanceId> {
    let text =
        attribute.target_id.as_deref().ok_or_else(|| invalid("An attribute needs a targetId."))?;
    if !text.starts_with("arn:") && attribute.target_type.is_none() {
        return Err(invalid("A targetId that is not an ARN needs a targetType."));
    }
    let not_found =
        |_| Error::new("TargetNotFoundException", format!("The target {text} was not found."));
    Ok(names.member(INSTANCE, text)?.parse().map_err(not_found)?)
}

fn show(names: &Names<'_>, id: InstanceId, name: &str, value: Option<&str>) -> ecs::Attribute {
    let (target_id, target_type) =
        (Some(names.instance_arn(id)), Some(ecs::TargetType::ContainerInstance));
    ecs::Attribute { target_id, target_type, ..ecs::Attribute::new(name, value) }
}

impl Handler for ecs::ListAttributes {
    const TAKES: &str = "attributeName attributeValue cluster maxResults nextToken targetType";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        if input.attribute_value.is_some() && input.attribute_name.is_none() {
            return Err(invalid("attributeValue needs an attributeName."));
        }
        let page = call.page::<String>(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let cluster = names.cluster(&state)?.id;
        // A key is an instance's id, a space and a name, and sorts as those do.
        let split = |key: &str| {
            key.split_once(' ').and_then(|(id, name)| Some((id.parse().ok()?, name.to_owned())))
        };
        let after: Option<(InstanceId, String)> = page.after.as_deref().and_then(split);
        let before_it = after.as_ref().and_then(|(id, _)| id.0.checked_sub(1)).map(InstanceId);
        let keys = (state
            .instances_in(cluster, before_it)
            .filter(|instance| instance.is_registered()))
        .flat_map(|instance| {
            instance.attributes.iter().map(|(name, value)| (instance.id, name, value))
        })
        .filter(|(_, name, _)| input.attribute_name.as_ref().is_none_or(|asked| asked == *name))
        .filter(|(_, _, value)| input.attribute_value.is_none() || input.attribute_value == **value)
        .map(|(id, name, _)| format!("{id} {name}"))
        .filter(|key| page.after.as_ref().is_none_or(|after| key > after));
        let (found, next_token) = page.fill(keys, |key| {
            let (id, name) = split(key)?;
            Some(show(
                &names,
                id,
                &name,
                state.instance(cluster, id)?.attributes.get(&name)?.as_deref(),
            ))
        });
        Ok(ecs::ListAttributesResponse {
            attributes: found.map(|all| all.into_iter().flatten().collect()),
            next_token,
        })
    }
}
