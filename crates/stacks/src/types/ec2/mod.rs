use aws::ec2;

use super::prelude::*;

pub mod rules;

types!(
    address,
    attachment,
    egress,
    endpoint,
    gateway,
    ingress,
    launch_template,
    nat_gateway,
    route,
    route_association,
    route_table,
    security_group,
    subnet,
    vpc
);

const TAGGING: Option<Tagging> = Some(Tagging {
    add: Call::of::<ec2::CreateTags>(),
    remove: Call::of::<ec2::DeleteTags>(),
    target: |cx| json!({"Resources": [cx.instance.attributes.get("AllocationId").unwrap_or(&cx.id().into())]}),
});

/// Creates it with its tags. `kind` is as EC2 calls it, and its id begins with `prefix`.
async fn make(
    cx: &mut Context,
    (kind, prefix): (&str, &'static str),
    more: Value,
) -> Result<String> {
    let tags = Some(cx.tags())
        .filter(|it| !it.is_null())
        .map(|tags| json!([{"ResourceType": kind, "Tags": tags}]));
    let id = cx.make(prefix, merge(more, json!({"TagSpecifications": tags}))).await?;
    cx.identify(&id);
    Ok(id)
}

fn filters<const N: usize>(all: [(&str, &str); N]) -> Value {
    json!({"Filters": Value::from_iter(all.map(|(name, value)| json!({"Name": name, "Values": [value]})))})
}
