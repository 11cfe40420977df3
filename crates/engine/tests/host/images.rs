use engine::runtime::{Image, ImageCall};
use engine::{ContainerSpec, Effect, ImageCleanup, ImageReference, PullBehavior, TaskSpec};
use model::Status;

use crate::machine::{CLEANUP_WAIT, Fate, Machine, SECOND, container, task};

fn name(text: &str) -> ImageReference {
    ImageReference::parse(text).unwrap()
}

fn from_registry(repository: &str, id: &str) -> Image {
    Image { id: id.to_owned(), repository_digests: vec![format!("{repository}@sha256:{id}")] }
}

fn using(id: u128, image: &str) -> TaskSpec {
    task(id, [ContainerSpec { image: image.to_owned(), ..container("app", "serve") }])
}

fn is_pull(effect: &Effect) -> bool {
    matches!(effect, Effect::Image { call: ImageCall::Pull { .. }, .. })
}

#[test]
fn each_behavior_pulls_and_falls_back_as_it_should() {
    // Of two tasks with the tag cached: the pulls, and whether they run when the registry lacks it.
    for (behavior, pulls, falls_back) in [
        (PullBehavior::Default, 2, true),
        (PullBehavior::Always, 2, false),
        (PullBehavior::Once, 1, false),
        (PullBehavior::PreferCached, 0, true),
    ] {
        for is_in_registry in [true, false] {
            let mut machine = Machine::with(|settings| settings.pull_behavior = behavior);
            machine.runtime.images.insert(name("app"), from_registry("app", "old"));
            machine
                .runtime
                .registry
                .extend(is_in_registry.then(|| (name("app"), from_registry("app", "new"))));
            machine.run(using(1, "app"));
            machine.restart();
            machine.run(using(2, "app"));
            assert_eq!(machine.running().len() == 2, is_in_registry || falls_back, "{behavior}");
            assert!(!is_in_registry || machine.runtime.pulls == pulls, "{behavior}");
        }
    }
}

#[test]
fn where_every_image_has_a_digest_only_our_own_pulls_are_refreshed() {
    let mut machine = Machine::with(|settings| settings.local_images_have_digests = true);
    machine.runtime.images.insert(name("built"), from_registry("built", "here"));
    machine.runtime.registry.insert(name("app"), from_registry("app", "1"));
    (1..).zip(["built", "app", "app"]).for_each(|(id, image)| machine.run(using(id, image)));
    assert_eq!(machine.runtime.pulls, 2);
}

#[test]
fn tasks_share_a_pull_and_its_failure() {
    for is_in_registry in [true, false] {
        let mut machine = Machine::new();
        machine.runtime.registry.extend(is_in_registry.then(|| (name("app"), Image::default())));
        machine.send(using(1, "app"));
        machine.run(using(2, "app"));
        assert_eq!(machine.runtime.pulls, 1);
        for id in [1, 2] {
            assert_eq!(machine.reason(id).starts_with("CannotPull"), !is_in_registry);
        }
    }
}

#[test]
fn a_pull_that_gets_no_answer_is_tried_four_times() {
    let mut machine = Machine::new();
    machine.send(using(1, "app"));
    let mut times = Vec::new();
    loop {
        let now = machine.runtime.now;
        machine.settle_with(|effect| match is_pull(effect) {
            true => {
                times.push(now.0);
                Fate::Fails
            }
            false => Fate::Works,
        });
        if !machine.tick_by(now + SECOND * 60) {
            break;
        }
    }
    assert_eq!(times, [0, 1000, 3000, 7000]);
    assert_eq!(machine.reason(1), "CannotPullContainerError: app:latest: no answer");
}

#[test]
fn a_stop_does_not_wait_for_a_pull_and_the_last_one_cancels_it() {
    let mut machine = Machine::new();
    [1, 2].into_iter().for_each(|id| machine.send(using(id, "app")));
    while !machine.effects.iter().any(is_pull) {
        machine.step(|_| Fate::Works);
    }
    machine.effects.retain(|effect| !is_pull(effect));
    for (id, cancels) in [(1, false), (2, true)] {
        machine.send_stop(using(id, "app"));
        assert_eq!(machine.effects.contains(&Effect::CancelPull(name("app"))), cancels);
        machine.settle();
        assert_eq!(machine.last_report(id).status, Status::Stopped);
    }
}

#[test]
fn an_image_in_ecr_is_never_pulled_without_a_login() {
    let mut machine = Machine::new();
    machine.run(using(1, "123456789012.dkr.ecr.us-east-1.amazonaws.com/app"));
    assert!(machine.reason(1).contains("HOMEPORT_IMAGE_PREFIXES") && machine.runtime.pulls == 0);
}

#[test]
fn only_what_we_pulled_and_nobody_uses_is_removed() {
    let cleanup =
        ImageCleanup { interval: SECOND * 60, minimum_age: SECOND * 600, most_at_once: 5 };
    let mut machine = Machine::with(|settings| settings.image_cleanup = Some(cleanup));
    machine.runtime.images.insert(name("theirs"), from_registry("theirs", "1"));
    for (id, image) in (1..).zip(["theirs", "done", "busy"]) {
        machine.runtime.registry.insert(name(image), from_registry(image, "1"));
        machine.run(using(id, image));
    }
    [1, 2].into_iter().for_each(|id| machine.stop(id));
    machine.restart();
    let left =
        |m: &Machine| m.runtime.images.keys().map(|i| i.repository.clone()).collect::<Vec<_>>();
    machine.wait(CLEANUP_WAIT - SECOND);
    assert_eq!(left(&machine), ["busy", "done", "local", "theirs"]);
    machine.wait(SECOND * 120);
    assert_eq!(left(&machine), ["busy", "local", "theirs"]);
}
