//! What a template asks for, once its inputs are known.

use std::collections::{BTreeMap, BTreeSet};

use document::Node;
use serde_json::{Value, json};

use crate::order::{self, Subject};
use crate::records::{Output, Policy, Specification, Tags};
use crate::template::{
    Evaluator, Fact, Inputs, Known, Problems, Template, check_keys, each, literal, locate,
};
use crate::types::{self, Type};
use crate::values::{items, text, unknown};
use crate::{Result, SKIP_TAG, fit, helpers};

const RESOURCE_KEYS: [&str; 10] = [
    "Condition",
    "CreationPolicy",
    "DeletionPolicy",
    "DependsOn",
    "Metadata",
    "Properties",
    "Type",
    "UpdatePolicy",
    "UpdateReplacePolicy",
    "Version",
];

pub struct Plan {
    pub template: Template,
    pub inputs: Inputs,
    pub tags: Tags,
    /// Those whose condition is not false.
    pub resources: BTreeMap<String, Planned>,
    pub problems: Problems,
    /// The facts that `inputs` still lacks.
    pub wanted: BTreeSet<Fact>,
}

pub struct Planned {
    pub kind: String,
    pub needs: BTreeSet<String>,
    /// Its properties, as far as no resource has a part in them.
    pub outline: Value,
    /// Why nothing is made for it.
    pub stand_in: Option<String>,
    pub drains: bool,
}

/// What is wrong with a template whatever its inputs. Whether its types exist depends on those.
pub fn validate(text: &str) -> Result<Template> {
    let mut problems = Problems::default();
    let template = Template::read(text, &mut problems)?;
    problems.extend(check_references(&template));
    problems.into_result().and(Ok(template))
}

/// With nothing known, both sides of every `Fn::If` are looked at.
pub(crate) fn check_references(template: &Template) -> Problems {
    let inputs = Inputs::default();
    let mut evaluator = Evaluator::new(template, &inputs);
    if !template.is_extended {
        outline(&mut evaluator, template);
    }
    evaluator.problems
}

impl Plan {
    pub fn read(text: &str, inputs: Inputs, tags: Tags) -> Result<Self> {
        let mut problems = Problems::default();
        let template = Template::read(text, &mut problems)?;
        problems.extend(check_references(&template));
        let template = template.unroll(&inputs, &mut problems)?;
        let mut evaluator = Evaluator::new(&template, &inputs);
        let mut resources = outline(&mut evaluator, &template);
        check_existence(&mut evaluator, &template, &inputs);
        problems.extend(evaluator.problems);
        let wanted = evaluator.wanted;

        helpers::recognize(&mut resources);
        let skipped = tags.get(SKIP_TAG).map_or("", String::as_str);
        for (name, own) in &mut resources {
            if skipped.split([' ', ',']).any(|it| is_of(&own.kind, it)) {
                own.stand_in = Some(format!("Not created: {} is a type to skip.", own.kind));
            }
            if let Some(node) = template.resources.get(name).filter(|_| own.stand_in.is_none()) {
                check_resource(name, own, node, &mut problems);
            }
        }
        let subjects = subjects(&resources);
        for cycle in order::cycles(&subjects) {
            let path = Vec::from_iter(cycle.iter().chain(cycle.first()).map(|it| subjects[*it].0));
            let advice = match order::is_provider_trap(&subjects, &cycle) {
                true => {
                    " Take CapacityProviders out of the cluster, and attach them with an AWS::ECS::ClusterCapacityProviderAssociations."
                }
                false => "",
            };
            let at = template.resources.get(path[0]).unwrap_or(&template.root);
            problems.add(
                at,
                format_args!(
                    "Circular dependency between resources: {:.400}.{advice}",
                    path.join(" -> ")
                ),
            );
        }
        Ok(Self { template, inputs, tags, resources, problems, wanted })
    }

    pub(crate) fn subjects(&self) -> Vec<Subject<'_>> {
        subjects(&self.resources)
    }

    /// What one resource should be.
    pub fn specify(&self, name: &str, known: Known<'_>) -> Result<Specification> {
        let (Some(node), Some(own)) = (self.template.resources.get(name), self.resources.get(name))
        else {
            return Err(aws::Error::server(format!("{name} is not in the plan.")));
        };
        let mut evaluator = Evaluator::of_part(&self.template, &self.inputs, known);
        let mut part = |key| node.get(key).map(|it| evaluator.value(it)).unwrap_or_default();
        let mut specification = Specification {
            kind: own.kind.clone(),
            stand_in: own.stand_in.clone(),
            needs: own.needs.clone(),
            metadata: part("Metadata"),
            creation_policy: part("CreationPolicy"),
            update_policy: part("UpdatePolicy"),
            on_deletion: Policy::parse(&text(&part("DeletionPolicy"))).unwrap_or_default(),
            on_replacement: Policy::parse(&text(&part("UpdateReplacePolicy"))).unwrap_or_default(),
            properties: json!({}),
        };
        if let Some(kind) = specification.of_type() {
            specification.properties = properties(&mut evaluator, node);
            let mut added = self.tags.clone();
            added.remove(SKIP_TAG);
            added.extend(own.drains.then(|| ("homeport:drain".to_owned(), "true".to_owned())));
            if let Some(all) = specification
                .properties
                .as_object_mut()
                .filter(|_| kind.has_tags() && !added.is_empty())
            {
                all.insert(types::STACK_TAGS.to_owned(), json!(added));
            }
        }
        evaluator.problems.into_result().and(Ok(specification))
    }

    pub fn outputs(&self, known: Known<'_>) -> Result<Vec<Output>> {
        let mut evaluator = Evaluator::of_part(&self.template, &self.inputs, known);
        let all = outputs(&mut evaluator, &self.template);
        evaluator.problems.into_result().and(Ok(all))
    }

    /// The capability that the caller must acknowledge.
    pub fn capability(&self) -> Option<&'static str> {
        capability(&self.template, self.resources.keys())
    }
}

pub fn capability<'a>(
    template: &Template,
    names: impl Iterator<Item = &'a String>,
) -> Option<&'static str> {
    let of_iam = names.filter(|name| template.type_of(name).starts_with("AWS::IAM::"));
    let is_named = |name: &String| {
        let naming = types::find(template.type_of(name)).map_or("", |it| it.naming);
        template.resources.get(name).and_then(|it| it.get("Properties")?.get(naming)).is_some()
    };
    of_iam
        .map(is_named)
        .max()
        .map(|is_named| if is_named { "CAPABILITY_NAMED_IAM" } else { "CAPABILITY_IAM" })
}

/// `AWS::SNS` stands for all of its types. A tag's value cannot have a star.
fn is_of(kind: &str, pattern: &str) -> bool {
    !pattern.is_empty()
        && kind.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn subjects(all: &BTreeMap<String, Planned>) -> Vec<Subject<'_>> {
    all.iter().map(|(name, it)| (&**name, &*it.kind, &it.needs)).collect()
}

fn properties(evaluator: &mut Evaluator<'_>, resource: &Node) -> Value {
    let given = resource.get("Properties").map(|it| evaluator.properties(it));
    given.filter(|it| !it.is_null()).unwrap_or_else(|| json!({}))
}

fn outline(evaluator: &mut Evaluator<'_>, template: &Template) -> BTreeMap<String, Planned> {
    evaluator.check_conditions();
    evaluator.check_rules();
    evaluator.known = Some(&|_, _| None);
    let mut all = BTreeMap::new();
    for (name, node) in &template.resources {
        check_keys(node, "an attribute of a resource", &RESOURCE_KEYS, &mut evaluator.problems);
        if template.type_of(name).is_empty() {
            evaluator.problems.add(node, format_args!("{name} needs a Type."));
            continue;
        }
        if evaluator.is_present(node) == Some(false) {
            continue;
        }
        let outline = properties(evaluator, node);
        for key in ["CreationPolicy", "Metadata", "UpdatePolicy"] {
            node.get(key).map(|it| evaluator.value(it));
        }
        for policy in ["DeletionPolicy", "UpdateReplacePolicy"].iter().filter_map(|it| node.get(it))
        {
            if evaluator.fixed(policy).is_some_and(|it| Policy::parse(&it).is_none()) {
                evaluator
                    .problems
                    .add(policy, "This must be Delete, Retain or RetainExceptOnCreate.");
            }
        }
        let mut needs = std::mem::take(&mut evaluator.needs);
        for other in node.get("DependsOn").map(each).unwrap_or_default() {
            let needed = text(&literal(other));
            if !template.resources.contains_key(&needed) {
                evaluator.problems.add_unknown(
                    other,
                    (&needed, "a resource"),
                    template.resources.keys().map(String::as_str),
                );
            }
            needs.insert(needed);
        }
        let kind = template.type_of(name).to_owned();
        all.insert(name.clone(), Planned { kind, needs, outline, stand_in: None, drains: false });
    }
    outputs(evaluator, template);
    all
}

fn outputs(evaluator: &mut Evaluator<'_>, template: &Template) -> Vec<Output> {
    let mut all = Vec::<Output>::new();
    for (key, node) in &template.outputs {
        check_keys(
            node,
            "a part of an output",
            &["Condition", "Description", "Export", "Value"],
            &mut evaluator.problems,
        );
        if evaluator.is_present(node) == Some(false) {
            continue;
        }
        let (value, export) = (node.get("Value"), node.get("Export").map(|it| it.get("Name")));
        if value.is_none() || export.is_some_and(|it| it.is_none()) {
            evaluator.problems.add(node, "An output needs a Value, and its Export a Name.");
        }
        all.push(Output {
            key: key.clone(),
            value: value.and_then(|it| evaluator.text(it)).unwrap_or_else(|| text(&unknown())),
            description: node.get("Description").and_then(|it| evaluator.text(it)),
            export: export.flatten().and_then(|it| evaluator.fixed(it)),
        });
    }
    all
}

/// Of what a parameter such as an `AWS::EC2::VPC::Id` names.
fn check_existence(evaluator: &mut Evaluator<'_>, template: &Template, inputs: &Inputs) {
    for (name, own) in template.parameters.iter().filter(|it| crate::inputs::is_listed(&it.1.kind))
    {
        let Some(all) = evaluator.fact(&own.node, Fact::All(own.kind.clone())) else { continue };
        let given = inputs.parameters.get(name).map(items).unwrap_or_default();
        for id in given.iter().map(text).filter(|id| all.get(id).is_none()) {
            evaluator.problems.add(
                &own.node,
                format_args!("The parameter {name} names {id:?}, which does not exist."),
            );
        }
    }
}

fn check_resource(name: &str, own: &Planned, node: &Node, problems: &mut Problems) {
    let Some(kind) = types::find(&own.kind) else {
        let misspelt = types::all()
            .map(|it| it.name)
            .filter(|it| is_of(it, own.kind.rsplit_once("::").unwrap_or_default().0));
        let hint = misspelt
            .into_iter()
            .find(|it| document::is_typo(&own.kind, it))
            .map(|it| format!(" Did you mean {it}?"));
        let advice =
            format!(" To deploy without it, use --skip-type or the stack's tag {SKIP_TAG}.");
        let at = node.get("Type").unwrap_or(node);
        return problems.add(
            at,
            format_args!(
                "{name}: Homeport has no resource type {}.{}",
                own.kind,
                hint.unwrap_or(advice)
            ),
        );
    };
    let at = node.get("Properties").unwrap_or(node);
    for misfit in Type::check(kind, &own.outline) {
        problems.add(locate(at, &misfit.0), format_args!("{name}: {}.", fit::tell(&misfit)));
    }
    for policy in ["CreationPolicy", "UpdatePolicy"]
        .iter()
        .filter_map(|it| node.get(it))
        .filter(|_| kind.name != types::GROUP)
    {
        problems
            .add(policy, format_args!("{name}: only an Auto Scaling group can have this policy."));
    }
}
