//! What the leader gives: storage, and a way to call the API as a stack's owner.

use aws::Operation;
use aws::shape::Shape;
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::Result;

/// Whose rights an operation has. Only the host knows what is in it.
pub type Owner = Value;

/// `None` deletes what is under the label.
pub type Write = (String, Option<Vec<u8>>);

pub trait Host: Send + Sync {
    fn place(&self) -> Place;

    /// It holds every write that has returned.
    fn read(&self) -> Box<dyn Snapshot>;

    /// All or none, and durably.
    fn write(&self, writes: Vec<Write>) -> BoxFuture<'_, Result<()>>;

    /// Held from reading a stack's head to writing it, since exports tie stacks together.
    fn lock(&self) -> &tokio::sync::Mutex<()>;

    /// Fit for passwords.
    fn random(&self) -> Result<[u8; 16]>;

    /// With a receipt, the reply is the list of the ids of the records that the call created.
    fn call<'a>(
        &'a self,
        owner: &'a Owner,
        call: Call,
        input: Value,
        receipt: Option<Receipt>,
    ) -> BoxFuture<'a, Result<Value>>;
}

pub trait Snapshot: Send + Sync {
    fn get(&self, label: &str) -> Result<Option<Vec<u8>>>;

    /// In order.
    fn labels(&self, prefix: &str) -> Vec<String>;
}

/// Stored in the same commit as a call's change, so the call takes effect once however often it is made.
#[derive(Clone)]
pub struct Receipt {
    pub label: String,
    /// Unless it creates a record whose id begins so, the call is undone and refused.
    pub must_create: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub service: &'static aws::Service,
    pub operation: &'static str,
    pub input: &'static Shape,
}

impl Call {
    pub const fn of<O: Operation>() -> Self {
        Self { service: O::SERVICE, operation: O::NAME, input: O::INPUT }
    }
}

#[derive(Clone)]
pub struct Place {
    pub partition: String,
    pub region: String,
    pub account: String,
}

impl Place {
    pub fn arn(&self, service: &str, resource: impl std::fmt::Display) -> String {
        let region = if service == "iam" { "" } else { &self.region };
        format!("arn:{}:{service}:{region}:{}:{resource}", self.partition, self.account)
    }
}
