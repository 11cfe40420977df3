use aws::servicediscovery as api;

use super::{TAGGING, delete_namespace, describe_namespace, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ServiceDiscovery::HttpNamespace",
    request: Call::of::<api::CreateHttpNamespace>(),
    passed: "Description Name",
    required: "Name",
    replacing: "Name",
    naming: "Name",
    attributes: "Arn Id",
    tagging: TAGGING,
    create: step!(|cx| make(cx, ("namespace", "ns-"), json!({}))),
    update: step!(|cx| describe_namespace(cx, Call::of::<api::UpdateHttpNamespace>())),
    delete: step!(delete_namespace),
    ..Type::PLAIN
};
