//! Signatures and shapes. The end-to-end tests repeat the main cases with botocore's signer.
#![cfg(test)]

use std::time::{Duration, SystemTime};

use aws::sigv4::{AccessKey, Claim, Refusal, Signer};
use aws::{Operation, ecs, shape};
use http::request::Parts;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn key() -> AccessKey {
    AccessKey::new("KEY", "secret")
}

fn noon() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

fn signed(body: &[u8]) -> Parts {
    let request = http::Request::post("http://h:1/p?b=x+y&a=%2F").header("host", "h:1");
    let mut request = request.header("x-amz-target", "S.ListTasks").body(()).unwrap();
    let signer = Signer { key: &key(), region: "anywhere", signing_name: "ecs" };
    signer.sign(&mut request, body, noon()).unwrap();
    request.into_parts().0
}

fn verify(request: &Parts, body: &[u8], now: SystemTime) -> Result<(), Refusal> {
    Claim::of(request)?.verify(request, body, &key(), now)
}

#[test]
fn a_signature_covers_the_body_the_target_and_the_query() {
    assert_eq!(verify(&signed(b"{}"), b"{}", noon()), Ok(()));
    assert_eq!(verify(&signed(b"{}"), b"{ }", noon()), Err(Refusal::Mismatch));
    let mut retargeted = signed(b"{}");
    retargeted.headers.insert("x-amz-target", "S.StopTask".parse().unwrap());
    assert_eq!(verify(&retargeted, b"{}", noon()), Err(Refusal::Mismatch));
    let mut redirected = signed(b"{}");
    redirected.uri = "/p?b=z&a=%2F".parse().unwrap();
    assert_eq!(verify(&redirected, b"{}", noon()), Err(Refusal::Mismatch));
}

#[test]
fn clocks_may_differ_by_fifteen_minutes() {
    let minutes = |count: u64| Duration::from_secs(60 * count);
    let at = |now| verify(&signed(b""), b"", now).map_err(|refusal| refusal.to_string());
    assert_eq!((at(noon() + minutes(15)), at(noon() - minutes(15))), (Ok(()), Ok(())));
    assert!(at(noon() + minutes(16)).unwrap_err().starts_with("Signature expired"));
    assert!(at(noon() - minutes(16)).unwrap_err().starts_with("Signature not yet current"));
}

#[test]
fn a_wrong_member_is_named_by_its_path() {
    let check = |container: Value| {
        let mut request = json!({"family": "f", "containerDefinitions": [{}, container]});
        shape::check(ecs::RegisterTaskDefinition::INPUT, &mut request).map_err(|e| e.message)
    };
    assert_eq!(check(json!({"ulimits": null})), Ok(()));
    for (container, message) in [
        (json!({"cpu": "1"}), "[1].cpu must be a 32-bit integer, not a string."),
        (json!({"cpu": 1e10}), "[1].cpu must be a 32-bit integer, not 10000000000.0."),
        (json!({"links": [null]}), "[1].links[0] must be a string, not null."),
        (json!({"imgae": "x"}), "[1].imgae is not a known parameter."),
        (json!({"healthCheck": {}}), "[1].healthCheck.command is required."),
        (
            json!({"portMappings": [{"protocol": "sctp"}]}),
            "[1].portMappings[0].protocol must be one of [tcp, udp], not 'sctp'.",
        ),
    ] {
        assert_eq!(check(container), Err(format!("containerDefinitions{message}")));
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let names = vec!["taskDefinition", "count", "overrides", "tags", "key", "cpu", "launchType"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        (0..9).prop_map(Value::from),
        "EC2|.{0,4}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        let member = (proptest::sample::select(names.clone()), inner.clone());
        prop_oneof![
            proptest::collection::vec(inner, 0..3).prop_map(Value::from),
            proptest::collection::vec(member, 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_passes_the_check_has_a_type(mut request in any_json()) {
        if request.is_object() {
            request["taskDefinition"] = json!("web");
        }
        if shape::check(ecs::RunTask::INPUT, &mut request).is_ok() {
            prop_assert!(ecs::RunTask::decode(request).is_ok());
        }
    }

    #[test]
    fn whatever_is_signed_verifies_and_no_other_body_does(
        query in "([a-c%20+=&/~*]|%C3%A9){0,12}",
        note in "[ -~]{0,12}",
        token in proptest::option::of("[A-Za-z0-9._-]{1,20}"),
        body in any::<Vec<u8>>(),
    ) {
        let request = http::Request::post(format!("http://h/?{query}")).header("host", "h");
        let mut request = request.header("x-note", note).body(()).unwrap();
        let own = AccessKey { session_token: token.clone(), ..key() };
        let signer = Signer { key: &own, region: "r", signing_name: "ecs" };
        signer.sign(&mut request, &body, noon()).unwrap();
        let request = request.into_parts().0;
        prop_assert_eq!(Claim::of(&request).unwrap().session_token, token);
        prop_assert_eq!(verify(&request, &body, noon()), Ok(()));
        let longer = [&body[..], b" "].concat();
        prop_assert_eq!(verify(&request, &longer, noon()), Err(Refusal::Mismatch));
    }

    #[test]
    fn a_damaged_header_never_verifies(
        name in proptest::sample::select(vec!["authorization", "x-amz-date", "host"]),
        position in any::<proptest::sample::Index>(),
        byte in 0x21..=0xff_u8,
    ) {
        let mut request = signed(b"{}");
        let mut value = request.headers[name].as_bytes().to_vec();
        let position = position.index(value.len());
        prop_assume!(value[position] != byte && value[position] != b' ' && byte != 0x7f);
        value[position] = byte;
        request.headers.insert(name, http::HeaderValue::from_bytes(&value).unwrap());
        let genuine = Claim::of(&request).is_ok_and(|claim| {
            claim.access_key_id == key().id && claim.verify(&request, b"{}", &key(), noon()).is_ok()
        });
        prop_assert!(!genuine);
    }
}

fn form<O: Operation>(text: &str) -> Result<Value, String> {
    let request = http::Request::new(()).into_parts().0;
    let decoded = O::SERVICE.protocols[0].decode(O::SERVICE, &request, text.as_bytes(), O::INPUT);
    let mut value = decoded.map_err(|error| error.message)?;
    shape::check(O::INPUT, &mut value).map_err(|error| error.message).and(Ok(value))
}

#[test]
fn a_form_is_read_by_its_shape_in_both_dialects() {
    let (groups, instances) =
        (form::<aws::autoscaling::DescribeAutoScalingGroups>, form::<aws::ec2::DescribeInstances>);
    assert_eq!(
        groups(
            "AutoScalingGroupNames.member.10=b&AutoScalingGroupNames.member.9=a&Filters=&MaxRecords=3"
        ),
        Ok(json!({"AutoScalingGroupNames": ["a", "b"], "Filters": [], "MaxRecords": 3}))
    );
    assert_eq!(
        instances("Filter.1.Name=a+b&Filter.1.Value.1=%26&DryRun=false"),
        Ok(json!({"Filters": [{"Name": "a b", "Values": ["&"]}], "DryRun": false}))
    );
    for (outcome, complaint) in [
        (groups("MaxRecords=many"), "MaxRecords must be a 32-bit integer"),
        (groups("MaxRecords=1&MaxRecords=2"), "MaxRecords is given twice"),
        (groups("AutoScalingGroupNames=a"), "AutoScalingGroupNames must be a list"),
        (instances("InstanceId.first=a"), "InstanceIds must be a list"),
        (instances("Filter.1.Nome=a"), "Filters[0].Nome is not a known parameter"),
    ] {
        assert!(outcome.as_ref().is_err_and(|why| why.starts_with(complaint)), "{outcome:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_form_that_passes_the_check_has_a_type(text in "((Filter|Name|Value|InstanceId|MaxResults|1|-1|x)[.=&]){0,12}") {
        if let Ok(value) = form::<aws::ec2::DescribeInstances>(&text) {
            prop_assert!(aws::ec2::DescribeInstances::decode(value).is_ok());
        }
    }
}
