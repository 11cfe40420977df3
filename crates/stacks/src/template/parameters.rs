//! A template's parameters, and whether a value suits one.

use document::Node;
use serde_json::Value;

use super::{Problems, check_keys, literal};
use crate::values::{is_true, items, text};

const LONGEST_VALUE: usize = 4096;
const FROM_SSM: &str = "AWS::SSM::Parameter::Value<";
const KEYS: [&str; 11] = [
    "AllowedPattern",
    "AllowedValues",
    "ConstraintDescription",
    "Default",
    "Description",
    "MaxLength",
    "MaxValue",
    "MinLength",
    "MinValue",
    "NoEcho",
    "Type",
];
const KINDS: [&str; 14] = [
    "String",
    "Number",
    "CommaDelimitedList",
    "AWS::SSM::Parameter::Name",
    "AWS::EC2::AvailabilityZone::Name",
    "AWS::EC2::Image::Id",
    "AWS::EC2::Instance::Id",
    "AWS::EC2::KeyPair::KeyName",
    "AWS::EC2::SecurityGroup::GroupName",
    "AWS::EC2::SecurityGroup::Id",
    "AWS::EC2::Subnet::Id",
    "AWS::EC2::VPC::Id",
    "AWS::EC2::Volume::Id",
    "AWS::Route53::HostedZone::Id",
];

pub struct Parameter {
    pub node: Node,
    pub settings: Value,
    /// Of the value, or of each of its items.
    pub kind: String,
    pub is_list: bool,
    /// What is given is the name of an SSM parameter, which has the value.
    pub is_from_ssm: bool,
}

impl Parameter {
    pub(super) fn read(node: Node, problems: &mut Problems) -> Self {
        check_keys(&node, "a setting of a parameter", &KEYS, problems);
        let settings = literal(&node);
        let declared = text(&settings["Type"]);
        let within =
            |text: &str, start| Some(text.strip_prefix(start)?.strip_suffix('>')?.to_owned());
        let from_ssm = within(&declared, FROM_SSM);
        let value = from_ssm.clone().unwrap_or(declared);
        let item = within(&value, "List<");
        let is_list = item.is_some() || value == "CommaDelimitedList";
        let kind = item.unwrap_or(value);
        match node.get("Type") {
            None => problems.add(&node, "A parameter needs a Type."),
            Some(at) if !KINDS.contains(&&*kind) => {
                problems.add_unknown(at, (&kind, "a type of parameter"), KINDS)
            }
            Some(_) => {}
        }
        Self { node, settings, kind, is_list, is_from_ssm: from_ssm.is_some() }
    }

    pub fn default(&self) -> Option<String> {
        let default = self.settings.get("Default")?;
        Some(Vec::from_iter(items(default).iter().map(text)).join(","))
    }

    /// Empty if any is.
    pub fn allowed(&self) -> Vec<String> {
        items(&self.settings["AllowedValues"]).iter().map(text).collect()
    }

    pub fn is_hidden(&self) -> bool {
        is_true(&self.settings["NoEcho"])
    }

    /// What `Ref` gives.
    pub fn value(&self, given: &str) -> Value {
        if self.is_list { given.split(',').map(str::trim).collect() } else { given.into() }
    }

    /// An error if it uses what our patterns lack, such as a look-ahead.
    pub fn pattern(&self) -> Option<Result<regex_lite::Regex, regex_lite::Error>> {
        let pattern = format!("^(?:{})$", text(self.settings.get("AllowedPattern")?));
        Some(regex_lite::RegexBuilder::new(&pattern).size_limit(1 << 20).build())
    }

    /// What the value must be, if it is not.
    pub fn fault(&self, given: &str) -> Option<String> {
        if given.len() > LONGEST_VALUE {
            return Some(format!("must have at most {LONGEST_VALUE} bytes"));
        }
        let all = if self.is_from_ssm { given.into() } else { self.value(given) };
        let pattern = self.pattern().and_then(Result::ok);
        let fault =
            items(&all).iter().find_map(|it| self.fault_of_item(&text(it), pattern.as_ref()))?;
        let own = self.settings.get("ConstraintDescription");
        Some(own.map_or(fault.clone(), |it| {
            format!("{fault}: {}", text(it).trim_end_matches(['.', '\n']))
        }))
    }

    fn fault_of_item(&self, given: &str, pattern: Option<&regex_lite::Regex>) -> Option<String> {
        let limit = |name: &str| text(&self.settings[name]).parse::<f64>().ok();
        let (size, unit, names) = match (&*self.kind, given.parse::<f64>()) {
            ("Number", Ok(number)) if number.is_finite() => (number, "", ["MinValue", "MaxValue"]),
            ("Number", _) => return Some("must be a number".to_owned()),
            _ => (given.chars().count() as f64, " characters long", ["MinLength", "MaxLength"]),
        };
        let allowed = self.allowed();
        if let Some(least) = limit(names[0]).filter(|least| size < *least) {
            Some(format!("must be at least {least}{unit}"))
        } else if let Some(most) = limit(names[1]).filter(|most| size > *most) {
            Some(format!("must be at most {most}{unit}"))
        } else if !allowed.is_empty() && !allowed.iter().any(|it| it == given) {
            Some(format!("must be one of AllowedValues ({:.200})", allowed.join(", ")))
        } else {
            let unmatched = pattern.filter(|it| !it.is_match(given));
            unmatched.map(|_| {
                format!("must match the pattern {}", text(&self.settings["AllowedPattern"]))
            })
        }
    }
}
