use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Name, named_enum};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Namespace {
    pub name: String,
    /// Where its names resolve. An HTTP namespace has none.
    pub vpc: Option<Name>,
    pub description: Option<String>,
}

/// A Cloud Map service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub namespace: Name,
    pub name: String,
    pub description: Option<String>,
    /// Each with its time to live, in seconds.
    pub records: BTreeMap<RecordType, u32>,
    /// An answer then has one record, and not up to eight.
    pub is_weighted: bool,
    /// Recorded only: records always follow their tasks' health.
    pub failure_threshold: Option<i32>,
}

named_enum! {
    RecordType {
        A = "A",
        Srv = "SRV",
    }
}
