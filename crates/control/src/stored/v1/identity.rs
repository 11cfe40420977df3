//! Format 1 of users, roles, policies and keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::capacity::Ec2Tags;
use model::iam::Policy;
use model::{InstanceId, MachineId, Name, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::{As, DeserializeAs, SerializeAs};

use crate::identity::{self, access_keys, entities, hosts, policies, profiles};

forms! {
    Head for identity::Head as "identity::Head" {
        name: Name,
        path: String,
        id: String,
        tags: Ec2Tags,
        created_at: Timestamp,
    }

    Entity for entities::Entity as "entities::Entity" {
        kind: entities::Kind,
        head: identity::Head as "Head",
        inline: BTreeMap<Name, Arc<Policy>>,
        attached: BTreeSet<policies::PolicyKey>,
        trust: Option<Arc<Policy>>,
        description: Option<String>,
        longest_session_seconds: u32,
        is_ready_made: bool,
    }

    AccessKey for access_keys::AccessKey as "access_keys::AccessKey" {
        id: Name,
        user: Name,
        is_active: bool,
        created_at: Timestamp,
    }

    ManagedPolicy for policies::ManagedPolicy as "policies::ManagedPolicy" {
        head: identity::Head as "Head",
        #[serde(skip)]
        is_builtin: bool,
        description: Option<String>,
        versions: Vec<policies::PolicyVersion> as "As::<Vec<PolicyVersion>>",
        default_version: u32,
        last_version: u32,
    }

    PolicyVersion for policies::PolicyVersion as "policies::PolicyVersion" {
        number: u32,
        document: Arc<Policy>,
        created_at: Timestamp,
    }

    InstanceProfile for profiles::InstanceProfile as "profiles::InstanceProfile" {
        head: identity::Head as "Head",
        role: Option<Name>,
    }

    Berth for hosts::Berth as "hosts::Berth" {
        cluster: Option<Name>,
        group: Option<Name>,
        machine: Option<MachineId>,
        profile: Option<Name>,
        instance: Option<InstanceId>,
    }

    JoinToken for hosts::JoinToken as "hosts::JoinToken" {
        id: Name,
        berth: hosts::Berth as "Berth",
        uses_left: u32,
        expires_at: Timestamp,
        created_by: String,
    }

    HostKey for hosts::HostKey as "hosts::HostKey" {
        id: Name,
        berth: hosts::Berth as "Berth",
        rotated_at: Timestamp,
    }
}
