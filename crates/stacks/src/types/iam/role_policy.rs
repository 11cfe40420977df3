use super::ROLE;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::IAM::RolePolicy",
    request: ROLE.put,
    passed: "PolicyDocument PolicyName RoleName",
    required: "PolicyDocument PolicyName RoleName",
    replacing: "PolicyName RoleName",
    holds: Some(|_, own| vec![ROLE.copy(&own[ROLE.key], own).to_string()]),
    create: step!(|cx| ROLE.put_own(cx)),
    update: step!(|cx| ROLE.put_own(cx)),
    delete: step!(|cx| ROLE.delete_own(cx)),
    ..Type::PLAIN
};
