//! Conditions and rules. `None` is "not known".

use std::collections::BTreeSet;

use document::Node;
use serde_json::Value;

use super::functions::function;
use super::{Evaluator, Fact, check_keys, each, literal};
use crate::values::{has_unknown, is_same, items, text};

impl Evaluator<'_> {
    /// Of a resource or an output.
    pub fn is_present(&mut self, node: &Node) -> Option<bool> {
        node.get("Condition").map_or(Some(true), |name| self.condition(name))
    }

    pub fn check_conditions(&mut self) {
        for (name, node) in &self.template.conditions {
            self.named(node, name);
        }
    }

    pub fn check_rules(&mut self) {
        for (name, rule) in &self.template.rules {
            check_keys(
                rule,
                "a part of a rule",
                &["Assertions", "RuleCondition"],
                &mut self.problems,
            );
            let applies = rule.get("RuleCondition").map_or(Some(true), |it| self.test(it));
            for assertion in rule.get("Assertions").map(each).unwrap_or_default() {
                let holds = match assertion.get("Assert") {
                    Some(test) => self.test(test),
                    None => self.fail(assertion, "An assertion needs an Assert."),
                };
                if (applies, holds) == (Some(true), Some(false)) {
                    let why = assertion
                        .get("AssertDescription")
                        .map(|it| format!(": {}", text(&literal(it))));
                    self.problems.add(
                        assertion,
                        format_args!(
                            "The parameters break the rule {name}{}",
                            why.unwrap_or(".".into())
                        ),
                    );
                }
            }
        }
    }

    pub(super) fn condition(&mut self, name: &Node) -> Option<bool> {
        match name.text("") {
            Ok(text) => self.named(name, text),
            Err(_) => self.fail(name, "This must be the name of a condition."),
        }
    }

    fn named(&mut self, at: &Node, name: &str) -> Option<bool> {
        let all = &self.template.conditions;
        match (self.conditions.get(name), all.get(name)) {
            (Some(Some(settled)), _) => *settled,
            (Some(None), _) => {
                self.fail(at, format_args!("The condition {name} depends on itself."))
            }
            (None, Some(node)) => {
                self.conditions.insert(name.to_owned(), None);
                let holds = self.without_resources(|own| own.test(node));
                self.conditions.insert(name.to_owned(), Some(holds));
                holds
            }
            (None, None) => {
                self.problems.add_unknown(
                    at,
                    (name, "a condition"),
                    all.keys().map(String::as_str),
                );
                None
            }
        }
    }

    fn test(&mut self, node: &Node) -> Option<bool> {
        self.nested(node, |own| match (node.get("Condition"), function(node)) {
            (Some(name), _) => own.condition(name),
            (_, Some((name @ ("Fn::And" | "Fn::Or"), at))) => {
                let all = Vec::from_iter(each(at).iter().map(|it| own.test(it)));
                let all: Vec<bool> = all.into_iter().collect::<Option<_>>()?;
                Some(if name == "Fn::And" { !all.contains(&false) } else { all.contains(&true) })
            }
            (_, Some((name @ "Fn::Not", at))) => {
                own.arguments(at, name).and_then(|[it]| Some(!own.test(it)?))
            }
            (
                _,
                Some((
                    name @ ("Fn::Equals"
                    | "Fn::Contains"
                    | "Fn::EachMemberEquals"
                    | "Fn::EachMemberIn"),
                    at,
                )),
            ) => {
                let [a, b] = own.arguments(at, name)?.map(|it| own.value(it));
                (!has_unknown(&a) && !has_unknown(&b)).then(|| compare(name, &a, &b))
            }
            _ => match own.text(node)?.parse() {
                Ok(holds) => Some(holds),
                Err(_) => own.fail(node, "This must be true or false, as Fn::Equals is."),
            },
        })
    }

    /// The functions with which rules look at the account.
    pub(super) fn inventory(&mut self, name: &str, at: &Node) -> Option<Value> {
        if name == "Fn::RefAll" {
            let all = self.text(at).and_then(|kind| self.fact(at, Fact::All(kind)))?;
            return Some(all.as_object()?.keys().cloned().collect());
        }
        let [subject, attribute] = self.arguments(at, name)?.map(|it| self.text(it));
        let (subject, attribute) = (subject?, attribute?);
        let ids = if name == "Fn::ValueOf" { Some(self.reference(at, &subject)?) } else { None };
        let parameter = self.template.parameters.get(&subject);
        let all = self.fact(at, Fact::All(parameter.map_or(subject, |it| it.kind.clone())))?;
        let of = |own: &Value| own.get(&attribute).cloned().unwrap_or_else(|| "".into());
        match &ids {
            None => Some(all.as_object()?.values().map(of).collect()),
            Some(Value::Array(ids)) => Some(ids.iter().map(|id| of(&all[text(id)])).collect()),
            Some(id) => Some(of(&all[text(id)])),
        }
    }
}

fn compare(name: &str, a: &Value, b: &Value) -> bool {
    let set = |value| BTreeSet::from_iter(items(value).iter().map(text));
    match name {
        "Fn::Contains" => set(a).is_superset(&set(b)),
        "Fn::EachMemberEquals" | "Fn::EachMemberIn" => set(a).is_subset(&set(b)),
        _ => is_same(a, b),
    }
}
