use aws::servicediscovery as api;

use super::{TAGGING, delete_namespace, describe_namespace, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ServiceDiscovery::PrivateDnsNamespace",
    request: Call::of::<api::CreatePrivateDnsNamespace>(),
    passed: "Description Name Vpc",
    required: "Name Vpc",
    replacing: "Name Vpc",
    naming: "Name",
    attributes: "Arn HostedZoneId Id",
    tagging: TAGGING,
    create: step!(create),
    update: step!(|cx| describe_namespace(cx, Call::of::<api::UpdatePrivateDnsNamespace>())),
    delete: step!(delete_namespace),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    make(cx, ("namespace", "ns-"), json!({})).await?;
    let found = cx.call::<api::GetNamespace>(json!({"Id": cx.id()})).await?;
    cx.set("HostedZoneId", text(at(&found, "Namespace/Properties/DnsProperties/HostedZoneId")));
    Ok(())
}
