//! Launch templates with their versions, and launch configurations.

use std::sync::Arc;

use model::capacity::{Ec2Tags, LaunchData, LaunchSource, TemplateReference, check_ec2_tags};
use model::{Name, Timestamp};

use crate::error::some_of;
use crate::tasks::Idempotency;
use crate::{Error, Result, State, Tx};

const MOST_VERSIONS: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchTemplate {
    pub id: Name,
    pub name: Name,
    pub default_version: u32,
    /// A number is never used again.
    pub last_version: u32,
    pub tags: Ec2Tags,
    pub idempotency: Option<Idempotency>,
    pub created_at: Timestamp,
    pub created_by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TemplateVersion {
    pub template: Name,
    pub number: u32,
    pub description: Option<String>,
    pub data: Arc<LaunchData>,
    pub idempotency: Option<Idempotency>,
    pub created_at: Timestamp,
    pub created_by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchConfiguration {
    pub name: Name,
    pub id: u128,
    pub data: Arc<LaunchData>,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct NewVersion {
    pub description: Option<String>,
    pub data: LaunchData,
    pub idempotency: Option<Idempotency>,
    pub created_by: String,
}

pub fn create(
    tx: &mut Tx<'_>,
    name: &str,
    tags: Ec2Tags,
    mut first: NewVersion,
) -> Result<Arc<LaunchTemplate>> {
    let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"().-/_".contains(&b));
    if !is_plain || !(3..=128).contains(&name.len()) {
        let message = "A launch template's name has 3 to 128 letters, digits and ().-/_.";
        return Err(Error::Coded("InvalidLaunchTemplateName.MalformedException", message.into()));
    }
    check_ec2_tags(&tags)?;
    if let Ok(earlier) = tx.launch_template(&named(name)) {
        if is_repeated(&earlier.idempotency, &first.idempotency)? {
            return Ok(earlier.clone());
        }
        let message = "Launch template name already in use.".to_owned();
        return Err(Error::Coded("InvalidLaunchTemplateName.AlreadyExistsException", message));
    }
    let template = LaunchTemplate {
        id: format!("lt-{:017x}", tx.rng.u64(..)).into(),
        name: name.into(),
        default_version: 1,
        last_version: 0,
        tags,
        idempotency: first.idempotency.take(),
        created_at: tx.now,
        created_by: first.created_by.clone(),
    };
    Ok(append(tx, template, first).0)
}

pub fn add_version(
    tx: &mut Tx<'_>,
    template: &TemplateReference,
    new: NewVersion,
) -> Result<(Arc<LaunchTemplate>, Arc<TemplateVersion>)> {
    let template = tx.launch_template(template)?;
    for (position, earlier) in tx.template_versions(template).enumerate() {
        if is_repeated(&earlier.idempotency, &new.idempotency)? {
            return Ok((template.clone(), earlier.clone()));
        }
        if position + 1 == MOST_VERSIONS {
            let message = format!("A launch template can have {MOST_VERSIONS} versions at most.");
            return Err(Error::Coded("VersionLimitExceeded", message));
        }
    }
    Ok(append(tx, LaunchTemplate::clone(template), new))
}

fn append(
    tx: &mut Tx<'_>,
    mut template: LaunchTemplate,
    NewVersion { description, data, idempotency, created_by }: NewVersion,
) -> (Arc<LaunchTemplate>, Arc<TemplateVersion>) {
    template.last_version += 1;
    let version = TemplateVersion {
        template: template.id.clone(),
        number: template.last_version,
        description,
        data: Arc::new(data),
        idempotency,
        created_at: tx.now,
        created_by,
    };
    (tx.put(template), tx.put(version))
}

fn is_repeated(first: &Option<Idempotency>, again: &Option<Idempotency>) -> Result<bool> {
    match first.as_ref().zip(again.as_ref()).filter(|(first, again)| first.token == again.token) {
        Some((first, again)) if first != again => Err(Error::Coded(
            "IdempotentParameterMismatch",
            "The ClientToken is in use by a request with other parameters.".to_owned(),
        )),
        same => Ok(same.is_some()),
    }
}

pub fn set_default(tx: &mut Tx<'_>, version: &TemplateReference) -> Result<Arc<LaunchTemplate>> {
    let (template, version) = tx.template_version(version)?;
    Ok(tx.put(LaunchTemplate { default_version: version.number, ..template.clone() }))
}

pub fn edit_tags(tx: &mut Tx<'_>, id: &str, edit: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let reference = TemplateReference { id: Some(id.into()), ..Default::default() };
    let mut template = LaunchTemplate::clone(tx.launch_template(&reference)?);
    edit(&mut template.tags);
    check_ec2_tags(&template.tags)?;
    tx.put(template);
    Ok(())
}

pub fn delete_version(tx: &mut Tx<'_>, version: &TemplateReference) -> Result<()> {
    let (template, version) = tx.template_version(version)?;
    if version.number == template.default_version {
        return Err(Error::invalid("The default version cannot be deleted."));
    }
    tx.remove::<TemplateVersion>(&(template.id.clone(), version.number));
    Ok(())
}

/// As in EC2, a group that uses it does not hold it. That group's activities say so.
pub fn delete(tx: &mut Tx<'_>, template: &TemplateReference) -> Result<Arc<LaunchTemplate>> {
    let template = tx.launch_template(template)?.clone();
    let numbers: Vec<_> = tx.template_versions(&template).map(|each| each.number).collect();
    numbers.into_iter().for_each(|n| tx.remove::<TemplateVersion>(&(template.id.clone(), n)));
    tx.remove::<LaunchTemplate>(&template.id);
    Ok(template)
}

pub fn create_configuration(tx: &mut Tx<'_>, name: &str, data: LaunchData) -> Result<()> {
    super::groups::check_name("LaunchConfigurationName", name)?;
    if tx.launch_configuration(name).is_ok() {
        let message = format!("Launch Configuration by this name already exists - {name}");
        return Err(Error::Coded("AlreadyExists", message));
    }
    let (id, created_at) = (tx.rng.u128(..), tx.now);
    tx.put(LaunchConfiguration { name: name.into(), id, data: Arc::new(data), created_at });
    Ok(())
}

pub fn delete_configuration(tx: &mut Tx<'_>, name: &str) -> Result<()> {
    let name = tx.launch_configuration(name)?.name.clone();
    let source = LaunchSource::Configuration(name.clone());
    let users = tx.groups().filter(|group| group.source == source).map(|group| &group.name);
    if let Some(users) = some_of(users) {
        let message = format!(
            "Cannot delete launch configuration {name} because it is attached to \
             AutoScalingGroup {users}"
        );
        return Err(Error::Coded("ResourceInUse", message));
    }
    tx.remove::<LaunchConfiguration>(&name);
    Ok(())
}

/// Its default version.
pub fn named(name: &str) -> TemplateReference {
    TemplateReference { name: Some(name.into()), ..Default::default() }
}

impl State {
    /// The id outranks the name, since a name can be used again.
    pub fn launch_template(&self, reference: &TemplateReference) -> Result<&Arc<LaunchTemplate>> {
        let (id, code, spelt) = match (&reference.id, &reference.name) {
            (Some(id), _) => (Some(id), "InvalidLaunchTemplateId.NotFound", format!("ID {id}")),
            (None, Some(name)) => (
                self.indexes.template_by_name.get(name),
                "InvalidLaunchTemplateName.NotFoundException",
                format!("name {name}"),
            ),
            (None, None) => {
                return Err(Error::invalid("Give a LaunchTemplateId or a LaunchTemplateName."));
            }
        };
        id.and_then(|id| self.launch_templates.get(id)).ok_or_else(|| {
            let message =
                format!("The specified launch template, with template {spelt}, does not exist.");
            Error::Coded(code, message)
        })
    }

    /// In order of id.
    pub fn launch_templates(&self) -> impl Iterator<Item = &LaunchTemplate> {
        self.launch_templates.values().map(Arc::as_ref)
    }

    pub fn template_version(
        &self,
        reference: &TemplateReference,
    ) -> Result<(&LaunchTemplate, &TemplateVersion)> {
        let template = self.launch_template(reference)?;
        let numbered = |number| self.template_versions.get(&(template.id.clone(), number));
        let text = reference.version.as_deref().unwrap_or("$Default");
        let found = match text {
            "$Default" => numbered(template.default_version),
            "$Latest" => self.template_versions(template).next_back(),
            number => number.parse().ok().and_then(numbered),
        };
        let missing = || {
            let message = format!("Launch template {} has no version {text}.", template.name);
            Error::Coded("InvalidLaunchTemplateId.VersionNotFound", message)
        };
        Ok((template, found.ok_or_else(missing)?))
    }

    /// Oldest first.
    pub fn template_versions(
        &self,
        template: &LaunchTemplate,
    ) -> impl DoubleEndedIterator<Item = &Arc<TemplateVersion>> + use<'_> {
        let range = (template.id.clone(), 0)..=(template.id.clone(), u32::MAX);
        self.template_versions.range(range).map(|(_, version)| version)
    }

    pub fn launch_configuration(&self, name: &str) -> Result<&LaunchConfiguration> {
        let found = self.launch_configurations.get(name).map(Arc::as_ref);
        found.ok_or_else(|| Error::invalid(format!("Launch configuration name not found - {name}")))
    }

    /// In order of name.
    pub fn launch_configurations(&self) -> impl Iterator<Item = &LaunchConfiguration> {
        self.launch_configurations.values().map(Arc::as_ref)
    }
}
