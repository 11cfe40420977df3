//! IAM's policy language.
#![cfg(test)]

use model::iam::{Pattern, Policy, Request, Target, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const WEB: &str = "arn:aws:ecs:r:123456789012:service/prod/web";

fn read(statements: Value) -> Result<Policy, String> {
    let text = json!({"Version": "2012-10-17", "Statement": statements}).to_string();
    Policy::of_permissions(&text).map_err(|why| why.0)
}

fn judge(policy: &Policy, action: &str, facts: &[(&str, &str)]) -> Verdict {
    policy.judge(&Request { action, target: Target::Resource(&[WEB]), facts: &facts.to_vec() })
}

fn allowing(more: Value) -> Value {
    let mut statement = json!({"Effect": "Allow", "Action": "*", "Resource": "*"});
    for (name, value) in more.as_object().unwrap() {
        statement.as_object_mut().unwrap().remove(name.trim_start_matches("Not"));
        statement[name] = value.clone();
    }
    statement
}

fn allows(more: Value, facts: &[(&str, &str)]) -> bool {
    judge(&read(allowing(more)).unwrap(), "ecs:updateservice", facts) == Verdict::Allow
}

#[test]
fn actions_and_resources_match_as_in_iam() {
    let facts = [("aws:username", "web"), ("aws:PrincipalTag/wild", "*")];
    for (name, value, expected) in [
        ("Action", "ECS:Update*", true),
        ("Action", "s3:*", false),
        ("NotAction", "iam:*", true),
        ("NotAction", "ecs:UpdateServic?", false),
        ("Resource", "arn:aws:ecs:*:*:service/prod/*", true),
        ("Resource", "arn:aws:ecs:*:*:service/PROD/*", false),
        ("Resource", "arn:aws:ecs:*", true),
        ("Resource", "arn:aws:*:123456789012:*:*", false),
        ("Resource", "arn:aws:ecs:*:*:*/${aws:username}", true),
        ("Resource", "arn:aws:ecs:*:*:${aws:PrincipalTag/wild}", false),
        ("Resource", "arn:aws:ecs:*:*:*${aws:PrincipalTag/absent}", false),
        ("Resource", "arn:aws:ecs:*:*:*/${aws:PrincipalTag/absent, 'web'}", true),
        ("Resource", "arn:aws:ecs:*:*:service/prod/${*}", false),
        ("NotResource", "arn:aws:ecs:*:*:service/prod/*", false),
        ("NotResource", "arn:aws:ecs:*:*:service/test/*", true),
    ] {
        assert_eq!(allows(json!({name: value}), &facts), expected, "{name} {value}");
    }
}

#[test]
fn a_condition_holds_for_these_values_and_not_for_those_and_perhaps_for_none() {
    for (operator, value, passing, failing, if_absent) in [
        ("StringEquals", json!(["a*", "b"]), &["b"][..], &["ab"][..], false),
        ("StringNotEquals", json!(["a", "b"]), &["c"], &["b"], true),
        ("StringEqualsIgnoreCase", json!("É"), &["é"], &["e"], false),
        ("StringNotEqualsIgnoreCase", json!("A"), &["b"], &["a"], true),
        ("StringLike", json!("a?*"), &["ab"], &["a"], false),
        ("StringNotLike", json!("a*"), &["b"], &["ab"], true),
        ("StringEqualsIfExists", json!("a"), &["a"], &["b"], true),
        ("ArnEquals", json!("arn:aws:ecs:*:*:service/*"), &[WEB], &["service/x"], false),
        ("ArnNotLike", json!("arn:aws:ecs:*:*:service/*"), &["arn:aws:s3:::x"], &[WEB], true),
        ("NumericLessThanEquals", json!(10), &["10"], &["11"], false),
        ("NumericNotEquals", json!("1.5"), &["2"], &["1.50"], true),
        ("DateGreaterThan", json!("2026-01-01"), &["2026-01-01T00:00:01Z"], &["0"], false),
        ("Bool", json!(false), &["false"], &["true"], false),
        ("BoolIfExists", json!("True"), &["true"], &["false"], true),
        ("IpAddress", json!(["10.0.0.0/8", "::1"]), &["::1"], &["11.0.0.1"], false),
        ("NotIpAddress", json!("10.1.2.3/8"), &["11.0.0.1"], &["10.9.9.9"], true),
        ("Null", json!(false), &["a"], &[], false),
        ("Null", json!(true), &[], &["a"], true),
        ("ForAllValues:StringEquals", json!(["a", "b"]), &["a", "b"], &["a", "c"], true),
        ("ForAnyValue:StringEquals", json!("a"), &["a", "c"], &["b", "c"], false),
        ("ForAllValues:StringNotLike", json!("a*"), &["b", "c"], &["ab", "c"], true),
        ("ForAnyValue:StringNotEquals", json!("a"), &["a", "c"], &["a"], false),
    ] {
        let holds = |values: &[&str]| {
            let facts: Vec<_> = values.iter().map(|value| ("s3:Prefix", *value)).collect();
            allows(json!({"Condition": {operator: {"S3:prefix": value}}}), &facts)
        };
        assert_eq!(
            [holds(passing), holds(failing), holds(&[])],
            [true, false, if_absent],
            "{operator}"
        );
    }
}

#[test]
fn what_cannot_be_evaluated_is_refused_by_name() {
    let when = |operator: &str, value| json!({"Condition": {operator: {"a:b": value}}});
    for (more, word) in [
        (when("BinaryEquals", "x"), "'BinaryEquals'"),
        (when("StringEqual", "x"), "'StringEqual'"),
        (when("NumericNotLessThan", "1"), "'NumericNotLessThan'"),
        (when("ForSomeValues:StringLike", "x"), "ForSomeValues"),
        (when("NullIfExists", "true"), "NullIfExists"),
        (when("IpAddress", "10.0.0.0/33"), "10.0.0.0/33"),
        (when("Bool", "yes"), "true or false"),
        (json!({"Condition": {"Bogus": {}}}), "Condition"),
        (json!({"Conditions": {}}), "'Conditions'"),
        (json!({"Effect": "allow"}), "Effect"),
        (json!({"Action": []}), "Action"),
        (json!({"Action": "RunTask"}), "RunTask"),
        (json!({"Resource": "web"}), "'web'"),
        (json!({"Resource": "arn:${aws:username"}), "variable"),
        (json!({"Principal": "*"}), "Principal"),
    ] {
        let refusal = read(allowing(more)).unwrap_err();
        assert!(refusal.starts_with("Statement 1: ") && refusal.contains(word), "{refusal}");
    }
    let twice = r#"{"Statement": {"Effect": "Deny", "Effect": "Allow"}}"#;
    assert!(Policy::of_permissions(twice).unwrap_err().0.contains("'Effect' is given twice"));
}

fn slowly_matches(pattern: &[char], text: &[char]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some(('*', rest)) => (0..=text.len()).any(|skip| slowly_matches(rest, &text[skip..])),
        Some((wanted, rest)) => {
            text.first().is_some_and(|it| *wanted == '?' || it == wanted)
                && slowly_matches(rest, &text[1..])
        }
    }
}

fn any_statement() -> impl Strategy<Value = Value> {
    let pattern = "arn:aws:ecs:(r|\\*):\\*:(service|/|prod|web|\\*|\\?|\\$\\{a:b\\}){1,4}";
    let operator = "(ForAllValues:|ForAnyValue:)?String(Not)?(Equals|Like)(IfExists)?";
    ("Allow|Deny", "(Not)?Action", "ecs:(a|b|\\*)", "(Not)?Resource", pattern, operator, "a|b|\\*").prop_map(
        |(effect, of_action, action, of_resource, resource, operator, value)| {
            json!({"Effect": effect, of_action: action, of_resource: resource, "Condition": {operator: {"a:b": value}}})
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn wildcards_match_as_their_definition_says(pattern in "[aé*?]{0,7}", text in "[aé*]{0,7}") {
        let letters = |text: &str| text.chars().collect::<Vec<_>>();
        let expected = slowly_matches(&letters(&pattern), &letters(&text));
        prop_assert_eq!(Pattern::plain(&pattern).matches(&text), expected);
    }

    #[test]
    fn the_gravest_statement_decides_in_any_order(
        statements in proptest::collection::vec(any_statement(), 1..5),
        value in proptest::option::of("a|prod"),
    ) {
        let facts = Vec::from_iter(value.as_deref().map(|value| ("a:b", value)));
        let verdict = |statements| judge(&read(statements).unwrap(), "ecs:a", &facts);
        let gravest = statements.iter().cloned().map(verdict).max();
        prop_assert_eq!(Some(verdict(statements.into_iter().rev().collect())), gravest);
    }

    #[test]
    fn a_damaged_policy_is_refused_or_reads_the_same_again(
        statement in any_statement(),
        at in any::<proptest::sample::Index>(),
        letter in "[ -~é]?",
    ) {
        let mut text = json!({"Version": "2012-10-17", "Statement": statement}).to_string();
        let at = at.index(text.len());
        text.replace_range(at..=at, &letter);
        if let Ok(policy) = text.parse::<Policy>() {
            prop_assert_eq!(policy.to_string().parse::<Policy>(), Ok(policy));
        }
    }
}
