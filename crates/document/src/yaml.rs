//! YAML as a tree, with its anchors and merges resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::tree::{DEEPEST, Kind, Node};

/// Aliases can multiply a small file.
const HEAVIEST: usize = 16 << 20;
/// Unicode keeps it for a program's own use.
const DASH: &str = "\u{fdd0}";

/// The key that a tag is short for, as `!Ref X` is for `Ref: X`. `None` refuses the tag.
pub type LongForm = fn(&str) -> Option<String>;

pub fn parse(file: &Arc<str>, text: &str, long_form: LongForm) -> Result<Node> {
    let masked = mask_dashes(text);
    let mut reader = Reader {
        file,
        is_masked: masked.is_some(),
        events: Parser::new_from_str(masked.as_deref().unwrap_or(text)),
        anchors: BTreeMap::new(),
        weight: 0,
        long_form,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => break,
            (Event::DocumentStart(_), _) => {
                documents.extend(reader.node(0)?.filter(|node| !node.is_null()))
            }
            _ => {}
        }
    }
    match documents.get(1) {
        Some(second) => {
            Err(second.fault("a second document begins here, and a file can have only one"))
        }
        None => documents.pop().ok_or_else(|| anyhow!("{file} is empty")),
    }
}

/// YAML 1.1 reads the dash of `[-, a]` as text, and templates rely on that. Our parser is of 1.2.
fn mask_dashes(text: &str) -> Option<String> {
    let pairs = ["[-,", " -,"].map(|it| (it, it.replace('-', DASH)));
    let is_needed = pairs.iter().any(|it| text.contains(it.0)) && !text.contains(DASH);
    is_needed.then(|| pairs.iter().fold(text.to_owned(), |text, it| text.replace(it.0, &it.1)))
}

struct Reader<'a> {
    file: &'a Arc<str>,
    is_masked: bool,
    events: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Node>,
    weight: usize,
    long_form: LongForm,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        match self.events.next() {
            None => Ok((Event::StreamEnd, 0)),
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(anyhow!(
                "{}:{}: this is not valid YAML: {}",
                self.file,
                error.marker().line(),
                error.info()
            )),
        }
    }

    /// `None` at the end of a list or a mapping.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let (event, line) = self.next()?;
        let mut node = Node { file: self.file.clone(), line, kind: Kind::Null, is_bare: false };
        let (kind, anchor, tag) = match event {
            _ if depth > DEEPEST => return Err(node.fault("this is nested too deeply")),
            Event::Scalar(text, style, anchor, tag) => {
                node.is_bare = style == ScalarStyle::Plain && tag.is_none();
                let is_null = node.is_bare && ["", "~", "null", "Null", "NULL"].contains(&&*text);
                let text = if self.is_masked { text.replace(DASH, "-") } else { text.into() };
                (if is_null { Kind::Null } else { Kind::Text(text) }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (Kind::List(items.collect::<Result<_>>()?), anchor, tag)
            }
            Event::MappingStart(anchor, tag) => (self.mapping(&node, depth + 1)?, anchor, tag),
            Event::Alias(id) => {
                let original = self
                    .anchors
                    .get(&id)
                    .ok_or_else(|| node.fault("this alias is inside its own anchor"))?;
                self.weight += weigh(original, depth);
                if self.weight > HEAVIEST {
                    return Err(node.fault("aliases make this file too large or too deep"));
                }
                node.is_bare = original.is_bare;
                (original.kind.clone(), 0, None)
            }
            _ => return Ok(None),
        };
        node.kind = kind;
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            let refusal = || node.fault(format_args!("the tag !{} is not supported", tag.suffix));
            let key = (self.long_form)(&tag.suffix).ok_or_else(refusal)?;
            node = Node {
                file: node.file.clone(),
                kind: Kind::Map(vec![(key, node)]),
                line,
                is_bare: false,
            };
        }
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn mapping(&mut self, place: &Node, depth: usize) -> Result<Kind> {
        let (mut own, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let name = key
                .text("a key")
                .map_err(|_| key.fault("a key must be plain text. Is a {{template}} unfilled?"))?;
            let value = Node {
                line: key.line,
                ..self.node(depth)?.ok_or_else(|| key.fault("this has no value"))?
            };
            match (name, &value.kind) {
                ("<<", Kind::List(sources)) => merged.extend(sources.iter().cloned()),
                ("<<", _) => merged.push(value),
                _ => own.push((name.to_owned(), value)),
            }
        }
        let mut names: BTreeSet<_> = own.iter().map(|(name, _)| name.clone()).collect();
        for source in &merged {
            own.extend(
                source
                    .entries("<<")?
                    .iter()
                    .filter(|(name, _)| names.insert(name.clone()))
                    .cloned(),
            );
        }
        Ok(Node { kind: Kind::Map(own), ..place.clone() }.without_repeats()?.kind)
    }
}

/// About its bytes in memory.
fn weigh(node: &Node, depth: usize) -> usize {
    size_of::<Node>()
        + match &node.kind {
            _ if depth > DEEPEST => HEAVIEST,
            Kind::Null => 0,
            Kind::Text(text) => text.len(),
            Kind::List(items) => items.iter().map(|item| weigh(item, depth + 1)).sum(),
            Kind::Map(entries) => {
                entries.iter().map(|(key, each)| key.len() + weigh(each, depth + 1)).sum()
            }
        }
}
