use serde_json::{Map, Value};

use super::condition::Condition;
use super::{Facts, Pattern, Target, Verdict, json};
use crate::{Invalid, require};

const MEMBERS: &[&str] =
    &["Sid", "Effect", "Action", "NotAction", "Resource", "NotResource", "Principal", "Condition"];

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub effect: Verdict,
    actions: Patterns,
    subject: Subject,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
enum Subject {
    Resources(Patterns),
    Principals(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
struct Patterns {
    each: Vec<Pattern>,
    is_negated: bool,
}

impl Statement {
    pub fn read(value: &Value, has_variables: bool) -> Result<Self, Invalid> {
        let members = json::object(value, "it", MEMBERS)?;
        let effect = match members.get("Effect").and_then(Value::as_str) {
            Some("Allow") => Verdict::Allow,
            Some("Deny") => Verdict::Deny,
            _ => return Err(Invalid("Effect must be Allow or Deny.".to_owned())),
        };
        let resources = Patterns::read(members, "Resource", |text| {
            require!(
                text == "*" || text.starts_with("arn:"),
                "the resource '{text}' must be an ARN, or *."
            );
            Pattern::read(text, has_variables)
        });
        let subject = match (resources?, members.get("Principal")) {
            (Some(resources), None) => Subject::Resources(resources),
            (None, Some(principal)) => Subject::Principals(principals(principal)?),
            _ => {
                let needs = "it needs a Resource or, in a trust policy, a Principal, and not both.";
                return Err(Invalid(needs.to_owned()));
            }
        };
        let actions = Patterns::read(members, "Action", action)?;
        let conditions = members.get("Condition").map(|all| Condition::read(all, has_variables));
        Ok(Self {
            effect,
            actions: actions.ok_or_else(|| Invalid("it needs an Action or a NotAction.".into()))?,
            subject,
            conditions: conditions.transpose()?.unwrap_or_default(),
        })
    }

    pub fn has_principal(&self) -> bool {
        matches!(self.subject, Subject::Principals(_))
    }

    pub fn covers(&self, action: &str) -> bool {
        self.actions.cover(|pattern| pattern.matches(action))
    }

    pub fn applies_to(&self, target: &Target<'_>, facts: &dyn Facts) -> bool {
        let has_target = match (&self.subject, target) {
            (Subject::Resources(patterns), Target::Resource(arns)) => patterns.cover(|pattern| {
                pattern.given(facts).is_some_and(|it| arns.iter().any(|arn| it.matches_arn(arn)))
            }),
            (Subject::Principals(listed), Target::Principal(names)) => {
                listed.iter().any(|each| each == "*" || names.contains(&each.as_str()))
            }
            _ => false,
        };
        has_target && self.conditions.iter().all(|each| each.holds(facts))
    }
}

impl Patterns {
    /// From `NAME` or `NotNAME`.
    fn read(
        members: &Map<String, Value>,
        name: &str,
        read: impl Fn(&str) -> Result<Pattern, Invalid>,
    ) -> Result<Option<Self>, Invalid> {
        let (plain, negated) = (members.get(name), members.get(&format!("Not{name}")));
        require!(plain.is_none() || negated.is_none(), "it has both {name} and Not{name}.");
        let Some(listed) = plain.or(negated) else { return Ok(None) };
        let each = json::texts(listed, name)?.into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(Some(Self { each, is_negated: negated.is_some() }))
    }

    fn cover(&self, matches: impl FnMut(&Pattern) -> bool) -> bool {
        self.each.iter().any(matches) != self.is_negated
    }
}

/// Of any service, since real policies are full of those that we do not host.
fn action(text: &str) -> Result<Pattern, Invalid> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_*?".contains(&b))
    };
    require!(
        text == "*" || text.split_once(':').is_some_and(|(of, name)| is_word(of) && is_word(name)),
        "the action '{text}' must look like ecs:RunTask."
    );
    Ok(Pattern::plain(&text.to_lowercase()))
}

/// No caller is ever federated, so those are valid and match nobody.
fn principals(value: &Value) -> Result<Vec<String>, Invalid> {
    if value == "*" {
        return Ok(vec!["*".to_owned()]);
    }
    let mut all = Vec::new();
    for (kind, listed) in json::object(value, "Principal", &["AWS", "Federated", "Service"])? {
        for name in json::texts(listed, kind)? {
            let is_account = name.len() == 12 && name.bytes().all(|byte| byte.is_ascii_digit());
            let is_of_aws = is_account || name.starts_with("arn:");
            let is_valid = match kind.as_str() {
                "AWS" => name == "*" || (is_of_aws && !name.contains('*')),
                "Service" => !is_of_aws && !name.contains('*'),
                _ => continue,
            };
            require!(is_valid, "'{name}' is not a valid {kind} principal.");
            all.push(name.to_owned());
        }
    }
    Ok(all)
}
