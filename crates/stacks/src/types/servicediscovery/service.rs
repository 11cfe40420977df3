use aws::servicediscovery as api;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ServiceDiscovery::Service",
    request: Call::of::<api::CreateService>(),
    passed: "Description DnsConfig HealthCheckCustomConfig Name NamespaceId Type",
    refused: "ServiceAttributes",
    replacing: "DnsConfig/NamespaceId DnsConfig/RoutingPolicy HealthCheckCustomConfig Name NamespaceId Type",
    naming: "Name",
    longest_name: 63,
    attributes: "Arn Id Name",
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.set("Name", cx.name());
    make(cx, ("service", "srv-"), json!({"Name": cx.name()})).await
}

async fn update(cx: &mut Context) -> Result<()> {
    let dns = cx.properties().get("DnsConfig").map(|it| json!({"DnsRecords": it["DnsRecords"]}));
    let service = json!({"Description": cx.get("Description"), "DnsConfig": dns});
    cx.call::<api::UpdateService>(json!({"Id": cx.id(), "Service": service})).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<api::DeleteService>(json!({"Id": cx.id()})).await
}
