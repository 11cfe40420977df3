//! A summary of many values, from which any statistic can be read.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::Invalid;

/// Each bin is this much wider than the last, so a percentile is right to within 2.5%.
const GROWTH: f64 = 1.05;
/// They span a factor of 17,000. Beyond that the lowest are merged.
const MOST_BINS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub count: f64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    /// In order. It is empty while all values are equal, or if they are not known one by one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bins: Vec<(i16, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub enum Statistic {
    SampleCount,
    Average,
    Sum,
    Minimum,
    Maximum,
    Percentile(f64),
}

impl Stats {
    pub fn of(value: f64, count: f64) -> Self {
        Self::summed(count, value * count, value, value)
    }

    pub fn summed(count: f64, sum: f64, min: f64, max: f64) -> Self {
        Self { count, sum, min, max, bins: Vec::new() }
    }

    pub fn merge(&mut self, other: &Self) {
        if self.count == 0.0 {
            return self.clone_from(other);
        } else if other.count == 0.0 {
            return;
        }
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        if min < max {
            self.bins.extend(self.only_bin());
            for (bin, count) in other.bins.iter().copied().chain(other.only_bin()) {
                match self.bins.binary_search_by_key(&bin, |it| it.0) {
                    Ok(at) => self.bins[at].1 += count,
                    Err(at) => self.bins.insert(at, (bin, count)),
                }
                if self.bins.len() > MOST_BINS {
                    self.bins[0].1 += self.bins.remove(0).1;
                }
            }
        }
        (self.count, self.sum) = (self.count + other.count, self.sum + other.sum);
        (self.min, self.max) = (min, max);
    }

    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
    fn only_bin(&self) -> Option<(i16, f64)> {
        (self.min == self.max).then(|| (self.min.log(GROWTH).round() as i16, self.count))
    }

    pub fn get(&self, statistic: Statistic) -> Option<f64> {
        let value = match statistic {
            _ if self.count == 0.0 => return None,
            Statistic::SampleCount => self.count,
            Statistic::Average => self.sum / self.count,
            Statistic::Sum => self.sum,
            Statistic::Minimum => self.min,
            Statistic::Maximum => self.max,
            Statistic::Percentile(_) if self.min == self.max => self.min,
            Statistic::Percentile(percent) => {
                let total: f64 = self.bins.iter().map(|it| it.1).sum();
                // As in CloudWatch, which has none for negative values or for summaries.
                if self.min < 0.0 || total < self.count * 0.999 {
                    return None;
                }
                let mut left = total * percent / 100.0;
                let found = self.bins.iter().find(|(_, count)| {
                    left -= count;
                    left <= 0.0
                });
                found.map_or(self.max, |it| GROWTH.powi(it.0.into())).max(self.min).min(self.max)
            }
        };
        value.is_finite().then_some(value)
    }
}

impl FromStr for Statistic {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = [Self::SampleCount, Self::Average, Self::Sum, Self::Minimum, Self::Maximum];
        let percent = text.strip_prefix('p').and_then(|it| it.parse().ok());
        let percentile = percent.filter(|it| (0.0..=100.0).contains(it)).map(Self::Percentile);
        plain.into_iter().find(|it| it.to_string() == text).or(percentile).ok_or_else(|| {
            Invalid(format!("Homeport does not support the statistic '{text:.60}'."))
        })
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percentile(percent) => write!(f, "p{percent}"),
            plain => write!(f, "{plain:?}"),
        }
    }
}
