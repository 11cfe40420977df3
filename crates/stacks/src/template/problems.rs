//! All that is wrong with a template, each with its line.

use std::collections::BTreeSet;
use std::fmt::Display;

use document::Node;

use super::FILE;
use crate::{Result, invalid};

const MOST: usize = 100;

#[derive(Default)]
pub struct Problems(BTreeSet<(usize, String)>);

impl Problems {
    pub fn add(&mut self, at: &Node, message: impl Display) {
        if !self.are_many() {
            self.0.insert((at.line, format!("{:.600}", message.to_string())));
        }
    }

    /// More would not be shown.
    pub fn are_many(&self) -> bool {
        self.0.len() > MOST
    }

    pub fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    /// For a name that is none of those that it could be.
    pub fn add_unknown<'a>(
        &mut self,
        at: &Node,
        (name, what): (&str, &str),
        known: impl IntoIterator<Item = &'a str>,
    ) {
        if !self.are_many() {
            let hint = document::nearest(name, known).map(|it| format!(" Did you mean {it}?"));
            self.add(at, format_args!("{name:.255} is not {what}.{}", hint.unwrap_or_default()));
        }
    }

    pub fn into_result(self) -> Result<()> {
        let lines = self.0.iter().take(MOST).map(|(line, text)| format!("{FILE}:{line}: {text}"));
        let lines = Vec::from_iter(lines.chain(self.are_many().then(|| "and more".to_owned())));
        if lines.is_empty() { Ok(()) } else { Err(invalid("").with_report(lines.join("\n"))) }
    }
}
