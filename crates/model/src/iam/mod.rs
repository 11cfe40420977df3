//! IAM's policy language. What cannot be evaluated is refused as it is read, never passed over.

mod condition;
mod json;
mod pattern;
mod statement;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

pub use pattern::Pattern;
use serde_json::Value;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use statement::Statement;

use crate::{Invalid, require};

pub const LONGEST_POLICY_BYTES: usize = 32 << 10;

/// A request's condition keys.
pub trait Facts {
    /// `key` is in lower case. A key that the request lacks has no values.
    fn values(&self, key: &str) -> Vec<Cow<'_, str>>;
}

impl<K: AsRef<str>, V: AsRef<str>> Facts for Vec<(K, V)> {
    fn values(&self, key: &str) -> Vec<Cow<'_, str>> {
        let named = self.iter().filter(|(name, _)| name.as_ref().to_lowercase() == key);
        named.map(|(_, value)| value.as_ref().into()).collect()
    }
}

pub struct Request<'a> {
    /// In lower case.
    pub action: &'a str,
    pub target: Target<'a>,
    pub facts: &'a dyn Facts,
}

pub enum Target<'a> {
    /// For a policy of permissions: each spelling of one resource.
    Resource(&'a [&'a str]),
    /// For a trust policy: each name of one caller, which is an ARN, an account or a service.
    Principal(&'a [&'a str]),
}

/// Of several, the greatest decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    #[default]
    Silent,
    Allow,
    Deny,
}

/// A policy, which is stored and echoed as it was written.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Policy {
    text: String,
    statements: Vec<Statement>,
    reads_resource_tags: bool,
}

impl Policy {
    /// What a user or a role may do.
    pub fn of_permissions(text: &str) -> Result<Self, Invalid> {
        let policy: Self = text.parse()?;
        require!(
            !policy.statements.iter().any(Statement::has_principal),
            "Only a trust policy can have a Principal. This one needs a Resource or a NotResource."
        );
        Ok(policy)
    }

    /// Who may assume a role.
    pub fn of_trust(text: &str) -> Result<Self, Invalid> {
        let policy: Self = text.parse()?;
        require!(
            policy.statements.iter().all(Statement::has_principal),
            "Each statement of a trust policy needs a Principal, and no Resource."
        );
        Ok(policy)
    }

    pub fn judge(&self, request: &Request<'_>) -> Verdict {
        Statements::covering(request.action, [self]).judge(&request.target, request.facts)
    }

    /// Whether it allows the action, in lower case, on anything at all.
    pub fn may_allow(&self, action: &str) -> bool {
        self.statements.iter().any(|each| each.effect == Verdict::Allow && each.covers(action))
    }

    /// Those take a search, which most requests can do without.
    pub fn reads_resource_tags(&self) -> bool {
        self.reads_resource_tags
    }
}

/// Those that cover one action. Finding them is most of the work, and serves for any number of resources.
pub struct Statements<'a>(Vec<&'a Statement>);

impl<'a> Statements<'a> {
    /// `action` is in lower case.
    pub fn covering(action: &str, policies: impl IntoIterator<Item = &'a Policy>) -> Self {
        let all = policies.into_iter().flat_map(|policy| &policy.statements);
        Self(all.filter(|each| each.covers(action)).collect())
    }

    pub fn judge(&self, target: &Target<'_>, facts: &dyn Facts) -> Verdict {
        let applicable = self.0.iter().filter(|each| each.applies_to(target, facts));
        applicable.map(|each| each.effect).max().unwrap_or_default()
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Policy {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(
            text.len() <= LONGEST_POLICY_BYTES,
            "A policy can have {LONGEST_POLICY_BYTES} bytes at most."
        );
        let document = json::parse(text.trim_start_matches('\u{feff}'))?;
        let members = json::object(&document, "A policy", &["Id", "Statement", "Version"])?;
        let has_variables = match members.get("Version").map(Value::as_str) {
            Some(Some("2012-10-17")) => true,
            None | Some(Some("2008-10-17")) => false,
            Some(_) => return Err(Invalid("A policy's Version must be 2012-10-17.".to_owned())),
        };
        let listed = members.get("Statement").map(json::items).unwrap_or_default();
        require!(!listed.is_empty(), "A policy needs a Statement.");
        let statement = |(each, number)| {
            Statement::read(each, has_variables)
                .map_err(|why| Invalid(format!("Statement {number}: {why}")))
        };
        Ok(Self {
            statements: listed.iter().zip(1..).map(statement).collect::<Result<_, _>>()?,
            // Of the value, since the text may spell a letter as an escape.
            reads_resource_tags: document.to_string().to_lowercase().contains("resourcetag/"),
            text: text.to_owned(),
        })
    }
}
