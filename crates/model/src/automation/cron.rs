//! AWS's cron: minute, hour, day of the month, month, day of the week and year.

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime};

const MONTHS: &str = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC";
const WEEKDAYS: &str = "SUN MON TUE WED THU FRI SAT";

#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    minutes: Vec<i16>,
    hours: Vec<i16>,
    days: Days,
    months: Vec<i16>,
    years: Vec<i16>,
}

/// Sunday is 1.
#[derive(Clone, Debug, PartialEq)]
enum Days {
    OfMonth(Vec<i16>),
    BeforeLast(i16),
    /// The weekday that is nearest to a day, or to the last.
    Working(Option<i16>),
    OfWeek(Vec<i16>),
    Nth(i16, i16),
    LastOf(i16),
}

/// The part of the text that is wrong, and why.
pub type Fault<'t> = (&'t str, String);

struct Field(&'static str, RangeInclusive<i16>, &'static str);

const MINUTE: Field = Field("a minute", 0..=59, "");
const HOUR: Field = Field("an hour", 0..=23, "");
const DAY: Field = Field("a day of the month", 1..=31, "");
const MONTH: Field = Field("a month", 1..=12, MONTHS);
const WEEKDAY: Field = Field("a day of the week", 1..=7, WEEKDAYS);
const YEAR: Field = Field("a year", 1970..=2199, "");

impl Cron {
    pub fn parse(text: &str) -> Result<Self, Fault<'_>> {
        let fields = Vec::from_iter(text.split_whitespace());
        let [minutes, hours, days, months, weekdays, years] = fields[..] else {
            let why = "cron has six fields: minute, hour, day of the month, month, day of the week and year";
            return Err((fields.get(6).unwrap_or(&&text[text.len()..]), why.to_owned()));
        };
        Ok(Self {
            minutes: MINUTE.list(minutes)?,
            hours: HOUR.list(hours)?,
            days: Days::parse(days, weekdays)?,
            months: MONTH.list(months)?,
            years: YEAR.list(years)?,
        })
    }

    /// The first minute that it names, after `time`.
    pub fn after(&self, time: DateTime) -> Option<DateTime> {
        let small = |number: &i16| i8::try_from(*number).ok();
        let years = self.years.iter().filter(|year| **year >= time.year());
        let firsts = years.flat_map(|year| {
            self.months.iter().filter_map(|month| Date::new(*year, small(month)?, 1).ok())
        });
        let dates = firsts.filter(|first| first.last_of_month() >= time.date()).flat_map(|first| {
            let from = first.max(time.date());
            std::iter::successors(Some(from), |it| it.tomorrow().ok().filter(|it| it.day() > 1))
        });
        dates.filter(|date| self.days.contains(*date)).find_map(|date| {
            let hours = self.hours.iter().filter_map(small);
            let mut hours = hours.filter(|hour| date > time.date() || *hour >= time.hour());
            hours.find_map(|hour| {
                let minutes = self.minutes.iter().filter_map(small);
                minutes.map(|it| date.at(hour, it, 0, 0)).find(|it| *it > time)
            })
        })
    }
}

impl Days {
    fn parse<'t>(days: &'t str, weekdays: &'t str) -> Result<Self, Fault<'t>> {
        Ok(match (days, weekdays) {
            ("?", "?") => return Err((weekdays, "only one of the two days may be ?".to_owned())),
            ("L", "?") => Self::BeforeLast(0),
            ("LW", "?") => Self::Working(None),
            (_, "?") if let Some(count) = days.strip_prefix("L-") => {
                Self::BeforeLast(DAY.one(count)?)
            }
            (_, "?") if let Some(day) = days.strip_suffix('W') => {
                Self::Working(Some(DAY.one(day)?))
            }
            (_, "?") => Self::OfMonth(DAY.list(days)?),
            ("?", "L") => Self::OfWeek(vec![7]),
            ("?", _) if let Some(day) = weekdays.strip_suffix('L') => {
                Self::LastOf(WEEKDAY.one(day)?)
            }
            ("?", _) if let Some((day, week)) = weekdays.split_once('#') => {
                Self::Nth(WEEKDAY.one(day)?, Field("a week", 1..=5, "").one(week)?)
            }
            ("?", _) => Self::OfWeek(WEEKDAY.list(weekdays)?),
            _ => {
                return Err((weekdays, "the day of the month or of the week must be ?".to_owned()));
            }
        })
    }

    fn contains(&self, date: Date) -> bool {
        let (day, last) = (i16::from(date.day()), i16::from(date.days_in_month()));
        let weekday = i16::from(date.weekday().to_sunday_one_offset());
        match self {
            Self::OfMonth(all) => all.contains(&day),
            Self::BeforeLast(count) => day == last - count,
            Self::OfWeek(all) => all.contains(&weekday),
            Self::Nth(own, week) => weekday == *own && (day + 6) / 7 == *week,
            Self::LastOf(own) => weekday == *own && day + 7 > last,
            Self::Working(near) => {
                let near = near.unwrap_or(last);
                // It stays within the month.
                let shift = match (weekday - 1 + near - day).rem_euclid(7) {
                    0 if near == last => -2,
                    0 => 1,
                    6 if near == 1 => 2,
                    6 => -1,
                    _ => 0,
                };
                near <= last && day == near + shift
            }
        }
    }
}

impl Field {
    fn one<'t>(&self, text: &'t str) -> Result<i16, Fault<'t>> {
        let Self(what, range, names) = self;
        let named = names.split_whitespace().zip(1..).find(|it| it.0.eq_ignore_ascii_case(text));
        let number = named.map(|it| it.1).or(text.parse().ok()).filter(|it| range.contains(it));
        let why = || format!("{what} is from {} to {}", range.start(), range.end());
        number.ok_or_else(|| (text, why()))
    }

    /// In order. A range may go round, as FRI-MON does.
    fn list<'t>(&self, text: &'t str) -> Result<Vec<i16>, Fault<'t>> {
        let (least, most, mut all) = (*self.1.start(), *self.1.end(), Vec::new());
        for part in text.split(',') {
            let (range, step) = part.split_once('/').map_or((part, None), |it| (it.0, Some(it.1)));
            let (first, last) = match range.split_once('-') {
                _ if range == "*" => (least, most),
                Some((first, last)) => (self.one(first)?, self.one(last)?),
                None if step.is_some() => (self.one(range)?, most),
                None => (self.one(range)?, self.one(range)?),
            };
            let step = step.map(|it| Field("a step", 1..=most - least + 1, "").one(it));
            let step = step.transpose()?.unwrap_or(1).unsigned_abs().into();
            let round = (first..=most).chain(least..first);
            let length = (last - first).rem_euclid(most - least + 1).unsigned_abs() + 1;
            all.extend(round.take(length.into()).step_by(step));
        }
        all.sort_unstable();
        all.dedup();
        Ok(all)
    }
}
