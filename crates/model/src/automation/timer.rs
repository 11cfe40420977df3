//! When a schedule fires: `rate`, `cron` and `at`, in a time zone.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::cron::{Cron, Fault};
use crate::{Invalid, Timestamp, require};

/// A clock that goes back further was wrong, and waiting for it would stop every schedule.
const LONGEST_STEP_BACK: Duration = Duration::from_hours(3);
const MINUTE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Expression {
    text: String,
    form: Form,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Rate(Duration),
    Cron(Cron),
    At(DateTime),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timetable {
    pub expression: Expression,
    /// `None` is UTC.
    pub zone: Option<String>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}

/// A timetable, and how far it has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timer {
    pub timetable: Timetable,
    /// A time at which a rate fires.
    anchor: Timestamp,
    /// What the clock said when `next_at` was found.
    set_at: Timestamp,
    pub next_at: Option<Timestamp>,
}

/// All the firings that were due at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    /// `None` if even that is too old.
    pub latest: Option<Timestamp>,
    /// The first of those that are left out.
    pub missed_from: Option<Timestamp>,
}

impl FromStr for Expression {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(text.len() <= 256, "A schedule expression has at most 256 characters.");
        let form = Form::parse(text).map_err(|(part, why)| {
            let at = text[..part.as_ptr().addr() - text.as_ptr().addr()].chars().count() + 1;
            Invalid(format!("The schedule expression '{text}' is invalid at position {at}: {why}."))
        })?;
        Ok(Self { text: text.to_owned(), form })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Expression {
    pub fn is_once(&self) -> bool {
        matches!(self.form, Form::At(_))
    }
}

impl Form {
    fn parse(text: &str) -> Result<Self, Fault<'_>> {
        let unknown = || (text, "it begins with rate(, cron( or at(".to_owned());
        let (kind, rest) = text.split_once('(').ok_or_else(unknown)?;
        let unclosed = || (&text[text.len()..], "it ends with )".to_owned());
        let inside = rest.trim_end().strip_suffix(')').ok_or_else(unclosed)?.trim();
        match kind.trim() {
            "cron" => Cron::parse(inside).map(Self::Cron),
            "at" => DateTime::strptime("%Y-%m-%dT%H:%M:%S", inside)
                .map(Self::At)
                .map_err(|_| (inside, "a time looks like 2030-12-31T23:59:00".to_owned())),
            "rate" => {
                let digits = inside.find(|c: char| !c.is_ascii_digit()).unwrap_or(inside.len());
                let (count, unit) = (&inside[..digits], inside[digits..].trim_start());
                let count = count.parse::<u32>().ok().filter(|it| (1..=1_000_000).contains(it));
                let count = count.ok_or((inside, "a rate is from 1 to 1000000".to_owned()))?;
                let minutes = match unit.strip_suffix('s').unwrap_or(unit) {
                    "minute" => 1,
                    "hour" => 60,
                    "day" => 24 * 60,
                    _ => return Err((unit, "a rate is in minutes, hours or days".to_owned())),
                };
                Ok(Self::Rate(MINUTE * minutes * count))
            }
            _ => Err(unknown()),
        }
    }
}

impl Timetable {
    pub fn new(
        expression: &str,
        zone: Option<String>,
        (start, end): (Option<Timestamp>, Option<Timestamp>),
    ) -> Result<Self, Invalid> {
        let own = Self { expression: expression.parse()?, zone, start, end };
        let name = own.zone.as_deref().unwrap_or_default();
        require!(own.zone().is_some(), "'{name:.60}' is not a time zone, such as Europe/Paris.");
        require!(end.is_none() || start < end, "A schedule must start before it ends.");
        Ok(own)
    }

    /// From the binary's own database, so that every server agrees.
    fn zone(&self) -> Option<TimeZone> {
        let named = |name: &String| TimeZoneDatabase::bundled().get(name).ok();
        self.zone.as_ref().map_or(Some(TimeZone::UTC), named)
    }
}

impl Timer {
    /// A rate first fires at its start or, with none, at once if it `is_prompt`.
    pub fn new(timetable: Timetable, now: Timestamp, is_prompt: bool) -> Self {
        let anchor = timetable.start.unwrap_or(now);
        let mut timer = Self { timetable, anchor, set_at: now, next_at: None };
        let slack = match timer.timetable.expression.form {
            Form::At(_) => MINUTE,
            Form::Rate(_) if is_prompt => Duration::from_millis(1),
            Form::Rate(_) | Form::Cron(_) => Duration::ZERO,
        };
        timer.next_at = timer.after(now - slack);
        timer
    }

    /// Passes over whatever was due until now.
    pub fn resume(&mut self, now: Timestamp) {
        if self.next_at.is_some_and(|at| at <= now) {
            (self.set_at, self.next_at) = (now, self.after(now));
        }
    }

    /// Of several that are due, only the latest fires, and none that is older than `patience`.
    pub fn take(&mut self, now: Timestamp, patience: Duration) -> Option<Due> {
        let first = self.next_at.filter(|at| *at <= now)?;
        let oldest = Some(first).filter(|at| now - *at < patience).or(self.after(now - patience));
        let due = std::iter::successors(oldest, |at| self.after(*at));
        let latest = due.take_while(|at| *at <= now).last();
        self.resume(now);
        Some(Due { latest, missed_from: (latest != Some(first)).then_some(first) })
    }

    pub fn is_ahead(&self, now: Timestamp) -> bool {
        self.set_at - now > LONGEST_STEP_BACK && !self.timetable.expression.is_once()
    }

    /// Starts afresh if the clock has gone far back.
    pub fn rewind(&mut self, now: Timestamp) {
        if self.is_ahead(now) {
            (self.set_at, self.next_at) = (now, self.after(now));
        }
    }

    fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let Timetable { expression, start, end, .. } = &self.timetable;
        let zone = self.timetable.zone()?;
        let own = |it: jiff::Timestamp| Timestamp(it.as_millisecond());
        let from = start.map_or(time, |start| time.max(start - Duration::from_millis(1)));
        let next = match &expression.form {
            // As in AWS, it has no start and no end.
            Form::At(at) => return zone.to_timestamp(*at).ok().map(own).filter(|at| *at > time),
            Form::Rate(period) => {
                let period = i64::try_from(period.as_millis()).ok()?;
                let past = from.0.checked_sub(self.anchor.0)?.rem_euclid(period);
                Timestamp(from.0.checked_add(period - past)?)
            }
            Form::Cron(cron) => {
                let local = zone.to_datetime(jiff::Timestamp::from_millisecond(from.0).ok()?);
                let named = std::iter::successors(cron.after(local), |it| cron.after(*it));
                // A time that summer skips is skipped, and one that winter repeats counts once.
                let real = named.map(|it| zone.to_ambiguous_timestamp(it));
                let real = real.filter(|it| !matches!(it.offset(), AmbiguousOffset::Gap { .. }));
                real.filter_map(|it| it.earlier().ok()).map(own).find(|at| *at > from)?
            }
        };
        end.is_none_or(|end| next <= end).then_some(next)
    }
}
