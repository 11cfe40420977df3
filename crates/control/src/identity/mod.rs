//! Who may call: IAM's users, roles and policies, and the keys of hosts.

pub mod access_keys;
mod builtin;
pub mod entities;
pub mod hosts;
pub mod policies;
pub mod presets;
pub mod profiles;

use model::capacity::{Ec2Tags, check_ec2_tags};
use model::{Account, Arn, Name, Timestamp};

use crate::{Error, Result, Tx};

/// What users, roles, policies and instance profiles all have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    pub name: Name,
    pub path: String,
    /// Another of the same name has another, so it inherits no session.
    pub id: String,
    pub tags: Ec2Tags,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct NewHead {
    pub name: String,
    pub path: Option<String>,
    pub tags: Ec2Tags,
}

impl NewHead {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn into_head(self, tx: &mut Tx<'_>, id_prefix: &str, longest_name: usize) -> Result<Head> {
        check_name(&self.name, longest_name)?;
        check_ec2_tags(&self.tags)?;
        let path = self.path.unwrap_or_else(|| "/".to_owned());
        let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && !b"*?".contains(&byte));
        if !(path.starts_with('/') && path.ends_with('/') && path.len() <= 512 && is_plain) {
            return Err(Error::invalid(
                "A path begins and ends with /, and has at most 512 ASCII characters but * and ?.",
            ));
        }
        let (name, id) = (self.name.into(), new_id(tx, id_prefix, 17));
        Ok(Head { name, path, id, tags: self.tags, created_at: tx.now })
    }
}

impl Head {
    pub fn arn(&self, account: &Account, kind: &str) -> String {
        account.global_arn("iam", format_args!("{kind}{}{}", self.path, self.name))
    }

    fn edit_tags(&mut self, edit: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
        edit(&mut self.tags);
        Ok(check_ec2_tags(&self.tags)?)
    }

    /// Whether an ARN with its name has its kind, path and account too.
    fn is_at(&self, arn: &Arn<'_>, account: &str, kind: &str) -> bool {
        (arn.service, arn.account, arn.kind) == ("iam", account, kind)
            && arn.parent.unwrap_or_default() == self.path.trim_matches('/')
    }
}

/// Names differ by more than case.
pub(crate) fn key_of(name: &str) -> Name {
    name.to_ascii_lowercase().into()
}

fn check_name(name: &str, longest: usize) -> Result<()> {
    let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"+=,.@_-".contains(&b));
    match is_plain && (1..=longest).contains(&name.len()) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "A name has 1 to {longest} letters, digits and +=,.@_- unlike '{name:.140}'."
        ))),
    }
}

/// Shaped like AWS's, but under prefixes that no scanner takes for them. It is not secret.
fn new_id(tx: &mut Tx<'_>, prefix: &str, length: usize) -> String {
    prefix.chars().chain((0..length).map(|_| tx.rng.digit(36).to_ascii_uppercase())).collect()
}

fn absent(kind: &str, name: &str) -> Error {
    Error::Coded("NoSuchEntity", format!("The {kind} with name {name} cannot be found."))
}

fn taken(kind: &str, name: &str) -> Error {
    Error::Coded("EntityAlreadyExists", format!("A {kind} with name {name} already exists."))
}

fn too_many(what: &str, most: usize) -> Error {
    Error::Coded("LimitExceeded", format!("Cannot exceed the limit of {most} {what}."))
}

/// Refuses to delete something that has any of these.
fn check_free<const N: usize>(name: &str, holders: [(&str, bool); N]) -> Result<()> {
    match holders.iter().find(|(_, is_held)| *is_held) {
        Some((what, _)) => Err(Error::Coded(
            "DeleteConflict",
            format!("Cannot delete {name}: remove its {what} first."),
        )),
        None => Ok(()),
    }
}
