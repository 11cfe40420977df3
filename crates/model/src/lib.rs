//! The vocabulary that the control plane and the agent share.
//!
//! Whatever serializes here does so in ECS's own spelling, with enums as names. Stored records
//! embed these types, so a spelling never changes.

mod arn;
pub mod attributes;
pub mod automation;
pub mod capacity;
pub mod docker_config;
pub mod iam;
mod ids;
mod kinds;
pub mod logs;
pub mod metrics;
pub mod network;
mod news;
mod overrides;
pub mod placement;
pub mod probe;
pub mod query;
pub mod release;
mod report;
mod resources;
pub mod secrets;
mod status;
mod tags;
pub mod task_definition;
mod time;
mod units;

pub use arn::{Account, Arn};
pub use attributes::Attributes;
pub use ids::{DefinitionId, InstanceId, MachineId, Name, TaskId, is_valid_name, uuid};
use kinds::kinds;
pub use news::News;
pub use overrides::{ContainerOverride, TaskOverride, roles};
pub use probe::Probe;
pub use report::{ContainerReport, NetworkBinding, TaskReport};
pub use resources::{Port, Protocol, Resources, parse_port_range};
pub use status::{DesiredStatus, HealthStatus, LaunchType, Status, StopCode};
pub use tags::{SCALE_IN_AFTER, SKIP_IF_RUNNING, STOP_FIRST, Tags};
pub use task_definition::TaskDefinition;
pub use time::{Timestamp, backoff, parse_duration};
pub use units::parse_bytes;

/// Our agent registers with it, and is then sent our additions to the protocol.
pub const AGENT_ATTRIBUTE: &str = "homeport.agent";

/// Why something that a user wrote is refused, in words for that user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Returns `Invalid` unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// An enum that is written by name, on the wire and on disk.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
        )]
        pub enum $name {
            $($(#[$each])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            pub fn parse(text: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.as_str() == text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}
