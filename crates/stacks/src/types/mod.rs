//! The resource types, one to a file. To add one, write its `TYPE` and list it in its service's folder.

/// An `async fn` as a `Step`.
macro_rules! step {
    ($work:expr) => {
        |cx| Box::pin($work(cx))
    };
}

/// The shape of a property that no call takes whole. Those before the semicolon are required.
macro_rules! shape {
    ($($required:ident)*; $($optional:ident)*) => {
        aws::shape::Shape::Structure(&[
            $(aws::shape::Member::required(stringify!($required), &aws::shape::Shape::Document),)*
            $(aws::shape::Member::optional(stringify!($optional), &aws::shape::Shape::Document),)*
        ])
    };
    ([$($item:tt)*]) => {
        aws::shape::Shape::List { item: &shape!($($item)*), location: "" }
    };
}

/// Declares a service's types.
macro_rules! types {
    ($($file:ident),+) => {
        $(mod $file;)+
        pub const ALL: &[&crate::types::Type] = &[$(&$file::TYPE),+];
    };
}

mod application_autoscaling;
mod autoscaling;
mod cdk;
mod cloudwatch;
mod definition;
mod ec2;
mod ecs;
mod elbv2;
mod events;
mod iam;
mod lambda;
mod logs;
mod scheduler;
mod secretsmanager;
mod servicediscovery;
mod ssm;

pub use definition::Type;

pub const CLUSTER: &str = "AWS::ECS::Cluster";
pub const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";
pub const PROVIDER: &str = "AWS::ECS::CapacityProvider";
/// Where a resource's properties hold its stack's tags.
pub const STACK_TAGS: &str = "Stack tags";

pub fn all() -> impl Iterator<Item = &'static Type> {
    let services = [
        application_autoscaling::ALL,
        autoscaling::ALL,
        cdk::ALL,
        cloudwatch::ALL,
        ec2::ALL,
        ecs::ALL,
        elbv2::ALL,
        events::ALL,
        iam::ALL,
        lambda::ALL,
        logs::ALL,
        scheduler::ALL,
        secretsmanager::ALL,
        servicediscovery::ALL,
        ssm::ALL,
    ];
    services.into_iter().flatten().copied()
}

pub fn find(name: &str) -> Option<&'static Type> {
    all().find(|it| it.name == name)
}

/// What every type's file needs.
mod prelude {
    pub use serde_json::{Value, json};

    pub use super::definition::{Tagging, Type};
    pub use crate::context::{Context, unless_gone, unless_there};
    pub use crate::values::{at, is_true, items, merge, text};
    pub(crate) use crate::{Call, Result, invalid};

    /// The items of a property, as a set for `Context::added` and `removed`.
    pub fn list(name: &'static str) -> impl Fn(&Value) -> Vec<Value> + Copy {
        move |properties| items(&properties[name]).to_vec()
    }

    /// One member of each.
    pub fn keys(name: &'static str, key: &'static str) -> impl Fn(&Value) -> Vec<String> + Copy {
        move |properties| items(&properties[name]).iter().map(|it| text(&it[key])).collect()
    }
}
