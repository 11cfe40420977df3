//! The part of metric math that works on one period at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Invalid, require};

const DEEPEST: usize = 32;
/// Those that bind least come first, and a longer spelling before its start.
const OPERATORS: [&[&str]; 5] =
    [&["OR", "||"], &["AND", "&&"], &["==", "!=", "<=", ">=", "<", ">"], &["+", "-"], &["*", "/"]];
/// Each with the fewest and the most arguments. Those of a list go between brackets.
const FUNCTIONS: [(&str, usize, usize); 9] = [
    ("ABS", 1, 1),
    ("CEIL", 1, 1),
    ("FLOOR", 1, 1),
    ("FILL", 2, 2),
    ("IF", 2, 3),
    ("AVG", 0, 0),
    ("MAX", 0, 0),
    ("MIN", 0, 0),
    ("SUM", 0, 0),
];

#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Math {
    text: String,
    root: Term,
}

#[derive(Clone, Debug, PartialEq)]
enum Term {
    Number(f64),
    Id(String),
    Apply(&'static str, Vec<Term>),
}

impl FromStr for Math {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(text.len() <= 1024, "An Expression has at most 1024 characters.");
        let mut parser = Parser { rest: text, depth: 0 };
        let root = parser.binary(0).and_then(|root| match parser.rest.trim() {
            "" => Ok(root),
            _ => Err("an operator is needed".to_owned()),
        });
        let at = text.chars().count() - parser.rest.chars().count() + 1;
        let wrong =
            |why| Invalid(format!("The Expression '{text}' is invalid at position {at}: {why}."));
        Ok(Self { text: text.to_owned(), root: root.map_err(wrong)? })
    }
}

impl fmt::Display for Math {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Math {
    pub fn ids(&self) -> Vec<&str> {
        let (mut ids, mut left) = (Vec::new(), vec![&self.root]);
        while let Some(term) = left.pop() {
            match term {
                Term::Number(_) => {}
                Term::Id(id) => ids.push(id.as_str()),
                Term::Apply(_, terms) => left.extend(terms),
            }
        }
        ids
    }

    pub fn value(&self, known: &BTreeMap<&str, f64>) -> Option<f64> {
        self.root.value(known)
    }
}

impl Term {
    fn value(&self, known: &BTreeMap<&str, f64>) -> Option<f64> {
        let (name, terms) = match self {
            Self::Number(number) => return Some(*number),
            Self::Id(id) => return known.get(id.as_str()).copied(),
            Self::Apply(name, terms) => (*name, terms),
        };
        let values = Vec::from_iter(terms.iter().map(|term| term.value(known)));
        let (at, all) = (|at: usize| *values.get(at)?, || values.iter().flatten().copied());
        let value = match name {
            "ABS" => at(0)?.abs(),
            "CEIL" => at(0)?.ceil(),
            "FLOOR" => at(0)?.floor(),
            "FILL" => at(0).or(at(1))?,
            "IF" => at(if at(0)? == 0.0 { 2 } else { 1 })?,
            "AVG" => all().sum::<f64>() / all().count() as f64,
            "MAX" => all().reduce(f64::max)?,
            "MIN" => all().reduce(f64::min)?,
            "SUM" => all().reduce(|a, b| a + b)?,
            _ => {
                // As in CloudWatch, a missing value counts as zero beside one that is there.
                let is_series = |term: &Self| !matches!(term, Self::Number(_));
                let mut series = terms.iter().zip(&values).filter(|it| is_series(it.0)).peekable();
                if series.peek().is_some() && series.all(|it| it.1.is_none()) {
                    return None;
                }
                operate(name, at(0).unwrap_or(0.0), at(1).unwrap_or(0.0))
            }
        };
        value.is_finite().then_some(value)
    }
}

fn operate(name: &str, a: f64, b: f64) -> f64 {
    let is_so = match name {
        "+" => return a + b,
        "-" => return a - b,
        "*" => return a * b,
        "/" => return a / b,
        "==" => a == b,
        "!=" => a != b,
        "<" => a < b,
        "<=" => a <= b,
        ">" => a > b,
        ">=" => a >= b,
        "AND" | "&&" => a != 0.0 && b != 0.0,
        _ => a != 0.0 || b != 0.0,
    };
    is_so.into()
}

struct Parser<'t> {
    rest: &'t str,
    depth: usize,
}

impl Parser<'_> {
    fn eat(&mut self, word: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(word).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, word: &str) -> Result<(), String> {
        self.eat(word).then_some(()).ok_or_else(|| format!("{word} is needed"))
    }

    fn binary(&mut self, level: usize) -> Result<Term, String> {
        let Some(operators) = OPERATORS.get(level) else { return self.atom() };
        let mut left = self.binary(level + 1)?;
        while let Some(name) = operators.iter().find(|it| self.eat(it)) {
            left = Term::Apply(name, vec![left, self.binary(level + 1)?]);
        }
        Ok(left)
    }

    fn atom(&mut self) -> Result<Term, String> {
        self.depth += 1;
        let term = match () {
            () if self.depth > DEEPEST => return Err("it is nested too deeply".to_owned()),
            () if self.eat("-") => match self.atom()? {
                Term::Number(number) => Term::Number(-number),
                term => Term::Apply("-", vec![Term::Number(0.0), term]),
            },
            () if self.eat("(") => self.binary(0).and_then(|it| self.expect(")").and(Ok(it)))?,
            () => self.word()?,
        };
        self.depth -= 1;
        Ok(term)
    }

    fn word(&mut self) -> Result<Term, String> {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        if let Some(&(name, fewest, most)) = FUNCTIONS.iter().find(|it| it.0 == word) {
            self.rest = rest;
            let (open, close) =
                if most == 0 { (["(", "["], ["]", ")"]) } else { (["(", ""], ["", ")"]) };
            let whole = |why| {
                if most == 0 { format!("{why}, since {name} takes only a list") } else { why }
            };
            open.iter().try_for_each(|it| self.expect(it)).map_err(whole)?;
            let mut terms = vec![self.binary(0)?];
            while terms.len() != most && self.eat(",") {
                terms.push(self.binary(0)?);
            }
            if terms.len() < fewest {
                self.expect(",")?;
            }
            return close
                .iter()
                .try_for_each(|it| self.expect(it))
                .and(Ok(Term::Apply(name, terms)));
        }
        let term = match word.chars().next() {
            Some('a'..='z') => Term::Id(word.to_owned()),
            Some('A'..='Z') => return Err(format!("Homeport does not support {word}")),
            _ => Term::Number(word.parse().map_err(|_| "a number or an Id is needed")?),
        };
        self.rest = rest;
        Ok(term)
    }
}
