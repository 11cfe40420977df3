//! What a target is sent: the event, a part of it, or a template filled from it.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Invalid, require};

const LONGEST_TEMPLATE: usize = 8192;
/// A template may repeat a large event many times.
const LARGEST_BYTES: usize = 2 * super::LARGEST_EVENT_BYTES;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Input {
    Event,
    Constant(String),
    Path(String),
    Template { paths: BTreeMap<String, String>, text: String },
}

impl Input {
    pub fn check(&self) -> Result<(), Invalid> {
        let (paths, text) = match self {
            Self::Event => return Ok(()),
            Self::Constant(text) => (Vec::new(), text.as_str()),
            Self::Path(path) => (vec![path], "0"),
            Self::Template { paths, text } => (paths.values().collect(), text.as_str()),
        };
        require!(text.len() <= LONGEST_TEMPLATE, "An input has at most {LONGEST_TEMPLATE} bytes.");
        require!(paths.len() <= 100, "InputPathsMap has at most 100 paths.");
        for path in paths {
            require!(steps(path).is_some(), "'{path:.256}' is not a path, such as $.detail.a[0].");
        }
        // Several strings are the lines of a text.
        let sample = self.render(&Value::Null, "").unwrap_or_default();
        let mut values = serde_json::Deserializer::from_str(&sample).into_iter::<IgnoredAny>();
        let fault = values.find_map(Result::err);
        fault.map_or(Ok(()), |why| Err(Invalid(format!("The input is not valid JSON: {why}."))))
    }

    /// `None` if it is too large.
    pub fn render(&self, event: &Value, rule_arn: &str) -> Option<String> {
        let (paths, template) = match self {
            Self::Event => return Some(event.to_string()),
            Self::Constant(text) => return Some(text.clone()),
            Self::Path(path) => return Some(select(event, path).to_string()),
            Self::Template { paths, text } => (paths, text),
        };
        let variable = |name: &str| match name {
            "aws.events.rule-arn" => Some(rule_arn.into()),
            "aws.events.rule-name" => rule_arn.rsplit('/').next().map(Value::from),
            "aws.events.event.ingestion-time" => Some(event["time"].clone()),
            "aws.events.event.json" => Some(event.clone()),
            "aws.events.event" => {
                let members = event.as_object().into_iter().flatten().filter(|it| it.0 != "detail");
                Some(members.map(|(name, value)| (name.clone(), value.clone())).collect())
            }
            _ => paths.get(name).map(|path| select(event, path)),
        };
        let (mut text, mut rest) = (String::new(), template.chars());
        let (mut is_quoted, mut is_escaped) = (false, false);
        while let Some(c) = rest.next() {
            let name = (c == '<').then(|| rest.as_str().split_once('>')).flatten();
            if let Some((value, after)) = name.and_then(|it| Some((variable(it.0)?, it.1))) {
                text += &if is_quoted { inside_quotes(&value) } else { value.to_string() };
                rest = after.chars();
            } else {
                is_quoted ^= c == '"' && !is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                text.push(c);
            }
            if text.len() > LARGEST_BYTES {
                return None;
            }
        }
        Some(text)
    }
}

/// So that no event can end the string that it is put in.
fn inside_quotes(value: &Value) -> String {
    let quoted = Value::from(plain_text(value)).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

pub fn plain_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Null if there is nothing there, and a list if the path has a `*`.
pub fn select(event: &Value, path: &str) -> Value {
    let Some(steps) = steps(path) else { return Value::Null };
    let found = steps.iter().fold(vec![event], |found, step| {
        let next = found.into_iter().flat_map(|value| match (value, *step) {
            (Value::Array(items), "*") => items.iter().collect(),
            (Value::Object(members), "*") => members.values().collect(),
            (Value::Array(items), _) => {
                Vec::from_iter(step.parse().ok().and_then(|at: usize| items.get(at)))
            }
            _ => Vec::from_iter(value.get(step)),
        });
        next.collect()
    });
    let mut found = found.into_iter().cloned();
    if steps.contains(&"*") { found.collect() } else { found.next().unwrap_or_default() }
}

fn steps(path: &str) -> Option<Vec<&str>> {
    let (mut rest, mut all) = (path.strip_prefix('$').filter(|_| path.len() <= 256)?, Vec::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('.') {
            Some(text) => text.split_at(text.find(['.', '[']).unwrap_or(text.len())),
            None => (rest.strip_prefix('[')?.split_once(']'))
                .filter(|(index, _)| *index == "*" || index.parse::<usize>().is_ok())?,
        };
        all.push(Some(step).filter(|it| !it.is_empty())?);
    }
    Some(all)
}
