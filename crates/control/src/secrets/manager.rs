//! Secrets Manager: versions that never change, and stages that move between them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::capacity::{Ec2Tags, check_ec2_tags};
use model::secrets::CURRENT;
use model::{Account, Name, Timestamp};

use super::{MOST_VERSIONS, check_size, own_resource};
use crate::agenda::Next;
use crate::vault::{self, Seal};
use crate::{Error, Result, State, Tx};

const PREVIOUS: &str = "AWSPREVIOUS";
const MOST_STAGES: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Secret {
    pub name: Name,
    /// Ends its ARN, so that rights to it do not pass to another of the same name.
    pub suffix: String,
    pub description: Option<String>,
    pub kms_key_id: Option<String>,
    pub tags: Ec2Tags,
    /// The oldest first.
    pub versions: Vec<SecretVersion>,
    /// Each with the id of its version.
    pub stages: BTreeMap<String, String>,
    pub created_at: Timestamp,
    pub changed_at: Timestamp,
    /// When that was asked for, and when it can no longer be undone.
    pub deletion: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SecretVersion {
    pub id: String,
    pub is_binary: bool,
    pub created_at: Timestamp,
}

/// What a request changes.
#[derive(Default)]
pub struct Update {
    pub description: Option<String>,
    pub kms_key_id: Option<String>,
    pub value: Option<NewValue>,
}

pub struct NewValue {
    /// Also its idempotency key.
    pub id: String,
    pub bytes: Vec<u8>,
    pub is_binary: bool,
    /// None means the current one.
    pub stages: Vec<String>,
}

impl Secret {
    pub fn unique_name(&self) -> String {
        format!("{}-{}", self.name, self.suffix)
    }

    pub fn arn(&self, account: &Account) -> String {
        account.arn("secretsmanager", format_args!("secret:{}", self.unique_name()))
    }

    pub fn label(&self, version: &str) -> String {
        format!("secret/{}/{version}", self.unique_name())
    }

    pub fn stages_of(&self, version: &str) -> Vec<String> {
        self.stages
            .iter()
            .filter(|(_, id)| *id == version)
            .map(|(stage, _)| stage.clone())
            .collect()
    }

    /// With neither, the current one.
    pub fn version(&self, id: Option<&str>, stage: Option<&str>) -> Result<&SecretVersion> {
        self.check_kept()?;
        let stage = stage.or(id.is_none().then_some(CURRENT));
        let is_it = |each: &&SecretVersion| {
            id.is_none_or(|id| each.id == id)
                && stage.is_none_or(|stage| self.stages.get(stage) == Some(&each.id))
        };
        self.versions.iter().find(is_it).ok_or_else(|| {
            let asked = Vec::from_iter(id.into_iter().chain(stage)).join(" and ");
            absent(&format!("value for {asked}"))
        })
    }

    fn check_kept(&self) -> Result<()> {
        let message =
            "You can't perform this operation on the secret because it was marked for deletion.";
        self.deletion
            .map_or(Ok(()), |_| Err(Error::Coded("InvalidRequestException", message.into())))
    }

    /// Whether the version is there already. One with other contents is refused.
    fn has(&self, state: &State, seal: &dyn Seal, value: &NewValue) -> Result<bool> {
        let Some(known) = self.versions.iter().find(|each| each.id == value.id) else {
            return Ok(false);
        };
        if known.is_binary != value.is_binary
            || state.unseal(seal, &self.label(&known.id))? != value.bytes
        {
            let message =
                "You can't modify an existing version, you can only create a new version.";
            return Err(Error::Coded("ResourceExistsException", message.into()));
        }
        Ok(true)
    }

    fn stage(&mut self, stage: &str, version: &str) -> Result<()> {
        let before = self.stages.insert(stage.to_owned(), version.to_owned());
        if let Some(before) = before.filter(|before| stage == CURRENT && before != version) {
            self.stages.insert(PREVIOUS.to_owned(), before);
        }
        match (1..=256).contains(&stage.len()) && self.stages.len() <= MOST_STAGES {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "A secret has at most {MOST_STAGES} stages, each of 1 to 256 characters."
            ))),
        }
    }
}

pub fn create(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    name: &str,
    tags: Ec2Tags,
    first: Update,
) -> Result<Arc<Secret>> {
    let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"/_+=.@-".contains(&b));
    if !is_plain || !(1..=512).contains(&name.len()) {
        return Err(Error::invalid("A secret's name has 1 to 512 letters, digits and /_+=.@-."));
    }
    if let Some(earlier) = tx.secrets.get(name) {
        return match (&first.value, earlier.deletion) {
            (_, Some(_)) => Err(Error::Coded(
                "InvalidRequestException",
                format!("A secret named {name} is already scheduled for deletion."),
            )),
            // Only a repeat, or whoever may create could test guesses at a value.
            (Some(value), None)
                if earlier.versions.first().is_some_and(|v| v.id == value.id)
                    && earlier.has(tx, seal, value)? =>
            {
                Ok(earlier.clone())
            }
            _ => Err(Error::Coded(
                "ResourceExistsException",
                format!("The secret {name} already exists."),
            )),
        };
    }
    check_ec2_tags(&tags)?;
    let suffix = (0..6).map(|_| tx.rng.alphanumeric()).collect();
    let secret =
        Secret { name: name.into(), suffix, tags, created_at: tx.now, ..Secret::default() };
    apply(tx, seal, secret, first)
}

pub fn update(tx: &mut Tx<'_>, seal: &dyn Seal, id: &str, update: Update) -> Result<Arc<Secret>> {
    apply(tx, seal, kept(tx, id)?, update)
}

fn apply(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    mut secret: Secret,
    update: Update,
) -> Result<Arc<Secret>> {
    secret.description = update.description.or(secret.description);
    secret.kms_key_id = update.kms_key_id.or(secret.kms_key_id).filter(|id| !id.is_empty());
    if let Some(value) = update.value
        && !secret.has(tx, seal, &value)?
    {
        check_size(&value.bytes)?;
        vault::put(tx, seal, &secret.label(&value.id), &value.bytes)?;
        let is_current = value.stages.is_empty() || secret.versions.is_empty();
        for stage in value.stages.iter().map(String::as_str).chain(is_current.then_some(CURRENT)) {
            secret.stage(stage, &value.id)?;
        }
        secret.versions.push(SecretVersion {
            id: value.id,
            is_binary: value.is_binary,
            created_at: tx.now,
        });
    }
    let unused = secret.versions.iter().position(|each| secret.stages_of(&each.id).is_empty());
    if let Some(oldest) = unused.filter(|_| secret.versions.len() > MOST_VERSIONS) {
        let gone = secret.versions.remove(oldest);
        vault::remove(tx, &secret.label(&gone.id));
    }
    Ok(tx.put(Secret { changed_at: tx.now, ..secret }))
}

pub fn move_stage(
    tx: &mut Tx<'_>,
    id: &str,
    stage: &str,
    from: Option<&str>,
    to: Option<&str>,
) -> Result<Arc<Secret>> {
    let mut secret = kept(tx, id)?;
    let holder = secret.stages.get(stage).map(String::as_str);
    if from != holder && !(from.is_none() && to == holder) {
        return Err(Error::invalid(format!(
            "The stage {stage} is on {}, which RemoveFromVersionId must say.",
            holder.unwrap_or("no version")
        )));
    }
    match to {
        Some(to) => {
            secret.version(Some(to), None)?;
            secret.stage(stage, to)?;
        }
        None if stage == CURRENT => {
            return Err(Error::invalid("AWSCURRENT can only be moved to another version."));
        }
        None => drop(secret.stages.remove(stage)),
    }
    Ok(tx.put(Secret { changed_at: tx.now, ..secret }))
}

/// With no `window` it is gone at once.
pub fn delete(tx: &mut Tx<'_>, id: &str, window: Duration) -> Result<Arc<Secret>> {
    let mut secret = Secret::clone(tx.secret(id)?);
    if window.is_zero() || secret.deletion.is_none() {
        secret.deletion = Some((tx.now, tx.now + window));
    }
    let secret = tx.put(secret);
    expire(tx, &secret.name);
    Ok(secret)
}

pub fn restore(tx: &mut Tx<'_>, id: &str) -> Result<Arc<Secret>> {
    Ok(tx.put(Secret { deletion: None, ..Secret::clone(tx.secret(id)?) }))
}

pub fn edit_tags(tx: &mut Tx<'_>, id: &str, change: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let mut secret = kept(tx, id)?;
    change(&mut secret.tags);
    check_ec2_tags(&secret.tags)?;
    tx.put(secret);
    Ok(())
}

pub(crate) fn expire(tx: &mut Tx<'_>, name: &Name) -> Next {
    let Some(secret) = tx.secrets.get(name).cloned() else { return Next::default() };
    match secret.deletion {
        Some((_, due)) if due > tx.now => return Next::at(due),
        Some(_) => {
            secret.versions.iter().for_each(|each| vault::remove(tx, &secret.label(&each.id)));
            tx.remove::<Secret>(name);
        }
        None => {}
    }
    Next::default()
}

fn kept(state: &State, id: &str) -> Result<Secret> {
    let secret = state.secret(id)?;
    secret.check_kept().map(|()| Secret::clone(secret))
}

fn absent(what: &str) -> Error {
    Error::Coded(
        "ResourceNotFoundException",
        format!("Secrets Manager can't find the specified secret {what}."),
    )
}

impl State {
    /// By its name or its ARN, which may lack the suffix.
    pub fn secret(&self, id: &str) -> Result<&Arc<Secret>> {
        let by_arn = || {
            let name = own_resource(self, id, "secretsmanager", "secret:")?;
            let whole = name.rsplit_once('-').and_then(|(name, suffix)| {
                self.secrets.get(name).filter(|secret| secret.suffix == suffix)
            });
            whole.or_else(|| self.secrets.get(name))
        };
        self.secrets.get(id).or_else(by_arn).ok_or_else(|| absent(id))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.secrets.values().map(Arc::as_ref)
    }
}
