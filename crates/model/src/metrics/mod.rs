//! CloudWatch's vocabulary: metrics, their statistics, and queries.

mod math;
mod stats;

use std::collections::BTreeMap;

pub use math::Math;
use serde::{Deserialize, Serialize};
pub use stats::{Statistic, Stats};

use crate::{Invalid, require};

pub const ECS: &str = "AWS/ECS";
pub const CPU: &str = "CPUUtilization";
pub const MEMORY: &str = "MemoryUtilization";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    pub namespace: String,
    pub name: String,
    pub dimensions: BTreeMap<String, String>,
}

impl Metric {
    pub fn new(namespace: &str, name: &str, dimensions: &[(&str, &str)]) -> Self {
        let dimensions = dimensions.iter().map(|(a, b)| ((*a).to_owned(), (*b).to_owned()));
        Self { namespace: namespace.into(), name: name.into(), dimensions: dimensions.collect() }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        require!(self.dimensions.len() <= 30, "A metric has at most 30 dimensions.");
        let names = [&self.namespace, &self.name].into_iter().chain(self.dimensions.keys());
        for (text, most) in
            names.map(|it| (it, 255)).chain(self.dimensions.values().zip([1024; 30]))
        {
            require!(
                !text.trim().is_empty() && text.len() <= most && !text.contains(char::is_control),
                "'{text:.60}' is not a namespace, a name or a dimension, which have 1 to {most} printable characters."
            );
        }
        Ok(())
    }
}

/// A number for each period: one metric's statistic, or arithmetic on several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// Each comes after those that it uses, and the last is the result.
    parts: Vec<(String, Part)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Stat(MetricStat),
    Math(Math),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricStat {
    pub metric: Metric,
    pub statistic: Statistic,
    pub unit: Option<String>,
}

impl Query {
    const MOST_PARTS: usize = 30;

    pub fn of(stat: MetricStat) -> Self {
        Self { parts: vec![("m".to_owned(), Part::Stat(stat))] }
    }

    /// `result`, and those of `parts` that it uses.
    pub fn new(parts: &BTreeMap<String, Part>, result: &str) -> Result<Self, Invalid> {
        let mut query = Self { parts: Vec::new() };
        query.gather(parts, result, 0).and(Ok(query))
    }

    fn gather(
        &mut self,
        parts: &BTreeMap<String, Part>,
        id: &str,
        depth: usize,
    ) -> Result<(), Invalid> {
        if self.parts.iter().any(|(known, _)| known == id) {
            return Ok(());
        }
        require!(
            depth.max(self.parts.len()) < Self::MOST_PARTS,
            "The expression '{id}' uses itself, or more than {} others.",
            Self::MOST_PARTS
        );
        let part = parts.get(id).ok_or_else(|| Invalid(format!("No query has the Id '{id}'.")))?;
        if let Part::Math(math) = part {
            math.ids().into_iter().try_for_each(|id| self.gather(parts, id, depth + 1))?;
        }
        self.parts.push((id.to_owned(), part.clone()));
        Ok(())
    }

    pub fn stats(&self) -> impl Iterator<Item = (&str, &MetricStat)> {
        self.parts.iter().filter_map(|(id, part)| match part {
            Part::Stat(stat) => Some((id.as_str(), stat)),
            Part::Math(_) => None,
        })
    }

    /// For one period. `stat` gives the value of each of `stats`, by its id.
    pub fn value(&self, stat: impl Fn(&str) -> Option<f64>) -> Option<f64> {
        let (mut known, mut last) = (BTreeMap::new(), None);
        for (id, part) in &self.parts {
            last = match part {
                Part::Stat(_) => stat(id),
                Part::Math(math) => math.value(&known),
            };
            known.extend(last.map(|value| (id.as_str(), value)));
        }
        last
    }
}

/// For people.
pub fn spelt(value: f64) -> String {
    ((value * 1000.0).round() / 1000.0).to_string()
}
