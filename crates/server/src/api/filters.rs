//! The `Filters` of EC2 and Auto Scaling.

use model::capacity::Ec2Tags;
use model::iam::Pattern;
use serde::{Deserialize, Serialize};

use super::ecs::parameters::convert;
use super::errors::{Result, invalid, unsupported};

const MOST_VALUES: usize = 200;
const LONGEST_VALUE: usize = 256;

/// What each filter's name asks of a `T`. Several values are on a line each.
pub type Facts<T> = [(&'static str, fn(&T) -> Option<String>)];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Filter {
    name: String,
    values: Vec<String>,
}

pub struct Filters<'a, T> {
    filters: Vec<Filter>,
    facts: &'a Facts<T>,
    tags: Option<fn(&T) -> &Ec2Tags>,
}

impl<'a, T> Filters<'a, T> {
    /// With `tags`, there are also `tag:KEY`, `tag-key` and `tag-value`.
    pub fn new(
        given: &Option<Vec<impl Serialize>>,
        facts: &'a Facts<T>,
        tags: Option<fn(&T) -> &Ec2Tags>,
    ) -> Result<Self> {
        let filters = convert::<Option<Vec<Filter>>>(given)?.unwrap_or_default();
        let mut values = filters.iter().flat_map(|filter| &filter.values).enumerate();
        if values.any(|(position, value)| position == MOST_VALUES || value.len() > LONGEST_VALUE) {
            return Err(invalid(format!(
                "Filters can have {MOST_VALUES} values, each of {LONGEST_VALUE} characters, at most."
            )));
        }
        for Filter { name, .. } in &filters {
            let is_of_tags = name.starts_with("tag:") || name == "tag-key" || name == "tag-value";
            if !(is_of_tags && tags.is_some()) && facts.iter().all(|(known, _)| known != name) {
                return Err(unsupported(format_args!("the filter '{name}'")));
            }
        }
        Ok(Self { filters, facts, tags })
    }

    pub fn pass(&self, item: &T) -> bool {
        self.filters.iter().all(|Filter { name, values }| {
            let is_wanted =
                |text: &String| values.iter().any(|pattern| Pattern::plain(pattern).matches(text));
            let fact = self.facts.iter().find(|(known, _)| known == name);
            match (fact, self.tags.map(|tags| tags(item)), name.strip_prefix("tag:")) {
                (Some((_, fact)), ..) => fact(item)
                    .is_some_and(|all| all.split('\n').any(|it| is_wanted(&it.to_owned()))),
                (_, Some(tags), Some(key)) => tags.get(key).is_some_and(is_wanted),
                (_, Some(tags), None) if name == "tag-key" => tags.keys().any(is_wanted),
                (_, tags, _) => tags.is_some_and(|tags| tags.values().any(is_wanted)),
            }
        })
    }
}

/// Whether a list of names, which may be absent or empty to mean all, has this one.
pub fn is_listed(names: &Option<Vec<String>>, name: &str) -> bool {
    names.as_ref().is_none_or(|names| names.is_empty() || names.iter().any(|each| each == name))
}

#[test]
fn wildcards_match_as_in_ec2() {
    let patterns = ["web", "web*", "*-1", "w?b*1", "*", "?", "", "web-1?"];
    assert_eq!(
        patterns.map(|each| Pattern::plain(each).matches("web-1")).map(u8::from),
        [0, 1, 1, 1, 1, 0, 0, 0]
    );
}
