//! SSM's parameters. Every type is sealed, since people keep secrets in all of them.

use std::sync::Arc;

use model::capacity::{Ec2Tags, check_ec2_tags};
use model::{Account, Name, Timestamp, named_enum};

use super::{MOST_VERSIONS, check_size, own_resource};
use crate::vault::{self, Seal};
use crate::{Error, Result, State, Tx};

named_enum! {
    ParameterType {
        String = "String",
        StringList = "StringList",
        SecureString = "SecureString",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: Name,
    pub tags: Ec2Tags,
    /// The oldest first.
    pub versions: Vec<ParameterVersion>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParameterVersion {
    pub number: u32,
    pub kind: ParameterType,
    pub settings: Settings,
    pub created_at: Timestamp,
    pub created_by: String,
}

/// What a new version leaves out stays as it was.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub description: Option<String>,
    pub key_id: Option<String>,
    pub tier: Option<String>,
    pub data_type: Option<String>,
}

pub struct NewVersion {
    pub value: String,
    pub kind: Option<ParameterType>,
    pub settings: Settings,
    pub tags: Ec2Tags,
    pub overwrites: bool,
    pub created_by: String,
}

impl Parameter {
    pub fn label(&self, number: u32) -> String {
        format!("parameter/{}/{number}", key_of(&self.name))
    }

    /// With no selector, the latest.
    pub fn version(&self, selector: Option<&str>) -> Result<&ParameterVersion> {
        let is_it =
            |each: &&ParameterVersion| selector.is_none_or(|text| text.parse() == Ok(each.number));
        self.versions.iter().rfind(is_it).ok_or_else(|| {
            let message = format!("{} has no version {}.", self.name, selector.unwrap_or_default());
            Error::Coded("ParameterVersionNotFound", message)
        })
    }
}

/// `name` and `/name` have one ARN, and so are one parameter.
pub(crate) fn key_of(name: &str) -> Name {
    name.strip_prefix('/').unwrap_or(name).into()
}

pub fn arn(account: &Account, name: &str) -> String {
    account.arn("ssm", format_args!("parameter/{}", key_of(name)))
}

pub fn put(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    name: &str,
    new: NewVersion,
) -> Result<Arc<Parameter>> {
    check_name(name)?;
    check_size(new.value.as_bytes())?;
    check_ec2_tags(&new.tags)?;
    if new.overwrites && !new.tags.is_empty() {
        return Err(malformed(
            "Tags and Overwrite cannot be used together. Use AddTagsToResource.",
        ));
    }
    let mut parameter = match tx.parameters.get(&key_of(name)) {
        Some(earlier) if new.overwrites => Parameter::clone(earlier),
        Some(_) => {
            let message =
                "The parameter already exists. To overwrite this value, set the overwrite option.";
            return Err(Error::Coded("ParameterAlreadyExists", message.into()));
        }
        None => Parameter { name: name.into(), tags: new.tags, versions: Vec::new() },
    };
    let last = parameter.versions.last();
    let old = last.map(|last| last.settings.clone()).unwrap_or_default();
    let version = ParameterVersion {
        number: last.map_or(1, |last| last.number + 1),
        kind: (new.kind.or(last.map(|last| last.kind)))
            .ok_or_else(|| malformed("A new parameter needs a Type."))?,
        settings: Settings {
            description: new.settings.description.or(old.description),
            key_id: new.settings.key_id.or(old.key_id),
            tier: new.settings.tier.or(old.tier),
            data_type: new.settings.data_type.or(old.data_type),
        },
        created_at: tx.now,
        created_by: new.created_by,
    };
    vault::put(tx, seal, &parameter.label(version.number), new.value.as_bytes())?;
    parameter.versions.push(version);
    if parameter.versions.len() > MOST_VERSIONS {
        let oldest = parameter.versions.remove(0);
        vault::remove(tx, &parameter.label(oldest.number));
    }
    Ok(tx.put(parameter))
}

pub fn delete(tx: &mut Tx<'_>, name: &str) -> Result<()> {
    let parameter = tx.parameter(name)?.clone();
    parameter.versions.iter().for_each(|each| vault::remove(tx, &parameter.label(each.number)));
    tx.remove::<Parameter>(&key_of(&parameter.name));
    Ok(())
}

pub fn edit_tags(tx: &mut Tx<'_>, name: &str, change: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let mut parameter = Parameter::clone(tx.parameter(name)?);
    change(&mut parameter.tags);
    check_ec2_tags(&parameter.tags)?;
    tx.put(parameter);
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    let key = key_of(name);
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
    };
    if name.len() > 1011 || !key.split('/').all(is_word) || (key.contains('/') && *key == *name) {
        return Err(malformed(
            "A parameter's name has at most 1011 letters, digits and _.-, and one with levels begins with /.",
        ));
    }
    match ["aws", "ssm"].iter().any(|prefix| key.to_lowercase().starts_with(prefix)) {
        true => Err(malformed("A parameter's name cannot begin with aws or ssm.")),
        false => Ok(()),
    }
}

fn malformed(message: &str) -> Error {
    Error::Coded("ValidationException", message.to_owned())
}

impl State {
    /// By its name or its ARN.
    pub fn parameter(&self, text: &str) -> Result<&Arc<Parameter>> {
        let name = own_resource(self, text, "ssm", "parameter").unwrap_or(text);
        let found = self.parameters.get(&key_of(name));
        found.ok_or_else(|| {
            Error::Coded("ParameterNotFound", format!("The parameter {text} does not exist."))
        })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.values().map(Arc::as_ref)
    }
}
