//! Managed policies: the account's own, in versions, and those that come under AWS's names.

use std::sync::Arc;

use model::capacity::Ec2Tags;
use model::iam::Policy;
use model::{Account, Arn, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Head, NewHead, absent, builtin, check_free, key_of, taken, too_many};
use crate::{Error, Result, State, Tx};

/// As in IAM, whose clients delete the oldest at this number.
const MOST_VERSIONS: usize = 5;

/// By name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicyKey {
    Aws(Name),
    Local(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ManagedPolicy {
    pub head: Head,
    /// Such a one is never stored.
    pub is_builtin: bool,
    pub description: Option<String>,
    pub versions: Vec<PolicyVersion>,
    pub default_version: u32,
    pub last_version: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyVersion {
    pub number: u32,
    pub document: Arc<Policy>,
    pub created_at: Timestamp,
}

impl ManagedPolicy {
    pub(super) fn new(head: Head, description: Option<String>, document: Policy) -> Self {
        let first =
            PolicyVersion { number: 1, document: Arc::new(document), created_at: head.created_at };
        Self {
            head,
            is_builtin: false,
            description,
            versions: vec![first],
            default_version: 1,
            last_version: 1,
        }
    }

    pub fn key(&self) -> PolicyKey {
        (if self.is_builtin { PolicyKey::Aws } else { PolicyKey::Local })(key_of(&self.head.name))
    }

    pub fn arn(&self, account: &Account) -> String {
        let Head { path, name, .. } = &self.head;
        match self.is_builtin {
            true => format!("arn:{}:iam::aws:policy{path}{name}", account.partition()),
            false => self.head.arn(account, "policy"),
        }
    }

    /// The one in force.
    pub fn document(&self) -> Option<&Policy> {
        let default = self.versions.iter().find(|each| each.number == self.default_version);
        default.map(|version| &*version.document)
    }

    /// `id` is like `v2`.
    pub fn version(&self, id: &str) -> Result<&PolicyVersion> {
        let number = id.strip_prefix('v').and_then(|digits| digits.parse().ok());
        let found = self.versions.iter().find(|each| Some(each.number) == number);
        found.ok_or_else(|| absent("policy version", id))
    }
}

pub fn create(
    tx: &mut Tx<'_>,
    new: NewHead,
    description: Option<String>,
    document: Policy,
) -> Result<Arc<ManagedPolicy>> {
    if tx.managed_policies.contains_key(&key_of(&new.name)) {
        return Err(taken("policy", &new.name));
    }
    let head = new.into_head(tx, "HPPO", 128)?;
    Ok(tx.put(ManagedPolicy::new(head, description, document)))
}

pub fn delete(tx: &mut Tx<'_>, arn: &str) -> Result<()> {
    let policy = own(tx, arn)?;
    let holders = [
        ("attachments", tx.attachments(&policy) > 0),
        ("older versions", policy.versions.len() > 1),
    ];
    check_free(&policy.head.name, holders)?;
    tx.remove::<ManagedPolicy>(&key_of(&policy.head.name));
    Ok(())
}

pub fn add_version(
    tx: &mut Tx<'_>,
    arn: &str,
    document: Policy,
    is_default: bool,
) -> Result<Arc<ManagedPolicy>> {
    let mut policy = own(tx, arn)?;
    if policy.versions.len() >= MOST_VERSIONS {
        return Err(too_many("versions of a policy", MOST_VERSIONS));
    }
    policy.last_version += 1;
    let number = policy.last_version;
    policy.versions.push(PolicyVersion {
        number,
        document: Arc::new(document),
        created_at: tx.now,
    });
    if is_default {
        policy.default_version = number;
    }
    Ok(tx.put(policy))
}

pub fn set_default(tx: &mut Tx<'_>, arn: &str, version: &str) -> Result<()> {
    let policy = own(tx, arn)?;
    tx.put(ManagedPolicy { default_version: policy.version(version)?.number, ..policy });
    Ok(())
}

pub fn delete_version(tx: &mut Tx<'_>, arn: &str, version: &str) -> Result<()> {
    let mut policy = own(tx, arn)?;
    let number = policy.version(version)?.number;
    if number == policy.default_version {
        return Err(Error::Coded(
            "DeleteConflict",
            "Cannot delete the default version of a policy.".into(),
        ));
    }
    policy.versions.retain(|each| each.number != number);
    tx.put(policy);
    Ok(())
}

pub fn edit_tags(tx: &mut Tx<'_>, arn: &str, change: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let mut policy = own(tx, arn)?;
    policy.head.edit_tags(change)?;
    tx.put(policy);
    Ok(())
}

fn own(state: &State, arn: &str) -> Result<ManagedPolicy> {
    let policy = Some(state.policy_at(arn)?).filter(|policy| !policy.is_builtin);
    policy
        .cloned()
        .ok_or_else(|| Error::invalid(format!("{arn} comes with Homeport, and cannot be changed.")))
}

impl State {
    pub fn policy(&self, key: &PolicyKey) -> Option<&ManagedPolicy> {
        match key {
            PolicyKey::Aws(name) => builtin::POLICIES.get(name),
            PolicyKey::Local(name) => self.managed_policies.get(name).map(Arc::as_ref),
        }
    }

    pub fn policy_at(&self, text: &str) -> Result<&ManagedPolicy> {
        let arn =
            Arn::parse(text).ok_or_else(|| Error::invalid(format!("'{text}' is not an ARN.")))?;
        let (key, owner, hint) = match (arn.account, self.account()) {
            ("aws", _) | (_, None) => {
                let hint = " `aws iam list-policies --scope AWS` shows those that Homeport has.";
                (PolicyKey::Aws(key_of(arn.name)), "aws", hint)
            }
            (_, Some(account)) => (PolicyKey::Local(key_of(arn.name)), &*account.id, ""),
        };
        let found = self.policy(&key).filter(|policy| policy.head.is_at(&arn, owner, "policy"));
        found.ok_or_else(|| {
            Error::Coded("NoSuchEntity", format!("Policy {text} does not exist.{hint}"))
        })
    }

    /// In the order of their keys.
    pub fn policies(&self) -> impl Iterator<Item = &ManagedPolicy> {
        builtin::POLICIES.values().chain(self.managed_policies.values().map(Arc::as_ref))
    }

    pub fn attachments(&self, policy: &ManagedPolicy) -> usize {
        let key = policy.key();
        self.entities.values().filter(|entity| entity.attached.contains(&key)).count()
    }
}
