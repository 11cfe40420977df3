//! A template's text as its sections.

mod conditions;
mod for_each;
mod functions;
pub mod parameters;
mod problems;

use std::collections::BTreeMap;

use document::{Kind, Node};
pub use functions::{Evaluator, FUEL, Fact, Inputs, Known, literal};
pub use parameters::Parameter;
pub use problems::Problems;

use crate::{Result, invalid};

/// What messages call it.
pub const FILE: &str = "template";
pub const LARGEST_MIB: u32 = 3;
const LANGUAGE_EXTENSIONS: &str = "AWS::LanguageExtensions";
/// Each with how many entries it may have, if it is a mapping.
const SECTIONS: [(&str, usize); 10] = [
    ("AWSTemplateFormatVersion", 0),
    ("Conditions", 2000),
    ("Description", 0),
    ("Mappings", 200),
    ("Metadata", 0),
    ("Outputs", 200),
    ("Parameters", 200),
    ("Resources", 2000),
    ("Rules", 200),
    ("Transform", 0),
];

pub type Section = BTreeMap<String, Node>;

pub struct Template {
    pub root: Node,
    pub parameters: BTreeMap<String, Parameter>,
    pub conditions: Section,
    pub mappings: Section,
    pub outputs: Section,
    pub resources: Section,
    pub rules: Section,
    /// Its names may come from loops.
    pub is_extended: bool,
}

impl Template {
    /// An error is one of syntax, after which nothing more can be found.
    pub fn read(text: &str, problems: &mut Problems) -> Result<Self> {
        if text.len() > (LARGEST_MIB as usize) << 20 {
            return Err(invalid(format!("A template can have at most {LARGEST_MIB} MiB.")));
        }
        let text =
            document::decode(text.as_bytes()).map_err(|why| invalid(format!("{FILE}: {why}")))?;
        let root = match text.trim_start().starts_with('{') {
            true => document::parse_json(&FILE.into(), &text),
            false => document::parse_yaml(&FILE.into(), &text, long_form),
        };
        Self::of(root.map_err(|why| invalid(why.to_string()))?, problems)
    }

    fn of(root: Node, problems: &mut Problems) -> Result<Self> {
        root.entries("a template").map_err(|why| invalid(why.to_string()))?;
        check_keys(&root, "a section of a template", &SECTIONS.map(|it| it.0), problems);
        if let Some(version) =
            root.get("AWSTemplateFormatVersion").filter(|it| !is(it, "2010-09-09"))
        {
            problems.add(version, "AWSTemplateFormatVersion must be 2010-09-09.");
        }
        if root.get("Resources").is_none_or(|it| entries(it).is_empty()) {
            problems.add(&root, "At least one Resources member must be defined.");
        }
        let transforms = root.get("Transform").map(each).unwrap_or_default();
        for other in transforms.iter().filter(|it| !is(it, LANGUAGE_EXTENSIONS)) {
            let name = literal(other);
            problems.add(
                other,
                format_args!("Homeport has only the transform {LANGUAGE_EXTENSIONS}, not {name}."),
            );
        }
        let is_extended = !transforms.is_empty();
        let mut section = |name| section(&root, name, is_extended, problems);
        let (conditions, mappings, outputs) =
            (section("Conditions")?, section("Mappings")?, section("Outputs")?);
        let (resources, rules, declared) =
            (section("Resources")?, section("Rules")?, section("Parameters")?);
        for (name, node) in resources.iter().filter(|(name, _)| declared.contains_key(*name)) {
            problems.add(node, format_args!("{name} is both a parameter and a resource."));
        }
        let parameters =
            declared.into_iter().map(|(name, node)| (name, Parameter::read(node, problems)));
        let parameters = parameters.collect();
        Ok(Self { root, parameters, conditions, mappings, outputs, resources, rules, is_extended })
    }

    pub fn text_of(&self, section: &str) -> Option<String> {
        self.root.get(section).map(|it| crate::values::text(&literal(it)))
    }

    pub fn type_of(&self, resource: &str) -> &str {
        let node = self.resources.get(resource).and_then(|it| it.get("Type"));
        node.and_then(|it| it.text("").ok()).unwrap_or_default()
    }
}

fn section(root: &Node, name: &str, has_loops: bool, problems: &mut Problems) -> Result<Section> {
    let Some(node) = root.get(name) else { return Ok(Section::new()) };
    let all = node.entries(name).map_err(|why| invalid(why.to_string()))?;
    let most = SECTIONS.iter().find(|it| it.0 == name).map_or(0, |it| it.1);
    if all.len() > most {
        return Err(invalid(
            node.fault(format_args!("a template can have at most {most} {name}")).to_string(),
        ));
    }
    let all = all.iter().filter(|(key, _)| !(has_loops && key.starts_with(for_each::KEY)));
    for (key, node) in all.clone() {
        let may_have_marks = !["Outputs", "Parameters", "Resources"].contains(&name);
        if key.starts_with(for_each::KEY) {
            problems
                .add(node, format_args!("Fn::ForEach needs the transform {LANGUAGE_EXTENSIONS}."));
        } else if !(1..=255).contains(&key.len())
            || !(may_have_marks || key.bytes().all(|it| it.is_ascii_alphanumeric()))
        {
            problems
                .add(node, format_args!("The name {key:?} must be 1 to 255 letters and digits."));
        }
    }
    Ok(all.cloned().collect())
}

/// `!Ref X` is `{Ref: X}`, and `!Sub X` is `{Fn::Sub: X}`.
fn long_form(tag: &str) -> Option<String> {
    Some(if ["Ref", "Condition"].contains(&tag) { tag.to_owned() } else { format!("Fn::{tag}") })
}

pub fn check_keys(node: &Node, what: &str, known: &[&str], problems: &mut Problems) {
    if !matches!(node.kind, Kind::Map(_)) {
        problems.add(node, "This must be a mapping of names to values.");
    }
    for (key, value) in entries(node).iter().filter(|(key, _)| !known.contains(&&**key)) {
        problems.add_unknown(value, (key, what), known.iter().copied());
    }
}

pub fn entries(node: &Node) -> &[(String, Node)] {
    node.entries("").unwrap_or_default()
}

/// A lone value is a list of one.
pub fn each(node: &Node) -> &[Node] {
    node.list("").unwrap_or(std::slice::from_ref(node))
}

fn is(node: &Node, text: &str) -> bool {
    node.text("").is_ok_and(|it| it == text)
}

/// The deepest node on a path that the text has.
pub fn locate<'a>(node: &'a Node, path: &[String]) -> &'a Node {
    let Some((step, rest)) = path.split_first() else { return node };
    let item = || node.list("").ok()?.get(step.parse::<usize>().ok()?);
    node.get(step).or_else(item).map_or(node, |next| locate(next, rest))
}
