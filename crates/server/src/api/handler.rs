//! What an operation must declare, and what it is given.

use std::sync::Arc;

use aws::shape::{self, Shape};
use aws::{Error, Operation, Service};
use control::{State, Tx};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use model::Account;
use serde_json::Value;

use super::auth::Principal;
use super::errors::{Result, unsupported};
use crate::Shared;
use crate::history::History;
use crate::logs::LogStore;

/// An operation that we serve. Its action is `SERVICE:NAME`.
pub trait Handler: Operation {
    /// The parameters that it acts on, between spaces. Any other is refused unless it is blank, so
    /// one that a newer API model adds is never ignored.
    const TAKES: &str;

    /// The ARNs that the caller must be allowed to act on, or `*`.
    fn resources(input: &Self::Input, account: &Account) -> Result<Vec<String>>;

    fn handle(call: Call, input: Self::Input) -> impl Future<Output = Result<Self::Output>> + Send;
}

pub fn any_resource() -> Result<Vec<String>> {
    Ok(vec!["*".to_owned()])
}

pub struct Call {
    pub(super) shared: Arc<Shared>,
    pub(super) principal: Principal,
    pub(super) operation: &'static str,
    /// The address by which the caller knows us.
    pub(super) host: String,
}

impl Call {
    pub fn account(&self) -> &Account {
        &self.shared.account
    }

    pub fn caller_arn(&self) -> String {
        self.principal.arn(self.account())
    }

    pub fn read(&self) -> Arc<State> {
        self.shared.writer.snapshot()
    }

    pub fn policy(&self) -> &control::Policy {
        &self.shared.policy
    }

    pub fn history(&self) -> &History {
        &self.shared.history
    }

    pub fn logs(&self) -> &LogStore {
        &self.shared.logs
    }

    /// Returns once the command is durable, with the state as it left it.
    pub async fn write<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    ) -> Result<(T, State)> {
        Ok(self.shared.writer.write(command).await?)
    }

    /// As `write`, from the agents' share of the queue.
    pub async fn write_for_agent<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    ) -> Result<(T, State)> {
        Ok(self.shared.writer.write_for_agent(command).await?)
    }
}

/// A handler with its types erased.
pub struct Route {
    pub service: &'static Service,
    pub operation: &'static str,
    pub output: &'static Shape,
    pub input: &'static Shape,
    takes: &'static str,
    handle: fn(String, Call, Value) -> BoxFuture<'static, Result<Vec<u8>>>,
}

impl Route {
    pub fn to<H: Handler>() -> Self {
        Self {
            service: H::SERVICE,
            operation: H::NAME,
            output: H::OUTPUT,
            input: H::INPUT,
            takes: H::TAKES,
            handle: |action, call, input| handle::<H>(action, call, input).boxed(),
        }
    }

    pub fn action(&self) -> String {
        format!("{}:{}", self.service.signing_name, self.operation)
    }

    pub async fn run(&self, call: Call, mut input: Value) -> Result<Vec<u8>> {
        self.check(&mut input)?;
        (self.handle)(self.action(), call, input).await
    }

    pub fn check(&self, input: &mut Value) -> Result<()> {
        shape::check(self.input, input)?;
        let refused: Vec<_> = self.refused().filter(|name| !is_blank(&input[name])).collect();
        match refused.is_empty() {
            true => Ok(()),
            false => Err(unsupported(format_args!("{} in {}", refused.join(", "), self.operation))),
        }
    }

    /// The parameters that the model has and the handler does not take.
    pub fn refused(&self) -> impl Iterator<Item = &'static str> {
        self.parameters().filter(|name| self.takes.split_whitespace().all(|taken| taken != *name))
    }

    fn parameters(&self) -> impl Iterator<Item = &'static str> {
        let members = if let Shape::Structure(members) = self.input { *members } else { &[] };
        members.iter().map(|member| member.name)
    }
}

async fn handle<H: Handler>(action: String, call: Call, input: Value) -> Result<Vec<u8>> {
    let input = H::decode(input).map_err(|error| Error::serialization(error.to_string()))?;
    call.principal.authorize(&action, &H::resources(&input, call.account())?)?;
    let output = H::handle(call, input).await?;
    Ok(H::encode(&output).map_err(|error| Error::server(error.to_string()))?)
}

/// Tools send these for a setting that their user left out.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_blank),
        Value::Bool(true) | Value::Number(_) => false,
    }
}

#[test]
fn every_parameter_that_a_handler_takes_is_in_the_model() {
    for route in super::routes() {
        for name in route.takes.split_whitespace() {
            assert!(route.parameters().any(|known| known == name), "{}: {name}", route.operation);
        }
    }
}
