//! Properties as the API wants them. Their names are mostly its own, but for their case.

use aws::shape::{Member, Shape};
use serde_json::{Map, Value, json};

use crate::values::{has_unknown, is_true, text};

/// Where a nested property is not named as its parameter is.
const ALIASES: [(&str, &str); 4] = [
    ("PlacementStrategies", "PlacementStrategy"),
    ("ProxyConfigurationProperties", "Properties"),
    ("RoleARN", "RoleArn"),
    ("TagList", "Tags"),
];

/// A path of names and positions, and what is wrong there.
pub type Misfit = (Vec<String>, String);

pub fn member(shape: &Shape, name: &str) -> Option<&'static Member> {
    let Shape::Structure(members) = shape else { return None };
    let named = |name: &str| members.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    named(name).or_else(|| named(ALIASES.iter().find(|(alias, _)| *alias == name)?.1))
}

/// What is not known yet passes.
pub fn fit(shape: &Shape, value: &Value) -> (Value, Vec<Misfit>) {
    let mut fitter = Fitter::default();
    (fitter.value(shape, value), fitter.misfits)
}

#[derive(Default)]
struct Fitter {
    path: Vec<String>,
    misfits: Vec<Misfit>,
}

impl Fitter {
    fn value(&mut self, shape: &Shape, value: &Value) -> Value {
        let is_late = |text: &String| has_unknown(value) || text.contains("{{resolve:");
        let fitted = match (shape, value) {
            (Shape::Document, _) | (_, Value::Null) => Ok(value.clone()),
            (Shape::Structure(members), Value::Object(given)) => {
                Ok(self.structure(shape, members, given))
            }
            (Shape::Map(own), Value::Object(given)) => {
                Ok(given.iter().map(|(key, it)| (key.clone(), self.at(key, own, it))).collect())
            }
            (Shape::List { item, .. }, Value::Array(given)) => Ok(given
                .iter()
                .enumerate()
                .map(|(at, it)| self.at(&at.to_string(), item, it))
                .collect()),
            // Policies and patterns are JSON within a string.
            (Shape::String, Value::Object(_)) => Ok(value.to_string().into()),
            (_, Value::String(text)) if is_late(text) => Ok(value.clone()),
            (Shape::Structure(_) | Shape::Map(_), _) => {
                Err("must be a mapping of names to values".into())
            }
            (Shape::List { .. }, _) => Err("must be a list".into()),
            (_, Value::Array(_) | Value::Object(_)) => Err("must be a single value".into()),
            _ => scalar(shape, value),
        };
        fitted.unwrap_or_else(|why| self.refuse(why))
    }

    fn structure(
        &mut self,
        shape: &Shape,
        members: &[Member],
        given: &Map<String, Value>,
    ) -> Value {
        let mut fitted = Map::new();
        for (name, value) in given.iter().filter(|(_, value)| !value.is_null()) {
            let Some(member) = member(shape, name) else {
                self.path.push(name.clone());
                self.refuse("is not a property".to_owned() + &hint(name, members));
                self.path.pop();
                continue;
            };
            let pair = |(key, value)| json!({"Key": key, "Value": value});
            let value = match (member.shape, value) {
                (Shape::List { .. }, Value::Object(tags)) if name == "Tags" => {
                    self.at(name, member.shape, &tags.iter().map(pair).collect())
                }
                _ => self.at(name, member.shape, value),
            };
            fitted.insert(member.name.to_owned(), value);
        }
        if let Some(absent) = members.iter().find(|it| it.required && !fitted.contains_key(it.name))
        {
            self.refuse(format!("needs {}", capitalized(absent.name)));
        }
        fitted.into()
    }

    fn at(&mut self, step: &str, shape: &Shape, value: &Value) -> Value {
        self.path.push(step.to_owned());
        let fitted = self.value(shape, value);
        self.path.pop();
        fitted
    }

    fn refuse(&mut self, why: String) -> Value {
        self.misfits.push((self.path.clone(), why));
        Value::Null
    }
}

fn scalar(shape: &Shape, value: &Value) -> Result<Value, String> {
    let text = text(value);
    let whole = text.trim().strip_suffix(".0").unwrap_or(text.trim());
    match shape {
        Shape::Boolean if is_true(value) => Ok(true.into()),
        Shape::Boolean if ["false", "no", "off"].contains(&&*text.to_lowercase()) => {
            Ok(false.into())
        }
        Shape::Boolean => Err("must be true or false".into()),
        Shape::Integer | Shape::Long => {
            whole.parse::<i64>().map(Into::into).map_err(|_| "must be a whole number".into())
        }
        Shape::Double => {
            let number = whole.parse().ok().and_then(serde_json::Number::from_f64);
            number.map(Into::into).ok_or_else(|| "must be a number".into())
        }
        Shape::Timestamp => match text.parse::<jiff::Timestamp>() {
            Ok(time) => Ok(time.as_second().into()),
            Err(_) => Err("must be a time, such as 2030-12-31T23:59:00Z".into()),
        },
        Shape::Enum(names) => match names.iter().find(|name| name.eq_ignore_ascii_case(&text)) {
            Some(name) => Ok((*name).into()),
            None if text.is_empty() => Ok(Value::Null),
            None => Err(format!("must be one of {:.300}", names.join(", "))),
        },
        _ => Ok(text.into()),
    }
}

fn hint(name: &str, members: &[Member]) -> String {
    let nearest = document::nearest(name, members.iter().map(|it| it.name));
    nearest.map(|it| format!(" (did you mean {}?)", capitalized(it))).unwrap_or_default()
}

fn capitalized(name: &str) -> String {
    let mut name = name.to_owned();
    name.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    name
}

/// As `A.B[0] must be a list`.
pub fn tell((path, why): &Misfit) -> String {
    let step = |it: &String| match it.parse::<usize>() {
        Ok(_) => format!("[{it}]"),
        Err(_) => format!(".{it:.100}"),
    };
    let path: String = path.iter().map(step).collect();
    format!("{} {why}", if path.is_empty() { "It" } else { path.trim_start_matches('.') })
}
