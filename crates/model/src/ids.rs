use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Invalid, require};

/// Text that many records share, such as the name of a cluster or a family.
pub type Name = Arc<str>;

/// ECS's rule for the names of clusters, services, families, containers and volumes.
pub fn is_valid_name(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Spells 128 bits as a UUID.
pub fn uuid(bits: u128) -> String {
    let mut text = String::with_capacity(36);
    let _ = fmt::Write::write_fmt(&mut text, format_args!("{bits:032x}"));
    for position in [20, 16, 12, 8] {
        text.insert(position, '-');
    }
    text
}

macro_rules! hex_id {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(SerializeDisplay, DeserializeFromStr)]
        pub struct $name(pub u128);

        impl $name {
            pub const MIN: Self = Self(0);
            pub const MAX: Self = Self(u128::MAX);
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:032x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                parse_hex(text).map(Self)
            }
        }
    };
}

hex_id!(
    /// The last part of a task's ARN.
    TaskId
);
hex_id!(
    /// The last part of a container instance's ARN.
    InstanceId
);

/// An EC2 instance's id: the first 17 digits of its container instance's.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct MachineId(u128);

const BITS_AFTER_MACHINE: u32 = 60;

impl InstanceId {
    pub fn machine_id(self) -> MachineId {
        MachineId(self.0 >> BITS_AFTER_MACHINE)
    }

    /// This id, made to begin with the machine's.
    pub fn on(self, machine: MachineId) -> Self {
        Self(machine.0 << BITS_AFTER_MACHINE | self.0 & ((1 << BITS_AFTER_MACHINE) - 1))
    }

    /// As in ECS, a host that is no EC2 instance has `mi-`.
    pub fn ec2_id(self, attributes: &crate::Attributes) -> String {
        let is_in_group = attributes.contains_key(crate::attributes::GROUP);
        format!("{}{}", if is_in_group { "" } else { "m" }, self.machine_id())
    }
}

impl MachineId {
    pub const MIN: Self = Self(0);
    pub const MAX: Self = Self(u128::MAX);
}

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "i-{:017x}", self.0)
    }
}

impl FromStr for MachineId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text.strip_prefix("i-").filter(|digits| digits.len() == 17);
        let bits = digits.and_then(|digits| parse_hex(&format!("{digits:0>32}")).ok());
        bits.map(Self).ok_or_else(|| Invalid(format!("Invalid id: \"{text}\"")))
    }
}

fn parse_hex(text: &str) -> Result<u128, Invalid> {
    let digits = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    require!(digits, "An id has 32 hexadecimal digits.");
    u128::from_str_radix(text, 16).map_err(|error| Invalid(error.to_string()))
}

/// One revision of a task definition, written `FAMILY:REVISION`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct DefinitionId {
    pub family: Name,
    pub revision: u32,
}

impl fmt::Display for DefinitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.family, self.revision)
    }
}

impl FromStr for DefinitionId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (family, revision) =
            text.split_once(':').ok_or_else(|| Invalid("Revision is missing".to_owned()))?;
        let revision = revision
            .parse()
            .map_err(|_| Invalid(format!("Invalid revision number. Number: {revision}")))?;
        Ok(Self { family: family.into(), revision })
    }
}
