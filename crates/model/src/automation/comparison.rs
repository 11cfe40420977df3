//! What a pattern can ask of one field.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Comparison {
    Equals(Value),
    /// The pieces between wildcards, in lower case if case is ignored.
    Like {
        pieces: Vec<String>,
        ignores_case: bool,
    },
    /// For each bound, the orderings that pass.
    Numeric(Vec<(f64, &'static [Ordering])>),
    Within(IpNet),
    Exists(bool),
    AnythingBut(Vec<Comparison>),
}

impl Comparison {
    pub fn parse(value: &Value) -> Result<Self, String> {
        let (name, operand) = match value {
            Value::Array(_) => return Err("a list cannot hold a list".to_owned()),
            Value::Object(_) => operator(value)?,
            plain => return Ok(Self::Equals(plain.clone())),
        };
        match name {
            "exists" => operand.as_bool().map(Self::Exists).ok_or("exists takes true or false"),
            "cidr" => (operand.as_str().and_then(|text| text.parse().ok()).map(Self::Within))
                .ok_or("cidr takes a range, such as 10.0.0.0/24"),
            "numeric" => numeric(operand).ok_or(
                "numeric takes one or two comparisons, such as [\">\", 0, \"<=\", 5], lowest first",
            ),
            "anything-but" => return Self::anything_but(operand),
            _ => return Self::like(name, operand),
        }
        .map_err(str::to_owned)
    }

    fn anything_but(operand: &Value) -> Result<Self, String> {
        let (name, operand) = if operand.is_object() { operator(operand)? } else { ("", operand) };
        let all = operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice);
        let one = |it: &Value| match it {
            _ if !name.is_empty() => Self::like(name, it),
            Value::Array(_) | Value::Object(_) => Err("anything-but lists plain values".to_owned()),
            plain => Ok(Self::Equals(plain.clone())),
        };
        if all.is_empty() {
            return Err("anything-but needs a value".to_owned());
        }
        all.iter().map(one).collect::<Result<_, _>>().map(Self::AnythingBut)
    }

    fn like(name: &str, operand: &Value) -> Result<Self, String> {
        let inner = operand.get("equals-ignore-case").filter(|_| name != "wildcard");
        let ignores_case = inner.is_some() || name == "equals-ignore-case";
        let text = inner.unwrap_or(operand).as_str().ok_or(format!("{name} takes a string"));
        let text = text.map(|it| if ignores_case { it.to_lowercase() } else { it.to_owned() });
        let pieces = match name {
            "prefix" => vec![text?, String::new()],
            "suffix" => vec![String::new(), text?],
            "equals-ignore-case" => vec![text?],
            "wildcard" => pieces(&text?)?,
            _ => return Err(format!("'{name:.60}' is not a kind of match")),
        };
        Ok(Self::Like { pieces, ignores_case })
    }

    pub fn exact_text(&self) -> Option<&str> {
        if let Self::Equals(value) = self { value.as_str() } else { None }
    }

    pub fn matches(&self, field: Option<&Value>) -> bool {
        let any = |test: &dyn Fn(&Value) -> bool| field.is_some_and(|it| any_leaf(it, test));
        match self {
            Self::Exists(is_wanted) => any(&|_| true) == *is_wanted,
            _ => any(&|leaf| self.passes(leaf)),
        }
    }

    fn passes(&self, leaf: &Value) -> bool {
        match (self, leaf) {
            (Self::Equals(Value::Number(own)), Value::Number(it)) => own.as_f64() == it.as_f64(),
            (Self::Equals(own), _) => own == leaf,
            (Self::AnythingBut(all), _) => !all.iter().any(|it| it.passes(leaf)),
            (Self::Like { pieces, ignores_case: true }, Value::String(text)) => {
                is_like(pieces, &text.to_lowercase())
            }
            (Self::Like { pieces, .. }, Value::String(text)) => is_like(pieces, text),
            (Self::Within(range), Value::String(text)) => {
                text.parse().is_ok_and(|address: IpAddr| range.contains(&address))
            }
            (Self::Numeric(bounds), Value::Number(number)) => bounds.iter().all(|(bound, pass)| {
                number
                    .as_f64()
                    .and_then(|it| it.partial_cmp(bound))
                    .is_some_and(|it| pass.contains(&it))
            }),
            _ => false,
        }
    }
}

fn operator(object: &Value) -> Result<(&str, &Value), String> {
    let only = object.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
    only.map(|(name, operand)| (&**name, operand)).ok_or("a match has one member".to_owned())
}

fn any_leaf(value: &Value, test: &dyn Fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| any_leaf(item, test)),
        Value::Object(_) => false,
        leaf => test(leaf),
    }
}

fn numeric(operand: &Value) -> Option<Comparison> {
    use Ordering::{Equal, Greater, Less};
    let bound = |pair: &[Value]| {
        let passing: &[_] = match pair.first()?.as_str()? {
            "=" => &[Equal],
            "<" => &[Less],
            "<=" => &[Less, Equal],
            ">" => &[Greater],
            ">=" => &[Greater, Equal],
            _ => return None,
        };
        Some((pair.get(1)?.as_f64()?, passing))
    };
    let bounds: Vec<_> = operand.as_array()?.chunks(2).map(bound).collect::<Option<_>>()?;
    matches!(bounds[..], [_] | [(_, [Greater, ..]), (_, [Less, ..])])
        .then_some(Comparison::Numeric(bounds))
}

fn pieces(text: &str) -> Result<Vec<String>, String> {
    let (mut all, mut piece, mut rest) = (Vec::new(), String::new(), text.chars());
    while let Some(c) = rest.next() {
        match c {
            '*' => all.push(std::mem::take(&mut piece)),
            '\\' => {
                let escaped = rest.next().filter(|c| matches!(c, '*' | '\\'));
                piece.push(escaped.ok_or("in a wildcard, \\ comes before * or \\")?);
            }
            c => piece.push(c),
        }
    }
    all.push(piece);
    Ok(all)
}

/// In linear time: each piece is taken where it first fits.
fn is_like(pieces: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = pieces else { return pieces.iter().eq([text]) };
    let inside = text.strip_prefix(&**first).and_then(|it| it.strip_suffix(&**last));
    let past = |rest, piece: &String| Some(str::split_once(rest, &**piece)?.1);
    inside.and_then(|inside| middle.iter().try_fold(inside, past)).is_some()
}
