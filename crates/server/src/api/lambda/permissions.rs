//! A function's own policy, which lets rules and alarms invoke it.

use aws::{Empty, Error, lambda};
use control::automation::{self, functions};
use model::automation::{Function, Permission};
use serde_json::{Value, json};

use super::{id, resource};
use crate::api::automation::arn;
use crate::api::ecs::parameters::text;
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler};
use crate::api::reply;

const NOT_FOUND: &str = "ResourceNotFoundException";
const MOST_STATEMENTS: usize = 100;

fn statement(function_arn: &str, name: &str, own: &Permission) -> Value {
    let mut statement = json!({
        "Sid": name, "Effect": "Allow", "Principal": {"Service": own.service}, "Action": own.action, "Resource": function_arn,
    });
    own.source_arn
        .iter()
        .for_each(|it| statement["Condition"]["ArnLike"]["AWS:SourceArn"] = json!(it));
    own.source_account
        .iter()
        .for_each(|it| statement["Condition"]["StringEquals"]["AWS:SourceAccount"] = json!(it));
    statement
}

impl Handler for lambda::AddPermission {
    const TAKES: &str =
        "Action FunctionName Principal Qualifier SourceAccount SourceArn StatementId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        refuse_any([(
            "a Principal that is not a service. Give users and roles a policy",
            !input.principal.ends_with(".amazonaws.com"),
        )])?;
        if !input.action.starts_with("lambda:")
            || [&input.action, &input.principal, &input.statement_id]
                .iter()
                .any(|it| !(1..=100).contains(&it.len()))
        {
            return Err(invalid(
                "Action begins with lambda:, and it, Principal and StatementId have 1 to 100 characters.",
            ));
        }
        let own = Permission {
            action: input.action,
            service: input.principal,
            source_arn: text("SourceArn", input.source_arn, 1600)?,
            source_account: text("SourceAccount", input.source_account, 12)?,
        };
        let (id, name) = (id(&call, &input.function_name, &input.qualifier)?, input.statement_id);
        let answer =
            reply(json!({"Statement": statement(&arn(&call, &id), &name, &own).to_string()}));
        let add = move |it: &mut Function, _| match it.permissions.insert(name.clone(), own) {
            Some(_) => Err(control::Error::Coded(
                functions::CONFLICT,
                format!("The statement id ({name}) provided already exists."),
            )),
            None if it.permissions.len() > MOST_STATEMENTS => Err(control::Error::Coded(
                "PolicyLengthExceededException",
                format!("A policy has at most {MOST_STATEMENTS} statements."),
            )),
            None => Ok(()),
        };
        call.write(move |tx| automation::edit(tx, &id, add)).await.and(answer)
    }
}

impl Handler for lambda::RemovePermission {
    const TAKES: &str = "FunctionName Qualifier StatementId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id(&call, &input.function_name, &input.qualifier)?;
        let remove = move |it: &mut Function, _| {
            let absent =
                control::Error::Coded(NOT_FOUND, "The policy has no such statement.".to_owned());
            it.permissions.remove(&input.statement_id).ok_or(absent)
        };
        call.write(move |tx| automation::edit(tx, &id, remove)).await.and(Ok(Empty {}))
    }
}

impl Handler for lambda::GetPolicy {
    const TAKES: &str = "FunctionName Qualifier";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.get::<Function>(&id(&call, &input.function_name, &input.qualifier)?)?;
        let all = Vec::from_iter(
            own.permissions.iter().map(|(name, it)| statement(&arn(&call, own.id), name, it)),
        );
        if all.is_empty() {
            return Err(Error::new(NOT_FOUND, "The function has no policy.").into());
        }
        reply(
            json!({"Policy": json!({"Version": "2012-10-17", "Id": "default", "Statement": all}).to_string()}),
        )
    }
}
