//! A request, a reply or a resource as it stands in an event.

use serde_json::Value;

use crate::EpochSeconds;
use crate::shape::Shape;

const HIDDEN: &str = "HIDDEN_DUE_TO_SECURITY_REASONS";

/// Times are written out, and names begin in lower case. `is_secret` is asked of each member.
pub fn for_event(shape: &Shape, value: &mut Value, is_secret: &dyn Fn(&str) -> bool) {
    match (shape, &mut *value) {
        (Shape::Timestamp, Value::Number(seconds)) => {
            let millis = EpochSeconds(seconds.as_f64().unwrap_or_default()).millis();
            *value =
                format!("{:.3}", jiff::Timestamp::from_millisecond(millis).unwrap_or_default())
                    .into();
        }
        (Shape::List { item, .. }, Value::Array(items)) => {
            items.iter_mut().for_each(|it| for_event(item, it, is_secret));
        }
        (Shape::Map(own), Value::Object(entries)) => {
            entries.values_mut().for_each(|it| for_event(own, it, is_secret));
        }
        (Shape::Structure(_), Value::Object(members)) => {
            for (name, it) in members.iter_mut() {
                match is_secret(name) {
                    true => *it = HIDDEN.into(),
                    false => for_event(shape.at(name), it, is_secret),
                }
            }
            if members.keys().any(|name| name.starts_with(char::is_uppercase)) {
                let lower = |(mut name, it): (String, Value)| {
                    name.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
                    (name, it)
                };
                *members = std::mem::take(members).into_iter().map(lower).collect();
            }
        }
        _ => {}
    }
}
