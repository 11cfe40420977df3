//! ```text
//! any   = all { ("or" | "||") all }
//! all   = one { ("and" | "&&") one }
//! one   = ("not" | "!") one | "(" any ")" | subject operator [ value | "[" value { "," value } "]" ]
//! ```

use std::cmp::Ordering;

use regex_lite::{Regex, RegexBuilder};

use super::{Node, Subject, Test, version};
use crate::attributes::is_name_character;
use crate::{HealthStatus, Invalid, require};

const MOST_CHARACTERS: usize = 2000;
const DEEPEST: usize = 32;
/// Matching takes time in proportion to a pattern's compiled size, which repetition multiplies.
/// An expression's patterns share this equally.
const PATTERN_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Operator {
    Equals,
    Exists,
    In,
    Matches,
    Compares(fn(Ordering) -> bool),
}

/// Each with whether it is negated. One that begins another comes after it.
const OPERATORS: [(&[&str], Operator, bool); 12] = [
    (&["==", "equals"], Operator::Equals, false),
    (&["!=", "not_equals"], Operator::Equals, true),
    (&[">=", "greater_than_equal"], Operator::Compares(Ordering::is_ge), false),
    (&[">", "greater_than"], Operator::Compares(Ordering::is_gt), false),
    (&["<=", "less_than_equal"], Operator::Compares(Ordering::is_le), false),
    (&["<", "less_than"], Operator::Compares(Ordering::is_lt), false),
    (&["exists"], Operator::Exists, false),
    (&["!exists", "not_exists"], Operator::Exists, true),
    (&["in"], Operator::In, false),
    (&["!in", "not_in"], Operator::In, true),
    (&["=~", "matches"], Operator::Matches, false),
    (&["!~", "not_matches"], Operator::Matches, true),
];

type Result<T> = std::result::Result<T, Invalid>;

pub fn parse(text: &str) -> Result<Node> {
    require!(
        text.chars().nth(MOST_CHARACTERS).is_none(),
        "An expression can have at most {MOST_CHARACTERS} characters."
    );
    let mut parser = Parser { text, rest: text.trim_start() };
    let root = parser.any(0)?;
    if parser.rest.is_empty() { Ok(root) } else { Err(parser.expected("'and', 'or' or the end")) }
}

/// `rest` never starts with a space.
#[derive(Clone, Copy)]
struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Result<Node> {
        let mut nodes = vec![self.all(depth)?];
        while self.eat(&["or", "||"]) {
            nodes.push(self.all(depth)?);
        }
        Ok(Node::Any(nodes))
    }

    fn all(&mut self, depth: usize) -> Result<Node> {
        let mut nodes = vec![self.one(depth)?];
        while self.eat(&["and", "&&"]) {
            nodes.push(self.one(depth)?);
        }
        Ok(Node::All(nodes))
    }

    fn one(&mut self, depth: usize) -> Result<Node> {
        if depth > DEEPEST {
            return Err(self.expected(&format!("at most {DEEPEST} levels of nesting")));
        }
        if self.eat(&["not", "!"]) {
            return Ok(Node::Not(Box::new(self.one(depth + 1)?)));
        }
        if !self.eat(&["("]) {
            return self.comparison();
        }
        let inner = self.any(depth + 1)?;
        if self.eat(&[")"]) { Ok(inner) } else { Err(self.expected("'and', 'or' or ')'")) }
    }

    fn comparison(&mut self) -> Result<Node> {
        let (subject, before) = (self.subject()?, *self);
        let found = OPERATORS.iter().find(|(spellings, ..)| self.eat(spellings));
        let &(_, operator, is_negated) = found
            .ok_or_else(|| before.expected("an operator such as ==, !=, >=, in, =~ or exists"))?;
        let is_ordered = matches!(
            subject,
            Subject::AgentVersion | Subject::RegisteredAt | Subject::RunningTasksCount
        );
        let is_free = matches!(subject, Subject::Attribute(_) | Subject::TaskGroup);
        let test = match operator {
            Operator::Equals if subject == Subject::AgentVersion => {
                Test::Compares(Ordering::is_eq, self.value(&subject, "")?)
            }
            Operator::Equals => Test::OneOf(vec![self.value(&subject, "")?]),
            Operator::Compares(accepts) if is_ordered || is_free => {
                Test::Compares(accepts, self.value(&subject, "")?)
            }
            Operator::In if !is_ordered => Test::OneOf(self.list(&subject)?),
            Operator::Matches if !is_ordered => Test::Matches(self.pattern()?),
            Operator::Exists if is_free => Test::Exists,
            _ if is_ordered => {
                return Err(before.expected("==, !=, <, <=, > or >= for this subject"));
            }
            _ => return Err(before.expected("==, !=, in, !in, =~ or !~ for this subject")),
        };
        let node = Node::Test(subject, test);
        Ok(if is_negated { Node::Not(Box::new(node)) } else { node })
    }

    fn subject(&mut self) -> Result<Subject> {
        if self.eat(&["attribute:"]) {
            let length = self.rest.find(|c| !is_name_character(c)).unwrap_or(self.rest.len());
            return match length {
                0 => Err(self.expected("an attribute's name")),
                _ => Ok(Subject::Attribute(self.take(length).to_owned())),
            };
        }
        let subjects = [
            ("task:group", Subject::TaskGroup),
            ("agentConnected", Subject::AgentConnected),
            ("agentVersion", Subject::AgentVersion),
            ("containerRuntimeStatus", Subject::ContainerRuntimeStatus),
            ("ec2InstanceId", Subject::Ec2InstanceId),
            ("registeredAt", Subject::RegisteredAt),
            ("runningTasksCount", Subject::RunningTasksCount),
        ];
        let names = subjects.each_ref().map(|(name, _)| *name).join(", ");
        let found = subjects.into_iter().find(|(name, _)| self.eat(&[name]));
        found
            .map(|(_, subject)| subject)
            .ok_or_else(|| self.expected(&format!("attribute:NAME, {names}")))
    }

    fn list(&mut self, subject: &Subject) -> Result<Vec<String>> {
        if !self.eat(&["["]) {
            return Err(self.expected("a list like [a, b]"));
        }
        let mut values = vec![self.value(subject, ",]")?];
        while self.eat(&[","]) {
            values.push(self.value(subject, ",]")?);
        }
        if self.eat(&["]"]) { Ok(values) } else { Err(self.expected("',' or ']'")) }
    }

    /// Spelt as its subject will be, so that a value which can never match is refused.
    fn value(&mut self, subject: &Subject, also_ends_at: &str) -> Result<String> {
        let before = *self;
        let text = self.word(also_ends_at)?;
        let (value, expected) = match subject {
            Subject::AgentConnected => {
                (text.to_lowercase().parse::<bool>().ok().map(|b| b.to_string()), "true or false")
            }
            Subject::AgentVersion => {
                (version(text).map(|_| text.to_owned()), "a version like 1.20.0")
            }
            Subject::ContainerRuntimeStatus => (
                HealthStatus::parse(&text.to_uppercase()).map(|s| s.to_string()),
                "HEALTHY, UNHEALTHY or UNKNOWN",
            ),
            Subject::RegisteredAt => {
                (seconds(text).map(|s| s.to_string()), "a time like 2026-06-18T22:28:28Z")
            }
            Subject::RunningTasksCount => {
                (text.parse::<u32>().ok().map(|n| n.to_string()), "a whole number")
            }
            Subject::Attribute(_) | Subject::TaskGroup | Subject::Ec2InstanceId => {
                return Ok(text.to_owned());
            }
        };
        value.ok_or_else(|| before.expected(expected))
    }

    /// It must match the whole value.
    fn pattern(&mut self) -> Result<Regex> {
        let before = *self;
        let needs_quotes = || before.expected("quotes around a pattern that has parentheses");
        if self.rest.starts_with('(') {
            return Err(needs_quotes());
        }
        let pattern = self.word("")?;
        if self.rest.starts_with('(') {
            return Err(needs_quotes());
        }
        let patterns =
            self.text.matches('~').count() + self.text.to_lowercase().matches("matches").count();
        let compile = |text: &str| {
            RegexBuilder::new(text).size_limit(PATTERN_BYTES / patterns.max(2)).build()
        };
        // Alone first, so that it cannot close the group that anchors it.
        let compiled = compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")));
        compiled.map_err(|error| before.expected(&format!("a regular expression ({error})")))
    }

    fn word(&mut self, also_ends_at: &str) -> Result<&'a str> {
        if let Some(quote) = self.rest.chars().next().filter(|c| "'\"".contains(*c)) {
            let length = self.rest[1..]
                .find(quote)
                .ok_or_else(|| self.expected("a quote that is closed"))?;
            return Ok(&self.take(length + 2)[1..=length]);
        }
        let ends = |&(at, c): &(usize, char)| {
            let is_junction = ["&&", "||"].iter().any(|sign| self.rest[at..].starts_with(sign));
            // No value starts like an operator: `a === b` is a slip.
            let is_slip = at == 0 && "=<>~".contains(c);
            c.is_whitespace()
                || "()".contains(c)
                || also_ends_at.contains(c)
                || is_junction
                || is_slip
        };
        match self.rest.char_indices().find(ends).map_or(self.rest.len(), |(at, _)| at) {
            0 => Err(self.expected("a value")),
            length => Ok(self.take(length)),
        }
    }

    /// Words match in any case, and only whole.
    fn eat(&mut self, spellings: &[&str]) -> bool {
        let is_wordy = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let found = spellings.iter().find(|spelling| {
            self.rest.split_at_checked(spelling.len()).is_some_and(|(head, tail)| {
                head.eq_ignore_ascii_case(spelling)
                    && !(head.ends_with(is_wordy) && tail.starts_with(is_wordy))
            })
        });
        found.map(|spelling| self.take(spelling.len())).is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    fn expected(&self, what: &str) -> Invalid {
        let position = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        let found =
            self.rest.split_whitespace().next().map_or("the end".into(), |w| format!("'{w:.30}'"));
        Invalid(format!(
            "Invalid expression at character {position}: expected {what}, but found {found}."
        ))
    }
}

/// With no offset it is in UTC, and with no time it is midnight.
fn seconds(text: &str) -> Option<i64> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    text.parse::<jiff::Timestamp>().ok().or_else(in_utc).map(|time| time.as_second())
}
