use super::USER;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::IAM::UserPolicy",
    request: USER.put,
    passed: "PolicyDocument PolicyName UserName",
    required: "PolicyDocument PolicyName UserName",
    replacing: "PolicyName UserName",
    holds: Some(|_, own| vec![USER.copy(&own[USER.key], own).to_string()]),
    create: step!(|cx| USER.put_own(cx)),
    update: step!(|cx| USER.put_own(cx)),
    delete: step!(|cx| USER.delete_own(cx)),
    ..Type::PLAIN
};
