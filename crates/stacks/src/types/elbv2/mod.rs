use aws::elbv2;

use super::prelude::*;

types!(balancer, certificate, listener, rule, target_group);

const ATTRIBUTES: &aws::shape::Shape = &shape!([Key; Value]);

const TAGGING: Option<Tagging> = Some(Tagging {
    add: Call::of::<elbv2::AddTags>(),
    remove: Call::of::<elbv2::RemoveTags>(),
    target: |cx| json!({"ResourceArns": [cx.id()]}),
});

/// Gives what follows the account in its ARN.
async fn make(cx: &mut Context, prefix: &'static str, more: Value) -> Result<String> {
    let resource = cx.make(prefix, more).await?;
    cx.identify(cx.arn("elasticloadbalancing", &resource));
    Ok(resource)
}

/// Of a list of attributes. A key with no value gets its default back.
async fn set_attributes(
    cx: &mut Context,
    property: &'static str,
    call: Call,
    key: &str,
) -> Result<()> {
    let removed = cx.removed(keys(property, "Key")).into_iter().map(|key| json!({"Key": key}));
    let all = Vec::from_iter(removed.chain(cx.added(list(property))));
    if all.is_empty() {
        Ok(())
    } else {
        cx.send(call, json!({key: cx.id(), "Attributes": all}), None).await.map(drop)
    }
}
