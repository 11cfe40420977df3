use std::collections::BTreeSet;
use std::sync::Arc;

use control::automation::deliveries::{self, Attempt};
use control::automation::matching::Matcher;
use control::automation::rules::{self, RuleSettings};
use model::automation::{
    Causes, Delivery, Destination, Input, Order, Outcome, Pattern, Rule, Target, id_of,
};
use serde_json::{Value, json};

use crate::world::World;

fn put_rule(world: &mut World, name: &str, pattern: &Value) {
    let (id, pattern) = (id_of::<Rule>(name), Some(pattern.to_string().parse().unwrap()));
    let order = Arc::new(Order::to(Destination::LogGroup(name.into())));
    let target = Target { order, input: Input::Event, document: Value::Null };
    world
        .execute(|tx| {
            rules::put(
                tx,
                &id,
                RuleSettings { pattern, ..Default::default() },
                Default::default(),
            )?;
            rules::put_targets(tx, &id, [("t".into(), target)].into())
        })
        .unwrap();
}

fn route(world: &World, event: &Value) -> Vec<Delivery> {
    Matcher::of(world.state()).route(event, &Causes::default(), world.now)
}

/// Of few names and values, so that many match.
fn tree(rng: &mut fastrand::Rng, depth: u8, is_pattern: bool) -> Value {
    let member = |rng: &mut fastrand::Rng| {
        let text = json!(rng.char('x'..='z').to_string());
        let value = match (rng.u8(..6), is_pattern) {
            (0..2, _) if depth > 0 => tree(rng, depth - 1, is_pattern),
            (2, false) if depth > 0 => json!([tree(rng, depth - 1, false), [tree(rng, 0, false)]]),
            (2, true) => json!([{"anything-but": text}]),
            (3, true) => json!([text, {"exists": false}]),
            (3, false) | (4, true) => json!([text, "x"]),
            (_, true) => json!([text]),
            (_, false) => text,
        };
        (["a", "b", "a.b"][rng.usize(..3)].to_owned(), value)
    };
    (0..rng.u8(1..3)).map(|_| member(rng)).collect()
}

#[test]
fn the_matcher_finds_what_trying_every_rule_would() {
    let (mut world, mut rng) = (World::new(), fastrand::Rng::with_seed(1));
    let patterns = Vec::from_iter((0..200).map(|_| tree(&mut rng, 2, true)));
    patterns
        .iter()
        .enumerate()
        .for_each(|(number, it)| put_rule(&mut world, &number.to_string(), it));
    let patterns =
        Vec::from_iter(patterns.iter().map(|it| it.to_string().parse::<Pattern>().unwrap()));
    let (matcher, mut matches) = (Matcher::of(world.state()), 0);
    for event in (0..300).map(|_| tree(&mut rng, 2, false)) {
        let slow = patterns.iter().enumerate().filter(|it| it.1.matches(&event));
        let slow = BTreeSet::from_iter(slow.map(|it| id_of::<Rule>(&it.0.to_string())));
        let found = matcher.route(&event, &Causes::default(), world.now);
        assert_eq!(
            BTreeSet::from_iter(found.into_iter().map(|it| it.lane.source)),
            slow,
            "{event}"
        );
        matches += slow.len();
    }
    assert!(matches > 1000);
}

#[test]
fn a_delivery_is_tried_ever_more_slowly_for_a_day_and_then_kept_in_a_log() {
    let (mut world, id) = (World::new(), id_of::<Rule>("r"));
    put_rule(&mut world, "r", &json!({"a": [1]}));
    let (first, began) = (route(&world, &json!({"id": "1", "a": 1})).remove(0), world.now);
    world.execute(|tx| Ok(deliveries::queue(tx, first))).unwrap();
    let mut waits = Vec::new();
    while let Some(own) = { world.state().waiting_from(&id).next().cloned() } {
        waits.push((own.due_at - world.now).as_secs());
        world.now = own.due_at;
        let fail = |tx: &mut control::Tx<'_>| {
            deliveries::settle(tx, &deliveries::key(&own), Attempt::Failed("No.".into()));
            Ok(())
        };
        world.execute(fail).unwrap();
    }
    world.reload(2);
    assert_eq!((&waits[..4], waits.last()), (&[0, 1, 2, 4][..], Some(&300)));
    assert_eq!((world.now - began).as_secs() / 600, 24 * 6 - 1);
    let outcomes = Vec::from_iter(world.state().journal(&id).iter().map(|it| it.outcome));
    assert_eq!(outcomes, [Outcome::Failed, Outcome::Retrying]);
    assert!(
        world
            .state()
            .waiting_from(&"undelivered".into())
            .next()
            .unwrap()
            .input
            .contains(r#""a":1"#)
    );
}

#[test]
fn a_full_lane_drops_only_its_own() {
    let mut world = World::new();
    ["full", "other"].iter().for_each(|name| put_rule(&mut world, name, &json!({"to": [name]})));
    let mut send = |to: &str, number: u32| {
        let own = route(&world, &json!({"id": number.to_string(), "to": to})).remove(0);
        let own = Delivery { input: "x".repeat(1 << 20).into(), ..own };
        world.execute(|tx| Ok(deliveries::queue(tx, own))).unwrap()
    };
    assert_eq!((0..34).filter(|number| send("full", *number)).count(), 32);
    assert!(send("other", 0));
    assert_eq!(world.state().journal(&id_of::<Rule>("full"))[0].count, 2);
}
