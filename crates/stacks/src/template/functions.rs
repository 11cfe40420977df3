//! Intrinsic functions. One that fails notes a problem and gives an unknown, so all are found at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use document::{Kind, Node};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Problems, Template, entries};
use crate::values::{self, has_unknown, is_unknown, unknown, weight};
use crate::{dynamic, types};

/// Bytes that evaluation may produce.
pub const FUEL: usize = 64 << 20;
/// The same for one resource, or for the outputs, each of which is one stored record.
const FUEL_OF_A_PART: usize = 4 << 20;
const DEEPEST: usize = 100;
const PSEUDO_PARAMETERS: [&str; 8] = [
    "AWS::AccountId",
    "AWS::NoValue",
    "AWS::NotificationARNs",
    "AWS::Partition",
    "AWS::Region",
    "AWS::StackId",
    "AWS::StackName",
    "AWS::URLSuffix",
];
const FUNCTIONS: [&str; 14] = [
    "Fn::Base64",
    "Fn::Cidr",
    "Fn::FindInMap",
    "Fn::GetAZs",
    "Fn::GetAtt",
    "Fn::GetStackOutput",
    "Fn::If",
    "Fn::ImportValue",
    "Fn::Join",
    "Fn::Length",
    "Fn::Select",
    "Fn::Split",
    "Fn::Sub",
    "Fn::ToJsonString",
];

/// Something outside the template. It is looked up once, when the operation is planned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fact {
    Export(String),
    Output(String, String),
    /// A dynamic reference that is no secret.
    Reference(String),
    /// Every resource of a parameter's type, by id.
    All(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inputs {
    /// The pseudo parameters too. One that is absent is unknown.
    pub parameters: BTreeMap<String, Value>,
    /// Each with its value, or why it has none.
    pub facts: Vec<(Fact, Result<Value, String>)>,
}

/// A resource's attribute, or its `Ref`.
pub type Known<'a> = &'a dyn Fn(&str, &str) -> Option<Value>;

pub struct Evaluator<'a> {
    pub(super) template: &'a Template,
    inputs: &'a Inputs,
    /// `None` where resources cannot be referred to.
    pub known: Option<Known<'a>>,
    pub(super) conditions: BTreeMap<String, Option<Option<bool>>>,
    pub(super) depth: usize,
    fuel: usize,
    tank: usize,
    pub problems: Problems,
    /// The facts that it lacked.
    pub wanted: BTreeSet<Fact>,
    /// The resources that it met.
    pub needs: BTreeSet<String>,
}

/// With no function evaluated.
pub fn literal(node: &Node) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        // `010` and `1.10` stay as they are spelt.
        Kind::Text(text) if node.is_bare => {
            let parsed = serde_json::from_str::<Value>(text).ok();
            parsed.filter(|it| values::text(it) == *text).unwrap_or_else(|| text.as_str().into())
        }
        Kind::Text(text) => text.as_str().into(),
        Kind::List(items) => items.iter().map(literal).collect(),
        Kind::Map(all) => all.iter().map(|(key, it)| (key.clone(), literal(it))).collect(),
    }
}

/// A name and an argument.
pub(super) fn function(node: &Node) -> Option<(&str, &Node)> {
    match entries(node) {
        [(name, argument)] if name == "Ref" || name.starts_with("Fn::") => Some((name, argument)),
        _ => None,
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(template: &'a Template, inputs: &'a Inputs) -> Self {
        let (conditions, problems, wanted, needs) = Default::default();
        Self {
            template,
            inputs,
            known: None,
            conditions,
            depth: 0,
            fuel: FUEL,
            tank: FUEL,
            problems,
            wanted,
            needs,
        }
    }

    pub fn of_part(template: &'a Template, inputs: &'a Inputs, known: Known<'a>) -> Self {
        Self {
            known: Some(known),
            fuel: FUEL_OF_A_PART,
            tank: FUEL_OF_A_PART,
            ..Self::new(template, inputs)
        }
    }

    /// What is null, as `AWS::NoValue` is, is left out of lists and mappings.
    pub fn value(&mut self, node: &Node) -> Value {
        self.nested(node, |own| own.evaluate(node)).unwrap_or_else(unknown)
    }

    /// With the dynamic references that are facts put in.
    pub fn properties(&mut self, node: &Node) -> Value {
        let mut value = self.value(node);
        for text in values::strings(&mut value) {
            *text = self.pin(node, text);
        }
        value
    }

    pub(super) fn nested<T>(
        &mut self,
        at: &Node,
        work: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if self.depth > DEEPEST {
            return self.fail(at, "This is nested too deeply.");
        }
        self.spend(at, size_of::<Value>())?;
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    fn evaluate(&mut self, node: &Node) -> Option<Value> {
        if let Some((name, argument)) = function(node) {
            return self.call(name, argument);
        }
        match &node.kind {
            Kind::Null => Some(Value::Null),
            Kind::Text(text) if text.contains('\0') => self.fail(node, "This has a NUL character."),
            Kind::Text(text) => self.spend(node, text.len()).map(|()| literal(node)),
            Kind::List(items) => {
                Some(items.iter().map(|it| self.value(it)).filter(|it| !it.is_null()).collect())
            }
            Kind::Map(all) => {
                let mut members = Map::new();
                for (key, it) in all {
                    if key.starts_with("Fn::") {
                        return self
                            .fail(it, format_args!("{key} must be the only key of its mapping."));
                    }
                    self.spend(it, key.len())?;
                    members
                        .extend(Some((key.clone(), self.value(it))).filter(|it| !it.1.is_null()));
                }
                Some(members.into())
            }
        }
    }

    fn call(&mut self, name: &str, at: &Node) -> Option<Value> {
        match name {
            "Ref" => self.text(at).and_then(|name| self.reference(at, &name)),
            "Fn::Base64" => self.text(at).map(|text| dynamic::encode(&self.pin(at, &text)).into()),
            "Fn::Cidr" => self.cidr(at),
            "Fn::FindInMap" => self.find_in_map(at),
            "Fn::GetAZs" => {
                self.value(at);
                let zones = self.fact(at, Fact::All("AWS::EC2::AvailabilityZone::Name".into()))?;
                Some(zones.as_object()?.keys().cloned().collect())
            }
            "Fn::GetAtt" => {
                let path = match &at.kind {
                    Kind::List(_) => self.texts(at)?.join("."),
                    _ => self.text(at)?,
                };
                match path.split_once('.') {
                    Some((resource, attribute)) => self.attribute(at, resource, attribute),
                    None => self.fail(at, "Fn::GetAtt takes a resource and an attribute."),
                }
            }
            "Fn::GetStackOutput" => {
                let [stack, key] = ["StackName", "OutputName"].map(|name| match at.get(name) {
                    Some(node) => self.fixed(node),
                    None => self.fail(at, format_args!("Fn::GetStackOutput needs a {name}.")),
                });
                self.fact(at, Fact::Output(stack?, key?))
            }
            "Fn::If" => {
                let [condition, yes, no] = self.arguments(at, name)?;
                match self.condition(condition) {
                    Some(holds) => Some(self.value(if holds { yes } else { no })),
                    None => [yes, no].map(|it| self.value(it)).first().and(None),
                }
            }
            "Fn::ImportValue" => self.fixed(at).and_then(|name| self.fact(at, Fact::Export(name))),
            "Fn::Join" => {
                let [between, list] = self.arguments(at, name)?;
                let (between, list) = (self.text(between), self.texts(list)?);
                self.spend(at, between.as_ref()?.len().saturating_mul(list.len()))?;
                Some(list.join(&between?).into())
            }
            "Fn::Length" => self.list(at).map(|list| list.len().into()),
            "Fn::Select" => {
                let [position, list] = self.arguments(at, name)?;
                let (position, list) = (self.text(position), self.list(list)?);
                let (position, length) = (position?, list.len());
                let found = position.parse().ok().and_then(|it| list.into_iter().nth(it));
                found.or_else(|| {
                    self.fail(
                        at,
                        format_args!(
                            "Fn::Select cannot take item {position:.20} of a list of {length}."
                        ),
                    )
                })
            }
            "Fn::Split" => {
                let [between, whole] = self.arguments(at, name)?;
                let (between, whole) = (self.text(between), self.text(whole)?);
                let parts = whole.split(between.as_deref()?);
                self.spend(at, parts.clone().count() * size_of::<Value>())?;
                Some(parts.collect())
            }
            "Fn::Sub" => self.substitute(at),
            "Fn::ToJsonString" => {
                let json = Some(self.value(at)).filter(|it| !has_unknown(it))?.to_string();
                self.spend(at, json.len()).map(|()| json.into())
            }
            "Fn::RefAll" | "Fn::ValueOf" | "Fn::ValueOfAll" if self.known.is_none() => {
                self.inventory(name, at)
            }
            "Fn::Transform" => self.fail(at, "Homeport has no macros, so no Fn::Transform."),
            _ => {
                self.problems.add_unknown(
                    at,
                    (name, "a function that can be used here"),
                    FUNCTIONS.into_iter().filter(|it| *it != name),
                );
                None
            }
        }
    }

    pub(super) fn reference(&mut self, at: &Node, name: &str) -> Option<Value> {
        let Template { parameters, resources, .. } = self.template;
        if name == "AWS::NoValue" {
            Some(Value::Null)
        } else if parameters.contains_key(name) || PSEUDO_PARAMETERS.contains(&name) {
            self.copy(at, self.inputs.parameters.get(name)?)
        } else if resources.contains_key(name) {
            self.attribute(at, name, "Ref")
        } else {
            let known = parameters.keys().chain(resources.keys()).map(String::as_str);
            self.problems.add_unknown(
                at,
                (name, "a parameter or a resource"),
                known.chain(PSEUDO_PARAMETERS),
            );
            None
        }
    }

    fn attribute(&mut self, at: &Node, resource: &str, attribute: &str) -> Option<Value> {
        let template = self.template;
        let Some(node) = template.resources.get(resource) else {
            self.problems.add_unknown(
                at,
                (resource, "a resource"),
                template.resources.keys().map(String::as_str),
            );
            return None;
        };
        let Some(known) = self.known else {
            return self.fail(
                at,
                format_args!("This cannot depend on a resource, as it does on {resource}."),
            );
        };
        if let Some(own) = types::find(template.type_of(resource))
            && attribute != "Ref"
            && !own.attributes.split_whitespace().any(|it| it == attribute)
        {
            let what = format!("an attribute of {} that Homeport has", own.name);
            self.problems.add_unknown(at, (attribute, &what), own.attributes.split_whitespace());
            return None;
        }
        if self.is_present(node) == Some(false) {
            return self
                .fail(at, format_args!("This refers to {resource}, whose Condition is false."));
        }
        self.needs.insert(resource.to_owned());
        self.copy(at, &known(resource, attribute)?)
    }

    fn substitute(&mut self, at: &Node) -> Option<Value> {
        let (pattern, variables) = match &at.kind {
            Kind::List(one) if one.len() == 1 => (&one[0], Value::Null),
            Kind::List(_) => {
                self.arguments(at, "Fn::Sub").map(|[text, own]| (text, self.value(own)))?
            }
            _ => (at, Value::Null),
        };
        let pattern = self.text(pattern)?;
        let (mut rest, mut whole, mut is_known) = (pattern.as_str(), String::new(), true);
        while let Some((before, after)) = rest.split_once("${") {
            let Some((name, after)) = after.split_once('}') else { break };
            let value = match (name.strip_prefix('!'), name.trim()) {
                (Some(spelt), _) => Some(format!("${{{spelt}}}").into()),
                (_, name) if variables.get(name).is_some() => self.copy(at, &variables[name]),
                (_, name) => match name.split_once('.') {
                    Some((resource, attribute)) => self.attribute(at, resource, attribute),
                    None => self.reference(at, name),
                },
            };
            let value = value.and_then(|it| self.scalar(at, it));
            is_known &= value.is_some();
            whole.extend([before, &value.unwrap_or_default()]);
            rest = after;
        }
        is_known.then(|| (whole + rest).into())
    }

    fn find_in_map(&mut self, at: &Node) -> Option<Value> {
        let (path, default) = match at.list("").unwrap_or_default() {
            [a, b, c] => ([a, b, c], None),
            [a, b, c, last] if last.get("DefaultValue").is_some() => {
                ([a, b, c], last.get("DefaultValue"))
            }
            _ => return self.fail(at, "Fn::FindInMap takes a mapping and two keys."),
        };
        let [name, first, second] = path.map(|it| self.text(it));
        let mappings = &self.template.mappings;
        let Some(mapping) = mappings.get(name.as_ref()?) else {
            self.problems.add_unknown(
                at,
                (&name?, "a mapping"),
                mappings.keys().map(String::as_str),
            );
            return None;
        };
        let (name, first, second) = (name?, first?, second?);
        let row = mapping.get(&first);
        self.spend(at, entries(mapping).len() + row.map_or(0, |it| entries(it).len()))?;
        match row.and_then(|it| it.get(&second)).or(default) {
            Some(found) => Some(self.value(found)),
            None => self.fail(at, format_args!("The mapping {name} has no {first}.{second}.")),
        }
    }

    fn cidr(&mut self, at: &Node) -> Option<Value> {
        let [block, count, bits] = self.arguments(at, "Fn::Cidr")?.map(|it| self.text(it));
        let (block, count, bits) = (block?, count?, bits?);
        let blocks = || {
            let (whole, count) = (
                block.parse::<IpNet>().ok()?.trunc(),
                count.parse().ok().filter(|it| (1..=256).contains(it))?,
            );
            let parts =
                whole.subnets(whole.max_prefix_len().checked_sub(bits.parse().ok()?)?).ok()?;
            Some(Vec::from_iter(parts.take(count).map(|it| it.to_string())))
                .filter(|all| all.len() == count)
        };
        match blocks() {
            Some(all) => self.copy(at, &all.into()),
            None => self.fail(
                at,
                format_args!("Fn::Cidr cannot cut {count} blocks of {bits} bits from {block}."),
            ),
        }
    }

    fn pin(&mut self, at: &Node, text: &str) -> String {
        dynamic::substitute(text, |reference| {
            if !dynamic::is_valid(reference) {
                return self.fail(at, format_args!("A dynamic reference is to ssm, ssm-secure or secretsmanager, unlike {reference:.200}."));
            }
            // One that is absent may be of a parameter that the stack itself makes.
            let value = self.look_up(Fact::Reference(
                reference.strip_prefix("ssm:").and(Some(reference))?.to_owned(),
            ))?;
            self.copy(at, value.as_ref().ok()?).map(|it| values::text(&it))
        })
    }

    fn look_up(&mut self, fact: Fact) -> Option<&'a Result<Value, String>> {
        let found = self.inputs.facts.iter().find(|it| it.0 == fact).map(|it| &it.1);
        self.wanted.extend(found.is_none().then_some(fact));
        found
    }

    pub fn fact(&mut self, at: &Node, fact: Fact) -> Option<Value> {
        match self.look_up(fact)? {
            Ok(value) => self.copy(at, value),
            Err(why) => self.fail(at, why),
        }
    }

    /// A text that no resource has a part in.
    pub fn fixed(&mut self, node: &Node) -> Option<String> {
        self.without_resources(|own| own.text(node))
    }

    pub(super) fn without_resources<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.known.take();
        let outcome = work(self);
        self.known = known;
        outcome
    }

    pub fn text(&mut self, node: &Node) -> Option<String> {
        let value = self.value(node);
        self.scalar(node, value)
    }

    fn scalar(&mut self, at: &Node, value: Value) -> Option<String> {
        match value {
            Value::Array(_) | Value::Object(_) => {
                self.fail(at, "This must be a single value, not a list or a mapping.")
            }
            _ => (!is_unknown(&value)).then(|| values::text(&value)),
        }
    }

    pub(super) fn list(&mut self, node: &Node) -> Option<Vec<Value>> {
        match self.value(node) {
            Value::Array(items) => Some(items),
            other if is_unknown(&other) => None,
            _ => self.fail(node, "This must be a list."),
        }
    }

    pub(super) fn texts(&mut self, node: &Node) -> Option<Vec<String>> {
        self.list(node)?.into_iter().map(|it| self.scalar(node, it)).collect()
    }

    pub(super) fn arguments<'n, const N: usize>(
        &mut self,
        at: &'n Node,
        name: &str,
    ) -> Option<[&'n Node; N]> {
        match at.list("").ok().and_then(|all| <&[Node; N]>::try_from(all).ok()) {
            Some(all) => Some(all.each_ref()),
            None => self.fail(at, format_args!("{name} takes a list of {N}.")),
        }
    }

    fn copy(&mut self, at: &Node, value: &Value) -> Option<Value> {
        self.spend(at, 0)?;
        self.spend(at, weight(value)).map(|()| value.clone())
    }

    pub(super) fn spend(&mut self, at: &Node, bytes: usize) -> Option<()> {
        let had_some = self.fuel > 0;
        self.fuel = self.fuel.saturating_sub(bytes);
        match (had_some, self.fuel) {
            (true, 0) => {
                let most = self.tank >> 20;
                self.fail(at, format_args!("The template expands to more than {most} MiB here."))
            }
            (_, left) => (left > 0).then_some(()),
        }
    }

    pub(super) fn fail<T>(&mut self, at: &Node, message: impl Display) -> Option<T> {
        self.problems.add(at, message);
        None
    }
}
