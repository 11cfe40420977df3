//! Format 1 of secrets, parameters and sealed values.

use std::collections::BTreeMap;

use model::capacity::Ec2Tags;
use model::{Name, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{As, DeserializeAs, SerializeAs};

use crate::secrets::{manager, parameters};
use crate::vault;

forms! {
    Sealed for vault::Sealed as "vault::Sealed" {
        label: Name,
        text: String,
    }

    Secret for manager::Secret as "manager::Secret" {
        name: Name,
        suffix: String,
        description: Option<String>,
        kms_key_id: Option<String>,
        tags: Ec2Tags,
        versions: Vec<manager::SecretVersion> as "As::<Vec<SecretVersion>>",
        stages: BTreeMap<String, String>,
        created_at: Timestamp,
        changed_at: Timestamp,
        deletion: Option<(Timestamp, Timestamp)>,
    }

    SecretVersion for manager::SecretVersion as "manager::SecretVersion" {
        id: String,
        is_binary: bool,
        created_at: Timestamp,
    }

    Parameter for parameters::Parameter as "parameters::Parameter" {
        name: Name,
        tags: Ec2Tags,
        versions: Vec<parameters::ParameterVersion> as "As::<Vec<ParameterVersion>>",
    }

    ParameterVersion for parameters::ParameterVersion as "parameters::ParameterVersion" {
        number: u32,
        kind: parameters::ParameterType,
        settings: parameters::Settings as "ParameterSettings",
        created_at: Timestamp,
        created_by: String,
    }

    ParameterSettings for parameters::Settings as "parameters::Settings" {
        description: Option<String>,
        key_id: Option<String>,
        tier: Option<String>,
        data_type: Option<String>,
    }
}
