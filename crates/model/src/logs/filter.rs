//! FilterLogEvents' patterns: terms, `%regular expressions%`, and `{ $.json = tests }`.

use std::str::FromStr;

use regex_lite::Regex;
use serde_json::Value;

use crate::{Invalid, require};

const LONGEST: usize = 1024;
const DEEPEST: u8 = 32;

#[derive(Debug)]
pub struct FilterPattern(Kind);

#[derive(Debug)]
enum Kind {
    Terms { all: Vec<Regex>, any: Vec<Regex>, none: Vec<Regex> },
    Json(Test),
}

#[derive(Debug)]
enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    /// `*` in a path is any member or item.
    Field(Vec<String>, Check),
}

#[derive(Debug)]
enum Check {
    Absent,
    Is(Value),
    Text { pattern: Regex, is_wanted: bool },
    Number(&'static str, f64),
}

impl FilterPattern {
    pub fn matches(&self, message: &str) -> bool {
        let has = |term: &Regex| term.is_match(message);
        match &self.0 {
            // As in CloudWatch, optional terms count only when there are no others.
            Kind::Terms { all, any, none } if all.is_empty() && none.is_empty() => {
                any.is_empty() || any.iter().any(has)
            }
            Kind::Terms { all, none, .. } => all.iter().all(has) && !none.iter().any(has),
            Kind::Json(test) => serde_json::from_str(message).is_ok_and(|json| test.holds(&json)),
        }
    }
}

impl Test {
    fn holds(&self, json: &Value) -> bool {
        match self {
            Self::All(tests) => tests.iter().all(|test| test.holds(json)),
            Self::Any(tests) => tests.iter().any(|test| test.holds(json)),
            Self::Field(path, Check::Absent) => !any_at(json, path, &|_| true),
            Self::Field(path, check) => any_at(json, path, &|value| check.passes(value)),
        }
    }
}

fn any_at(json: &Value, path: &[String], passes: &dyn Fn(&Value) -> bool) -> bool {
    let Some((step, rest)) = path.split_first() else { return passes(json) };
    let deeper = |value| any_at(value, rest, passes);
    match json {
        Value::Array(items) if step == "*" => items.iter().any(deeper),
        Value::Object(members) if step == "*" => members.values().any(deeper),
        Value::Array(items) => {
            step.parse().ok().and_then(|at: usize| items.get(at)).is_some_and(deeper)
        }
        _ => json.get(step).is_some_and(deeper),
    }
}

impl Check {
    fn passes(&self, value: &Value) -> bool {
        let text = || value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match self {
            Self::Absent => false,
            Self::Is(wanted) => value == wanted,
            Self::Text { pattern, is_wanted } => pattern.is_match(&text()) == *is_wanted,
            Self::Number(operator, other) => text().parse().is_ok_and(|own: f64| match *operator {
                "=" => own == *other,
                "!=" => own != *other,
                "<" => own < *other,
                "<=" => own <= *other,
                ">" => own > *other,
                _ => own >= *other,
            }),
        }
    }
}

impl FromStr for FilterPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(text.len() <= LONGEST, "filterPattern can have at most {LONGEST} characters.");
        let mut parser = Parser(text);
        require!(
            !parser.eat("["),
            "Homeport does not support [space-delimited] patterns. To find a bracket, quote it."
        );
        if !parser.eat("{") {
            return parser.terms().map(Self);
        }
        let test = parser.either(0)?;
        parser.expect("}")?;
        require!(parser.0.trim().is_empty(), "filterPattern goes on after its closing brace.");
        Ok(Self(Kind::Json(test)))
    }
}

/// Holds what is left to read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn terms(&mut self) -> Result<Kind, Invalid> {
        let (mut all, mut any, mut none) = (Vec::new(), Vec::new(), Vec::new());
        while !self.0.trim().is_empty() {
            let list = match () {
                () if self.eat("?") => &mut any,
                () if self.eat("-") => &mut none,
                () => &mut all,
            };
            let pattern = match self.between('%')? {
                Some(pattern) => pattern,
                None => regex_lite::escape(&self.text("")?),
            };
            list.push(regex(&pattern)?);
        }
        Ok(Kind::Terms { all, any, none })
    }

    fn either(&mut self, depth: u8) -> Result<Test, Invalid> {
        require!(depth < DEEPEST, "filterPattern is nested more than {DEEPEST} deep.");
        let mut any = Vec::new();
        while any.is_empty() || self.eat("||") {
            let mut all = Vec::new();
            while all.is_empty() || self.eat("&&") {
                all.push(match self.eat("(") {
                    true => self.either(depth + 1).and_then(|t| self.expect(")").and(Ok(t)))?,
                    false => self.field()?,
                });
            }
            any.push(Test::All(all));
        }
        Ok(Test::Any(any))
    }

    fn field(&mut self) -> Result<Test, Invalid> {
        self.expect("$")?;
        let steps = self.word("=!<>})").split(['.', '[', ']']).filter(|step| !step.is_empty());
        let path = steps.map(str::to_owned).collect();
        if self.eat("NOT") {
            return self.expect("EXISTS").and(Ok(Test::Field(path, Check::Absent)));
        }
        if self.eat("IS") {
            let value = self.word("})&|").to_lowercase().parse().ok();
            let value = value.filter(|value: &Value| value.is_null() || value.is_boolean());
            let value = value.ok_or_else(|| self.wanting("TRUE, FALSE or NULL"))?;
            return Ok(Test::Field(path, Check::Is(value)));
        }
        let operator = ["!=", "<=", ">=", "=", "<", ">"].into_iter().find(|each| self.eat(each));
        let operator = operator.ok_or_else(|| self.wanting("a comparison"))?;
        let pattern = match self.between('%')? {
            Some(pattern) => pattern,
            None => {
                let text = self.text("})&|")?;
                if let Some(number) = text.parse().ok().filter(|n: &f64| n.is_finite()) {
                    return Ok(Test::Field(path, Check::Number(operator, number)));
                }
                format!("(?s)^{}$", regex_lite::escape(&text).replace(r"\*", ".*"))
            }
        };
        require!(["=", "!="].contains(&operator), "In filterPattern, {operator} needs a number.");
        Ok(Test::Field(path, Check::Text { pattern: regex(&pattern)?, is_wanted: operator == "=" }))
    }

    fn text(&mut self, ends: &str) -> Result<String, Invalid> {
        match self.between('"')? {
            Some(quoted) => Ok(quoted),
            None => match self.word(ends) {
                "" => Err(self.wanting("a term")),
                word => Ok(word.to_owned()),
            },
        }
    }

    fn word(&mut self, ends: &str) -> &'a str {
        let text = self.0.trim_start();
        let length = text.find(|c: char| c.is_whitespace() || ends.contains(c));
        let (word, rest) = text.split_at(length.unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn between(&mut self, mark: char) -> Result<Option<String>, Invalid> {
        let Some(rest) = self.0.trim_start().strip_prefix(mark) else { return Ok(None) };
        let end = rest.match_indices(mark).find(|(at, _)| !rest[..*at].ends_with('\\'));
        let (end, _) = end.ok_or_else(|| self.wanting(&format!("a closing {mark}")))?;
        self.0 = &rest[end + 1..];
        Ok(Some(rest[..end].replace(&format!("\\{mark}"), &mark.to_string())))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Invalid> {
        if self.eat(token) { Ok(()) } else { Err(self.wanting(token)) }
    }

    fn wanting(&self, what: &str) -> Invalid {
        Invalid(format!("filterPattern needs {what} at {:?}.", self.0.trim()))
    }
}

fn regex(pattern: &str) -> Result<Regex, Invalid> {
    let built = regex_lite::RegexBuilder::new(pattern).size_limit(1 << 18).build();
    built.map_err(|why| Invalid(format!("In filterPattern, %{pattern}% is wrong: {why}.")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const JSON: &str = r#"{"level": "ERROR x", "ms": 12, "tags": ["a", "b"], "ok": false}"#;

    #[test]
    fn patterns_match_as_in_cloudwatch() {
        let matches = |pattern: &str| pattern.parse::<FilterPattern>().unwrap().matches(JSON);
        let found = [
            "",
            "ERROR ms",
            "?nope ?ERROR",
            r#""ERROR x" -nope"#,
            "%[0-9]{2}%",
            "{ $.level = ERR* && ($.ms > 20 || $.tags[1] = \"b\") }",
            "{$.ms<=12}",
            "{ $.tags[*] = %^a% && $.ok IS FALSE && $.gone NOT EXISTS }",
        ];
        let missed = ["error", "ERROR -ms", "?a1 ?b1", "{ $.ms != 12 }", "{ $.gone != 1 }", "1.2"];
        assert_eq!((found.map(matches), missed.map(matches)), ([true; 8], [false; 6]));
        for wrong in ["[a, b]", "{ $.a }", "{ $.a < b }", "\"open", "%(%", "{ $.a = 1 } x", "-"] {
            assert!(wrong.parse::<FilterPattern>().is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_quoted_text_finds_itself(noise in r#"[{}()$.=<&|%"?\\ aé1*-]{0,24}"#) {
            let _ = noise.parse().map(|pattern: FilterPattern| pattern.matches(JSON));
            let text = noise.replace('\\', "");
            let pattern: FilterPattern = format!("\"{}\"", text.replace('"', "\\\"")).parse().unwrap();
            prop_assert!(pattern.matches(&text));
        }
    }
}
