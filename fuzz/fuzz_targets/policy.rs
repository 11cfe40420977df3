//! `cargo fuzz run --sanitizer none policy -- -max_total_time=60`
#![no_main]

use model::iam::{Policy, Request, Target, Verdict};

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str)| {
    let (operator, value, resource) = input;
    // Chance alone would seldom get past the JSON.
    let framed = format!(
        r#"{{"Version": "2012-10-17", "Statement": {{"Effect": "Allow", "Action": "*",
        "Resource": "arn:{resource}", "Condition": {{"{operator}": {{"a:b": "{value}"}}}}}}}}"#
    );
    for policy in [operator, &framed].into_iter().filter_map(|text| text.parse::<Policy>().ok()) {
        let (facts, arn) = (vec![("a:b", value)], format!("arn:{resource}"));
        let request = Request { action: "a:b", target: Target::Resource(&[&arn]), facts: &facts };
        assert!(policy.judge(&request) != Verdict::Allow || policy.may_allow("a:b"));
        assert_eq!(policy.to_string().parse(), Ok(policy));
    }
});
