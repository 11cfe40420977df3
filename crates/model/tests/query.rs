#![cfg(test)]

use model::query::{Expression, Host};
use model::{Attributes, HealthStatus, InstanceId, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn holds(text: &str, attributes: &Attributes) -> Result<bool, String> {
    let host = Host {
        id: InstanceId(0xabc << 116),
        attributes,
        groups: &[("service:web".into(), 2), ("family:job".into(), 1)].into(),
        running_tasks: 3,
        is_connected: true,
        agent_version: Some("1.20.0"),
        // 2026-06-18T12:00:00.5Z
        registered_at: Timestamp(1_781_784_000_500),
        runtime: HealthStatus::Unhealthy,
    };
    text.parse::<Expression>().map(|expression| expression.matches(&host)).map_err(|error| error.0)
}

#[test]
fn every_subject_and_operator() {
    let values =
        [("type", Some("t3.small")), ("disks", Some("10")), ("site", Some("a b")), ("flag", None)];
    let attributes = values.map(|(name, value)| (name.to_owned(), value.map(str::to_owned))).into();
    let cases = "
        + attribute:type == t3.small      + attribute:type==t3.small       + attribute:type equals t3.small
        - attribute:type != t3.small      - attribute:type not_equals t3.small   + attribute:none != x
        - attribute:type == T3.SMALL      + attribute:site == 'a b'        + attribute:site == \"a b\"
        + attribute:disks > 9             + attribute:disks greater_than 9.5     + attribute:disks >= 10
        - attribute:disks < 10            + attribute:disks less_than_equal 10   - attribute:none < 1
        + attribute:disks greater_than_equal 10     - attribute:disks less_than 2   + attribute:disks <= 11
        + attribute:flag exists           - attribute:flag !exists         + attribute:none not_exists
        - attribute:flag == flag          + attribute:type in [a, t3.small]      - attribute:type in [a]
        + attribute:type !in ['a','b']    - attribute:type not_in [t3.small]     + attribute:type =~ t[23].*
        - attribute:type =~ t3            - attribute:type matches x|t3    + attribute:type !~ g2.*
        - attribute:type not_matches '(t2|t3)\\..*'
        + task:group == service:web       - not(task:group == service:web)       - task:group != family:job
        + task:group =~ family:.*         + task:group exists              - task:group in [other]
        + agentConnected == true          - agentConnected in [FALSE]      + agentConnected =~ t.*
        + agentVersion > 1.3              + agentVersion == 1.20.0         - agentVersion >= 1.100.0
        + runningTasksCount == 3          + runningTasksCount < 10         - runningTasksCount != 03
        + ec2InstanceId =~ mi-abc.*       + ec2InstanceId in ['mi-abc00000000000000']
        + containerRuntimeStatus == UNHEALTHY       - containerRuntimeStatus == healthy
        + registeredAt >= 2026-06-18      - registeredAt < 2026-06-18T12:00:00   + registeredAt == 2026-06-18T12:00:00Z
        + registeredAt == 2026-06-18T14:00:00+02:00
        + attribute:flag exists or attribute:none exists and attribute:none exists
        - (attribute:flag exists||attribute:none exists)&&attribute:none exists
        - NOT attribute:flag exists AND attribute:flag exists      + !!(attribute:disks==10&&attribute:flag exists)
    ";
    for case in
        cases.lines().flat_map(|line| line.split("   ")).map(str::trim).filter(|c| !c.is_empty())
    {
        assert_eq!(holds(&case[2..], &attributes), Ok(case.starts_with('+')), "{case}");
    }
}

#[test]
fn a_mistake_is_told_with_its_position() {
    for (text, position, expected) in [
        ("", 1, "attribute:NAME"),
        ("LifeCycle == spot", 1, "attribute:NAME"),
        ("attribute: == x", 12, "an attribute's name"),
        ("attribute:a = x", 13, "an operator"),
        ("attribute:a === x", 15, "a value"),
        ("attribute:a ==", 15, "a value, but found the end"),
        ("attribute:a == é y", 18, "'and', 'or' or the end, but found 'y'"),
        ("(attribute:a exists", 20, "'and', 'or' or ')'"),
        ("attribute:a in x", 16, "a list"),
        ("attribute:a in [x y]", 19, "',' or ']'"),
        ("attribute:a == 'x", 16, "a quote"),
        ("attribute:a =~ *x", 16, "a regular expression"),
        ("attribute:a =~ 'x)|(y'", 16, "a regular expression"),
        ("attribute:a =~ '(x{99}){99}'", 16, "a regular expression"),
        ("agentVersion =~ 1.*", 14, "==, !=, <"),
        ("agentConnected > true", 16, "==, !=, in"),
        ("containerRuntimeStatus == SICK", 27, "HEALTHY"),
        ("registeredAt > yesterday", 16, "a time"),
        (&"(".repeat(1000), 34, "at most 32 levels"),
    ] {
        let found = holds(text, &Attributes::new()).unwrap_err();
        assert!(
            found.contains(&format!("character {position}: expected {expected}")),
            "{text}: {found}"
        );
    }
    assert!(holds(&"!".repeat(2001), &Attributes::new()).unwrap_err().contains("2000 characters"));
}

#[test]
fn a_pattern_that_would_backtrack_for_ever_is_answered() {
    let attributes = [("a".to_owned(), Some("x".repeat(128)))].into();
    assert_eq!(holds("attribute:a =~ '(x*)*(x|xx)+y'", &attributes), Ok(false));
}

/// A formula over an attribute that exists and one that does not, its value, and how tightly it binds.
fn formula() -> impl Strategy<Value = (String, bool, u8)> {
    let leaf = any::<bool>().prop_map(|value| (format!("attribute:{value} exists"), value, 2));
    leaf.prop_recursive(5, 24, 2, |inner| {
        (inner.clone(), inner, 0..3_u8, any::<bool>()).prop_map(|(a, b, binding, in_words)| {
            let wrap = |(text, _, own): &(String, bool, u8)| {
                if *own < binding { format!("({text})") } else { text.clone() }
            };
            let sign = [["||", " or "], ["&&", " and "], ["!", "not "]][usize::from(binding)]
                [usize::from(in_words)];
            match binding {
                2 => (format!("{sign}{}", wrap(&a)), !a.1, 2),
                _ => (
                    wrap(&a) + sign + &wrap(&b),
                    if binding == 0 { a.1 || b.1 } else { a.1 && b.1 },
                    binding,
                ),
            }
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn not_binds_before_and_and_that_before_or((text, value, _) in formula()) {
        prop_assert_eq!(holds(&text, &[("true".to_owned(), None)].into()), Ok(value), "{}", text);
    }

    #[test]
    fn anything_is_refused_or_is_the_opposite_of_its_negation(
        text in r#"((attribute:|task:group|registeredAt|not|and|or|in|exists|==|=~|>|[]\[()!,'"aé1.*|&]) ?){0,12}"#,
    ) {
        if let Ok(value) = holds(&text, &Attributes::new()) {
            prop_assert_eq!(holds(&format!("not ({text})"), &Attributes::new()), Ok(!value));
        }
    }
}
