//! `Fn::ForEach`, which is unrolled before anything else is evaluated.

use document::{Kind, Node};

use super::functions::function;
use super::{Evaluator, Inputs, Problems, Template, entries};
use crate::{Result, invalid};

pub const KEY: &str = "Fn::ForEach::";

/// Each loop's identifier with its value, the outermost first.
type Bound = [(String, String)];

impl Template {
    pub fn unroll(self, inputs: &Inputs, problems: &mut Problems) -> Result<Self> {
        if !self.is_extended {
            return Ok(self);
        }
        let mut evaluator = Evaluator::new(&self, inputs);
        let root = evaluator.unroll(&self.root, &[], false);
        problems.extend(evaluator.problems);
        match root {
            Some(root) => Self::of(root, problems),
            None => std::mem::take(problems)
                .into_result()
                .and(Err(invalid("A loop's collection is not known."))),
        }
    }
}

impl Evaluator<'_> {
    fn unroll(&mut self, node: &Node, bound: &Bound, is_in_sub: bool) -> Option<Node> {
        // A node is heavier than a value, and is copied again into its section.
        self.spend(node, 4 * size_of::<Node>())?;
        let referred = function(node).filter(|it| it.0 == "Ref").and_then(|it| it.1.text("").ok());
        let kind = match (bound.iter().rfind(|it| Some(&*it.0) == referred), &node.kind) {
            (Some((_, value)), _) => {
                self.spend(node, value.len()).map(|()| Kind::Text(value.clone()))?
            }
            (_, Kind::Null) => Kind::Null,
            (_, Kind::Text(text)) => {
                Kind::Text(self.fill(node, text, if is_in_sub { bound } else { &[] })?)
            }
            (_, Kind::List(items)) => Kind::List(
                items.iter().map(|it| self.unroll(it, bound, is_in_sub)).collect::<Option<_>>()?,
            ),
            (_, Kind::Map(_)) => Kind::Map(self.unroll_entries(node, bound)?),
        };
        let unrolled = Node { kind, file: node.file.clone(), ..*node };
        unrolled
            .without_repeats()
            .ok()
            .or_else(|| self.fail(node, "A loop gives the same name twice."))
    }

    fn unroll_entries(&mut self, node: &Node, bound: &Bound) -> Option<Vec<(String, Node)>> {
        let mut all = Vec::new();
        for (key, value) in entries(node) {
            if !key.starts_with(KEY) {
                all.push((
                    self.fill(value, key, bound)?,
                    self.unroll(value, bound, key == "Fn::Sub")?,
                ));
                continue;
            }
            let [name, collection, body] = self.arguments(value, "Fn::ForEach")?;
            let (name, collection) = (self.text(name)?, self.unroll(collection, bound, false)?);
            for item in self.texts(&collection)? {
                let inner = [bound, &[(name.clone(), item)]].concat();
                self.spend(
                    value,
                    inner.iter().map(|it| size_of::<Node>() + it.0.len() + it.1.len()).sum(),
                )?;
                all.extend(self.unroll_entries(body, &inner)?);
            }
        }
        Some(all)
    }

    /// `&{Name}` is `${Name}` with only its letters and digits.
    fn fill(&mut self, at: &Node, text: &str, bound: &Bound) -> Option<String> {
        self.spend(at, text.len())?;
        let mut text = text.to_owned();
        for (name, value) in bound.iter().rev() {
            let plain = value.replace(|it: char| !it.is_ascii_alphanumeric(), "");
            for (mark, value) in [(format!("${{{name}}}"), value), (format!("&{{{name}}}"), &plain)]
            {
                self.spend(at, text.matches(&mark).count() * value.len())?;
                text = text.replace(&mark, value);
            }
        }
        Some(text)
    }
}
