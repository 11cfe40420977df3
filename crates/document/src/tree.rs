//! What a JSON or YAML file says, with the line of each value. A scalar stays as it was spelt.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};

pub const DEEPEST: usize = 48;

#[derive(Clone, Debug)]
pub struct Node {
    pub file: Arc<str>,
    /// That of its key, if it has one.
    pub line: usize,
    pub kind: Kind,
    /// A scalar with no quotes, which may be a number, or true or false.
    pub is_bare: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn fault(&self, message: impl Display) -> Error {
        anyhow!("{}:{}: {message}", self.file, self.line)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Kind::Map(entries) = &self.kind else { return None };
        entries.iter().find(|(name, node)| name == key && !node.is_null()).map(|(_, node)| node)
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        match &self.kind {
            Kind::Text(text) => Ok(text),
            _ => Err(self.fault(format_args!("{name} must be a single value"))),
        }
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<T> {
        let text = self.text(name)?.trim();
        let whole = text.strip_suffix(".0").unwrap_or(text);
        whole.parse().map_err(|_| {
            self.fault(format_args!("{name} must be a number in its range, not {text:?}"))
        })
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.text(name)?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            other => Err(self.fault(format_args!("{name} must be true or false, not {other:?}"))),
        }
    }

    pub fn list(&self, name: &str) -> Result<&[Node]> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ => Err(self.fault(format_args!("{name} must be a list"))),
        }
    }

    /// Null is an empty one.
    pub fn entries(&self, name: &str) -> Result<&[(String, Node)]> {
        match &self.kind {
            Kind::Map(entries) => Ok(entries),
            Kind::Null => Ok(&[]),
            _ => Err(self.fault(format_args!("{name} must be a mapping of names to values"))),
        }
    }

    /// The error for this value's key, which is none of `known`.
    pub fn unknown<'a>(
        &self,
        key: &str,
        within: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Error {
        let hint =
            nearest(key, known).map(|name| format!(" Did you mean {name}?")).unwrap_or_default();
        self.fault(format_args!("{within} has no field {key:?}.{hint}"))
    }

    /// A later value would silently replace the earlier.
    pub fn without_repeats(self) -> Result<Self> {
        let mut seen = std::collections::BTreeSet::new();
        if let Kind::Map(entries) = &self.kind
            && let Some((key, node)) = entries.iter().find(|(key, _)| !seen.insert(key))
        {
            return Err(node.fault(format_args!("{key:?} is given twice")));
        }
        Ok(self)
    }
}

pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(100).collect();
    let scored =
        known.into_iter().map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Stricter than `nearest`, for long names that have much in common.
pub fn is_typo(word: &str, name: &str) -> bool {
    word.len() < 200 && strsim::damerau_levenshtein(&word.to_lowercase(), &name.to_lowercase()) <= 2
}
