#![cfg(test)]

use std::time::Duration;

use model::Timestamp;
use model::automation::alarm::{Criterion, Missing, Operator};
use model::automation::{Input, Pattern, Timer, Timetable};
use model::metrics::{Math, Metric, MetricStat, Query, Statistic, Stats};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// Its lines that are not blank.
fn lines(table: &str) -> impl Iterator<Item = &str> {
    table.lines().map(str::trim).filter(|it| !it.is_empty())
}

#[test]
fn every_kind_of_match() {
    let event = json!({
        "s": "Hello.png", "n": 5, "none": null, "ip": "10.0.0.7", "list": ["a", "b"], "empty": [],
        "items": [{"name": "x", "code": 0}, {"name": "y", "code": 1}], "a": {"b": true},
    });
    let table = r#"
        + {"s": ["x", "Hello.png"], "n": [5.0]}
        - {"s": ["hello.png"]}
        - {"n": ["5"]}
        + {"none": [null], "a": {"b": [true]}, "a.b": [true]}
        - {"missing": [null]}
        + {"s": [{"prefix": "He"}], "list": ["b"]}
        + {"s": [{"suffix": {"equals-ignore-case": ".PNG"}}]}
        + {"s": [{"equals-ignore-case": "hello.PNG"}]}
        + {"s": [{"wildcard": "H*l*.png"}]}
        - {"s": [{"wildcard": "Hello.p*png"}]}
        - {"s": [{"wildcard": "H\\*"}]}
        + {"n": [{"numeric": [">", 0, "<=", 5]}]}
        - {"n": [{"numeric": ["<", 5]}]}
        + {"ip": [{"cidr": "10.0.0.0/29"}]}
        - {"ip": [{"cidr": "10.0.0.0/30"}]}
        + {"s": [{"anything-but": ["x", "y"]}], "list": [{"anything-but": "a"}]}
        - {"s": [{"anything-but": {"prefix": "H"}}]}
        - {"missing": [{"anything-but": "x"}]}
        + {"none": [{"exists": true}], "missing": {"deeper": [{"exists": false}]}, "empty": [{"exists": false}]}
        - {"a": [{"exists": true}]}
        + {"items": {"name": ["y"], "code": [1]}}
        - {"items": {"name": ["x"], "code": [1]}}
        + {"$or": [{"n": [1]}, {"a": {"b": [true]}}]}
        - {"$or": [{"n": [1]}, {"n": [2]}], "s": ["Hello.png"]}
    "#;
    for line in lines(table) {
        assert_eq!(
            line[2..].parse::<Pattern>().unwrap().matches(&event),
            line.starts_with('+'),
            "{line}"
        );
    }
}

#[test]
fn what_is_malformed_is_refused_with_its_place() {
    let table = r#"
        {"a": "b"} | $.a
        {"a": {"b": [1, {"numeric": ["<", 1, ">", 0]}]}} | $.a.b[1]
        {"a": []} | $.a
        {"$or": [{"a": [1]}]} | $.$or
        {"a": [1] | column 9
        cron(0 3 * * *) | position 15
        cron(0 3 * * * *) | position 14
        cron(0 3 ? * MON-FRY *) | position 18
        cron(0/0 3 * * ? *) | position 8
        rate(0 minutes) | position 6
        rate(5 weeks) | position 8
        at(2030-02-30T00:00:00) | position 4
        every day | position 1
    "#;
    for (text, place) in lines(table).filter_map(|it| it.split_once(" | ")) {
        let error = match text.starts_with('{') {
            true => text.parse::<Pattern>().unwrap_err(),
            false => Timetable::new(text, None, (None, None)).unwrap_err(),
        };
        assert!(error.0.contains(place), "{text}: {error}");
    }
}

#[test]
fn special_days() {
    // 2027-05-01 is a Saturday, and the 31st a Monday.
    let from = Timestamp(1_809_129_600_000) - Duration::from_secs(1);
    for (days, first) in [
        ("1W * ?", "05-03"),
        ("15W * ?", "05-14"),
        ("16W * ?", "05-17"),
        ("LW JUL ?", "07-30"),
        ("L-2 * ?", "05-29"),
        ("? * 6L", "05-28"),
        ("? * MON#5", "05-31"),
        ("? * FRI-SUN", "05-01"),
        ("31 6-8 ?", "07-31"),
    ] {
        let timetable = Timetable::new(&format!("cron(0 0 {days} *)"), None, (None, None)).unwrap();
        let next = Timer::new(timetable, from, true).next_at.unwrap();
        assert_eq!(next.to_the_second(), format!("2027-{first}T00:00:00Z"), "{days}");
    }
    let never = Timetable::new("cron(0 0 30 2 ? *)", None, (None, None)).unwrap();
    assert_eq!(Timer::new(never, from, true).next_at, None);
}

#[test]
fn metric_math() {
    let known = [("a", 6.0), ("b", 4.0)].into();
    for (text, value) in [
        ("100 * (a - b) / b", Some(50.0)),
        ("a - b - 1", Some(1.0)),
        ("IF(a > b AND b != 0, -a, 1)", Some(-6.0)),
        ("MAX([a, gone, b]) + FILL(gone, 1)", Some(7.0)),
        ("a + gone", Some(6.0)),
        ("gone * 2", None),
        ("a / 0", None),
    ] {
        assert_eq!(text.parse::<Math>().unwrap().value(&known), value, "{text}");
    }
    assert!("a + RATE(b)".parse::<Math>().unwrap_err().0.contains("position 5"));
}

/// The cases of CloudWatch's manual, for three of three. The newest is last, and `X` breaches.
#[test]
fn missing_data_is_treated_as_cloudwatch_treats_it() {
    let table = "
        0-X-X OK OK OK OK
        0---- OK OK OK OK
        ----- INSUFFICIENT_DATA unchanged ALARM OK
        0XX-X ALARM ALARM ALARM ALARM
        --X-- ALARM ALARM ALARM OK
    ";
    let stat =
        MetricStat { metric: Metric::new("a", "b", &[]), statistic: Statistic::Sum, unit: None };
    for line in lines(table) {
        let mut words = line.split(' ');
        let points =
            words.next().unwrap().chars().rev().map(|c| (c != '-').then_some(f64::from(c == 'X')));
        let points = Vec::from_iter(points);
        for (missing, expected) in Missing::ALL.iter().copied().zip(words) {
            let (query, operator) = (Query::of(stat.clone()), Operator::Above);
            let own = Criterion {
                query,
                period_seconds: 60,
                periods: 3,
                needed: 3,
                operator,
                threshold: 0.5,
                missing,
            };
            assert_eq!(
                own.judge(&points).map_or("unchanged", |it| it.0.as_str()),
                expected,
                "{line}, {missing}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_text_makes_a_parser_panic(text in r"(cron\(|rate\(|at\(|IF\()?([-0-9*?/,#LW é()\[\]a+]{1,4} ?){0,7}\)?") {
        if let Ok(timetable) = Timetable::new(&text, None, (None, None)) {
            prop_assert!(Timer::new(timetable, Timestamp(0), false).next_at.is_none_or(|it| it.0 > 0));
        }
        if let Ok(math) = text.parse::<Math>() {
            prop_assert!(math.value(&[("a", 1.0)].into()).is_none_or(f64::is_finite));
        }
    }

    #[test]
    fn an_events_text_stays_text_in_a_template(text in r#"["\\<>v{},:\n]{0,12}"#) {
        let input = Input::Template { paths: [("v".into(), "$.a[0]".into())].into(), text: r#"{"bare": <v>, "in": "\"<v>!"}"#.into() };
        let made: Value = serde_json::from_str(&input.render(&json!({"a": [text]}), "").unwrap()).unwrap();
        prop_assert_eq!(made, json!({"bare": text, "in": format!("\"{text}!")}));
    }

    #[test]
    fn a_percentile_is_near_the_true_one(mut values in prop::collection::vec(1.0..5000.0_f64, 1..200), percent in 1..=100_u8) {
        let mut halves = [Stats::default(), Stats::default()];
        values.iter().enumerate().for_each(|(at, it)| halves[at % 2].merge(&Stats::of(*it, 1.0)));
        let [mut all, rest] = halves;
        all.merge(&rest);
        values.sort_by(f64::total_cmp);
        let exact = values[(values.len() * usize::from(percent)).div_ceil(100) - 1];
        let found = all.get(Statistic::Percentile(percent.into())).unwrap();
        prop_assert!((found / exact - 1.0).abs() <= 0.025, "{found} for {exact}");
    }
}
