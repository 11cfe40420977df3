//! Texts with wildcards and variables.

use std::borrow::Cow;

use super::Facts;
use crate::Invalid;

/// An ARN's parts before the resource, each of which a wildcard stays within.
const ARN_COLONS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pattern {
    symbols: Vec<Symbol>,
    /// Each key and its default, in the order of their symbols.
    variables: Vec<(String, Option<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Symbol {
    Any,
    One,
    Just(char),
    Variable,
}

impl Pattern {
    /// `*` is any text, and `?` any one character.
    pub fn plain(text: &str) -> Self {
        Self { symbols: wild(text).collect(), variables: Vec::new() }
    }

    pub(super) fn read(mut text: &str, has_variables: bool) -> Result<Self, Invalid> {
        let mut pattern = Self::default();
        while let Some((before, rest)) = text.split_once("${").filter(|_| has_variables) {
            let malformed = || Invalid(format!("the variable at '${{{rest:.60}' is malformed."));
            let inside;
            (inside, text) = rest.split_once('}').ok_or_else(malformed)?;
            pattern.symbols.extend(wild(before));
            if let "*" | "?" | "$" = inside {
                pattern.symbols.extend(inside.chars().map(Symbol::Just));
                continue;
            }
            let (key, default) =
                inside.split_once(',').map_or((inside, None), |(k, d)| (k, Some(d)));
            let unquote =
                |text: &str| Some(text.trim().strip_prefix('\'')?.strip_suffix('\'')?.to_owned());
            let default = default.map(|text| unquote(text).ok_or_else(malformed)).transpose()?;
            let key = Some(key.trim().to_lowercase()).filter(|key| key.contains(':'));
            pattern.variables.push((key.ok_or_else(malformed)?, default));
            pattern.symbols.push(Symbol::Variable);
        }
        pattern.symbols.extend(wild(text));
        Ok(pattern)
    }

    pub fn matches(&self, text: &str) -> bool {
        matches(&self.symbols, text)
    }

    pub(super) fn matches_arn(&self, text: &str) -> bool {
        let parts = || self.symbols.splitn(ARN_COLONS + 1, |each| *each == Symbol::Just(':'));
        if parts().count() <= ARN_COLONS {
            return self.matches(text);
        }
        let mut given = text.splitn(ARN_COLONS + 1, ':');
        parts().all(|part| given.next().is_some_and(|given| matches(part, given)))
    }

    /// With its variables filled in, which are never wildcards. `None` if one has no single value.
    pub(super) fn given(&self, facts: &dyn Facts) -> Option<Cow<'_, Self>> {
        if self.variables.is_empty() {
            return Some(Cow::Borrowed(self));
        }
        let (mut symbols, mut variables) = (Vec::new(), self.variables.iter());
        for &symbol in &self.symbols {
            if symbol != Symbol::Variable {
                symbols.push(symbol);
                continue;
            }
            let (key, default) = variables.next()?;
            match &facts.values(key)[..] {
                [] => symbols.extend(default.as_ref()?.chars().map(Symbol::Just)),
                [value] => symbols.extend(value.chars().map(Symbol::Just)),
                _ => return None,
            }
        }
        Some(Cow::Owned(Self { symbols, variables: Vec::new() }))
    }

    /// As written, for operators that know no wildcards.
    pub(super) fn letters(&self) -> impl Iterator<Item = char> {
        self.symbols.iter().filter_map(|symbol| match symbol {
            Symbol::Any => Some('*'),
            Symbol::One => Some('?'),
            Symbol::Just(letter) => Some(*letter),
            Symbol::Variable => None,
        })
    }
}

fn wild(text: &str) -> impl Iterator<Item = Symbol> {
    text.chars().map(|letter| match letter {
        '*' => Symbol::Any,
        '?' => Symbol::One,
        other => Symbol::Just(other),
    })
}

/// Only the latest `*` is ever tried again, so the time is at most the product of the lengths.
fn matches(symbols: &[Symbol], text: &str) -> bool {
    let (mut at, mut rest) = (0, text.chars());
    let mut latest_any = None;
    loop {
        if symbols.get(at) == Some(&Symbol::Any) {
            at += 1;
            if at == symbols.len() {
                return true;
            }
            latest_any = Some((at, rest.clone()));
            continue;
        }
        match (symbols.get(at), rest.next(), &mut latest_any) {
            (symbol, None, _) => return symbol.is_none(),
            (Some(Symbol::One), ..) => at += 1,
            (Some(Symbol::Just(wanted)), Some(letter), _) if *wanted == letter => at += 1,
            (.., Some((after, from))) => {
                from.next();
                (at, rest) = (*after, from.clone());
            }
            (.., None) => return false,
        }
    }
}
