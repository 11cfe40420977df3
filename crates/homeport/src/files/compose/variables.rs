//! Compose's `${NAME}`, and its `.env` files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow};

use document::{DEEPEST, Kind, Node};

const LONGEST_VALUE: usize = 1 << 20;

#[derive(Default)]
pub struct Variables {
    /// From `.env`. The environment outranks them.
    pub defaults: BTreeMap<String, String>,
    /// Those that were used, and so were blank.
    pub unset: BTreeSet<String>,
}

impl Variables {
    pub fn get(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().or_else(|| self.defaults.get(name).cloned())
    }

    pub fn fill(&mut self, node: &mut Node) -> Result<()> {
        match &mut node.kind {
            Kind::Null => {}
            Kind::Text(text) => match self.expand(text, 0) {
                Ok(expanded) => *text = expanded,
                Err(cause) => return Err(node.fault(cause)),
            },
            Kind::List(items) => items.iter_mut().try_for_each(|item| self.fill(item))?,
            Kind::Map(entries) => entries.iter_mut().try_for_each(|(_, each)| self.fill(each))?,
        }
        Ok(())
    }

    pub fn read_file(&mut self, path: &Path) -> Result<BTreeMap<String, String>> {
        let (mut found, outer) = (BTreeMap::new(), self.defaults.clone());
        for (line, number) in document::read(path)?.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let line = line.strip_prefix("export ").unwrap_or(line);
            let (name, value) = match line.split_once('=') {
                Some((name, value)) => (name.trim(), self.unquote(value.trim()).map(Some)),
                None => (line, Ok(self.get(line))),
            };
            let value = value.and_then(|value| {
                match name.is_empty() || name.contains(char::is_whitespace) {
                    true => Err("expected NAME=VALUE".to_owned()),
                    false => Ok(value),
                }
            });
            if let Some(value) =
                value.map_err(|cause| anyhow!("{}:{number}: {cause}", path.display()))?
            {
                // Later lines may use it.
                self.defaults.insert(name.to_owned(), value.clone());
                found.insert(name.to_owned(), value);
            }
        }
        self.defaults = outer;
        Ok(found)
    }

    fn unquote(&mut self, value: &str) -> Result<String, String> {
        let unclosed = || "a quote is not closed on its line".to_owned();
        if let Some(rest) = value.strip_prefix('\'') {
            return Ok(rest.split_once('\'').ok_or_else(unclosed)?.0.to_owned());
        }
        let Some(rest) = value.strip_prefix('"') else {
            return self.expand(value.split(" #").next().unwrap_or_default().trim_end(), 0);
        };
        let (mut text, mut characters) = (String::new(), rest.chars());
        loop {
            match characters.next().ok_or_else(unclosed)? {
                '"' => return self.expand(&text, 0),
                '\\' => match characters.next().ok_or_else(unclosed)? {
                    'n' => text.push('\n'),
                    'r' => text.push('\r'),
                    't' => text.push('\t'),
                    '$' => text.push_str("$$"),
                    plain @ ('"' | '\\') => text.push(plain),
                    other => text.extend(['\\', other]),
                },
                other => text.push(other),
            }
        }
    }

    fn expand(&mut self, mut rest: &str, depth: usize) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            if depth > DEEPEST || expanded.len() > LONGEST_VALUE {
                return Err("its variables make this value too long or too deep".to_owned());
            }
            expanded += before;
            let (value, used) = match after.strip_prefix('{') {
                Some(inner) => {
                    let length = closing_brace(inner)
                        .ok_or("a ${ is not closed. Write $$ for a dollar sign")?;
                    (self.substitute(&inner[..length], depth)?, length + 2)
                }
                None => match name_length(after) {
                    0 => ("$".to_owned(), after.starts_with('$').into()),
                    length => (self.substitute(&after[..length], depth)?, length),
                },
            };
            expanded += &value;
            rest = &after[used..];
        }
        Ok(expanded + rest)
    }

    fn substitute(&mut self, expression: &str, depth: usize) -> Result<String, String> {
        let wrong = || format!("${{{expression}}} is not a variable. Write $$ for a dollar sign");
        let (name, rule) = expression.split_at(name_length(expression));
        if name.is_empty() {
            return Err(wrong());
        }
        let value = self.get(name).filter(|value| !(value.is_empty() && rule.starts_with(':')));
        match (rule.strip_prefix(':').unwrap_or(rule).split_at_checked(1), value) {
            (None, None) if rule.is_empty() => {
                self.unset.insert(name.to_owned());
                Ok(String::new())
            }
            (None, Some(value)) if rule.is_empty() => Ok(value),
            (Some(("-" | "?", _)), Some(value)) => Ok(value),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                self.expand(other, depth + 1)
            }
            (Some(("+", _)), None) => Ok(String::new()),
            (Some(("?", why)), None) => Err(format!("the variable {name} must be set. {why}")),
            _ => Err(wrong()),
        }
    }
}

fn name_length(text: &str) -> usize {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    if text.starts_with(|c: char| c.is_ascii_digit()) { 0 } else { text.len() - rest.len() }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}
