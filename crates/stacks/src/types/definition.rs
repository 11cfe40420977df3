//! What a resource type declares. Lists of names are between spaces.

use aws::shape::Shape;
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::context::Context;
use crate::fit::{Misfit, fit, member};
use crate::values::{at, has_unknown, is_blank, is_same, is_unknown};
use crate::{Call, Result};

pub type Step = for<'a> fn(&'a mut Context) -> BoxFuture<'a, Result<()>>;

pub type Holds = fn(&str, &Value) -> Vec<String>;

const TAGS: Shape = shape!([Key; Value]);

pub struct Type {
    pub name: &'static str,
    /// The call that makes it.
    pub request: Call,
    /// The properties that are parameters of that call. `A=B` is the property A as the parameter B.
    pub passed: &'static str,
    /// Those that its steps deal with, some of which have shapes.
    pub own: &'static str,
    pub shapes: &'static [(&'static str, &'static Shape)],
    /// Those of AWS that can only be blank here, as the call's other parameters can.
    pub refused: &'static str,
    pub required: &'static str,
    /// Those whose change makes a new resource: paths, `A?` unless A is taken away, or `*` for all.
    pub replacing: &'static str,
    /// The property that names it.
    pub naming: &'static str,
    pub longest_name: usize,
    pub attributes: &'static str,
    /// Each is a property, and an attribute that changes with it in an update in place.
    pub following: &'static [(&'static str, &'static str)],
    /// The path of what it holds for itself alone. A new logical id with the same takes it over.
    pub claim: &'static str,
    /// From its id and its properties, the policies, rules and the like that another resource could declare too.
    pub holds: Option<Holds>,
    /// The types that it is created after and deleted before, since templates leave that to AWS's slowness.
    pub after: &'static [&'static str],
    pub tagging: Option<Tagging>,
    pub create: Step,
    pub update: Step,
    /// In the clean-up, if an update left it `is_unfinished`.
    pub finish: Step,
    pub delete: Step,
}

pub struct Tagging {
    pub add: Call,
    pub remove: Call,
    /// The parameters that name the resource.
    pub target: fn(&Context) -> Value,
}

impl Type {
    pub(super) const PLAIN: Self = Self {
        name: "",
        request: Call::of::<aws::sts::GetCallerIdentity>(),
        passed: "",
        own: "",
        shapes: &[],
        refused: "",
        required: "",
        replacing: "",
        naming: "",
        longest_name: 128,
        attributes: "",
        following: &[],
        claim: "",
        holds: None,
        after: &[],
        tagging: None,
        create: step!(nothing),
        update: step!(nothing),
        finish: step!(nothing),
        delete: step!(nothing),
    };

    pub fn has_tags(&self) -> bool {
        self.tagging.is_some() || words(self.own).any(|it| it == "Tags")
    }

    pub fn properties(&self) -> impl Iterator<Item = &'static str> {
        let passed = words(self.passed).filter_map(|it| it.split('=').next());
        let tags = self
            .tagging
            .as_ref()
            .filter(|_| !self.passed.contains("TagSpecifications"))
            .map(|_| "Tags");
        passed.chain(words(self.own)).chain(self.shapes.iter().map(|it| it.0)).chain(tags)
    }

    pub fn check(&self, properties: &Value) -> Vec<Misfit> {
        let Some(given) = properties.as_object() else {
            return Vec::from_iter(
                (!is_unknown(properties))
                    .then(|| (Vec::new(), "needs a mapping as its Properties".to_owned())),
            );
        };
        let absent = words(self.required).filter(|it| !given.contains_key(*it));
        let mut all =
            Vec::from_iter(absent.map(|it| (vec![it.to_owned()], "is required".to_owned())));
        for (name, value) in given {
            let faults = self.check_property(name, value);
            all.extend(
                faults.into_iter().map(|(path, why)| ([vec![name.clone()], path].concat(), why)),
            );
        }
        all
    }

    fn check_property(&self, name: &str, value: &Value) -> Vec<Misfit> {
        let refusal = |why: String| vec![(Vec::new(), why)];
        if self.properties().any(|it| it == name) {
            let pairs = words(self.passed).map(|it| it.split_once('=').unwrap_or((it, it)));
            let passed = pairs
                .filter(|it| it.0 == name)
                .find_map(|it| Some(member(self.request.input, it.1)?.shape));
            let own = self.shapes.iter().find(|it| it.0 == name).map(|it| it.1);
            let shape = own.or(passed).or((name == "Tags" && value.is_array()).then_some(&TAGS));
            return shape.map(|it| fit(it, value).1).unwrap_or_default();
        }
        let is_parameter =
            member(self.request.input, name).is_some_and(|it| it.name.get(1..) == name.get(1..));
        if is_parameter || words(self.refused).any(|it| it == name) {
            return if is_blank(value) {
                Vec::new()
            } else {
                refusal("is not supported by Homeport".to_owned())
            };
        }
        let hint =
            document::nearest(name, self.properties()).map(|it| format!(" (did you mean {it}?)"));
        refusal(format!(
            "is not a property of {} that Homeport has{}",
            self.name,
            hint.unwrap_or_default()
        ))
    }

    /// For a property that has changed.
    pub fn is_replaced_by(&self, name: &str, had: &Value, wanted: &Value) -> bool {
        words(self.replacing).any(|path| match path.strip_suffix('?') {
            Some(path) => {
                path == name && !wanted[name].is_null() && !is_same(&had[name], &wanted[name])
            }
            None if path == "*" => {
                !is_same(&had[name], &wanted[name]) && !words(self.own).any(|it| it == name)
            }
            None if path.split('/').next() != Some(name) => false,
            None => has_unknown(at(wanted, path)) || !is_same(at(had, path), at(wanted, path)),
        })
    }

    pub fn attributes_in_doubt(&self, changed: &[&str]) -> Vec<&'static str> {
        self.following.iter().filter(|it| changed.contains(&it.0)).map(|it| it.1).collect()
    }
}

fn words(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split_whitespace()
}

async fn nothing(_: &mut Context) -> Result<()> {
    Ok(())
}

#[test]
fn every_name_that_a_type_declares_exists() {
    for own in super::all() {
        for parameter in words(own.passed).filter_map(|it| it.rsplit('=').next()) {
            assert!(member(own.request.input, parameter).is_some(), "{}: {parameter}", own.name);
        }
        let paths =
            [own.required, own.replacing, own.naming, own.claim].into_iter().flat_map(words);
        for name in paths.filter_map(|it| it.split(['/', '?']).next()).filter(|it| *it != "*") {
            assert!(own.properties().any(|it| it == name), "{}: {name}", own.name);
        }
        assert!(own.after.iter().all(|it| super::find(it).is_some()), "{}", own.name);
    }
}
