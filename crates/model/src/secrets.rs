//! How a task definition refers to secrets.

use crate::task_definition::ContainerDefinition;
use crate::{Invalid, require};

/// Followed by the name of one of the container's secrets. Its value is a path.
pub const FILE_LABEL_PREFIX: &str = "homeport.secret-file.";
pub const CURRENT: &str = "AWSCURRENT";

/// A `valueFrom`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reference<'a> {
    /// A name or an ARN, which may end in `:VERSION`.
    Parameter(&'a str),
    Secret {
        arn: &'a str,
        json_key: Option<&'a str>,
        stage: Option<&'a str>,
        version: Option<&'a str>,
    },
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        if !text.starts_with("arn:") || text.split(':').nth(2) != Some("secretsmanager") {
            return Ok(Self::Parameter(text));
        }
        let end = text.match_indices(':').nth(6).map_or(text.len(), |(at, _)| at);
        let parts: Vec<_> = text[end..].split(':').skip(1).collect();
        require!(
            parts.len() <= 3,
            "It must end in :JSON-KEY:VERSION-STAGE:VERSION-ID, or in its name."
        );
        let part = |at: usize| parts.get(at).copied().filter(|part| !part.is_empty());
        Ok(Self::Secret { arn: &text[..end], json_key: part(0), stage: part(1), version: part(2) })
    }
}

impl ContainerDefinition {
    /// The `valueFrom` of each variable, file and log option.
    pub fn secret_references(&self) -> impl Iterator<Item = &str> {
        let options = self.log_configuration.iter().flat_map(|log| &log.secret_options);
        self.secrets.iter().chain(options).flatten().map(|secret| secret.value_from.as_str())
    }

    pub fn uses_secrets(&self) -> bool {
        self.repository_credentials.is_some() || self.secret_references().next().is_some()
    }

    pub fn check_secret_files(&self) -> Result<(), Invalid> {
        for (label, path) in self.docker_labels.iter().flatten() {
            let Some(name) = label.strip_prefix(FILE_LABEL_PREFIX) else { continue };
            require!(
                self.secrets.iter().flatten().any(|secret| secret.name == name),
                "Container '{}' has the label {label}, and no secret named {name}.",
                self.name
            );
            require!(
                path.starts_with('/') && !path.ends_with('/') && !path.contains([':', '\0']),
                "The label {label} must be the absolute path of a file, with no colon, not '{path}'."
            );
        }
        Ok(())
    }
}

#[test]
fn a_reference_is_a_parameter_unless_it_is_a_secrets_arn() {
    let arn = "arn:aws:secretsmanager:r:123456789012:secret:db-AbCdEf";
    let secret = |json_key, stage, version| Ok(Reference::Secret { arn, json_key, stage, version });
    assert_eq!(Reference::parse("/app/db:2"), Ok(Reference::Parameter("/app/db:2")));
    assert_eq!(Reference::parse(arn), secret(None, None, None));
    assert_eq!(Reference::parse(&format!("{arn}:user::")), secret(Some("user"), None, None));
    assert_eq!(Reference::parse(&format!("{arn}::OLD:v")), secret(None, Some("OLD"), Some("v")));
    assert!(Reference::parse(&format!("{arn}:a:b:c:d")).is_err());
}
