use std::time::Duration;

use control::session::{Closed, Message, MessageId, Session, Verdict};
use control::{Policy, instances, tasks};
use model::{Status, TaskId};
use serde_json::json;

use crate::world::{CLUSTER, World};

const TEN_SECONDS: Duration = Duration::from_secs(10);

fn with_a_task() -> (World, Session, TaskId) {
    let mut world = World::new();
    let host = world.add_host(1000);
    let definition = world.define(json!({}));
    let task = world.run(&definition, 1).unwrap().tasks[0];
    let session =
        Session::new(world.cluster(), world.connect(host, 1).unwrap(), &Policy::default());
    (world, session, task)
}

fn poll(session: &mut Session, world: &World) -> (Vec<MessageId>, Vec<Message>) {
    session.poll(world.state(), world.now).unwrap().into_iter().unzip()
}

#[test]
fn everything_is_sent_first_then_differences_until_they_are_acknowledged() {
    let (mut world, mut session, task) = with_a_task();
    let (ids, first) = poll(&mut session, &world);
    assert_eq!(first, [Message::Payload(task), Message::Manifest, Message::Heartbeat]);

    world.execute(|tx| tasks::stop(tx, CLUSTER, task, None)).unwrap();
    assert_eq!(poll(&mut session, &world).1, [Message::Payload(task)]);
    // This answers the order to run, not the order to stop.
    session.acknowledged(ids[0]);
    world.wait(TEN_SECONDS);
    let (ids, again) = poll(&mut session, &world);
    assert_eq!(again, [Message::Payload(task), Message::Heartbeat]);

    session.acknowledged(ids[0]);
    world.wait(TEN_SECONDS);
    assert_eq!(poll(&mut session, &world).1, [Message::Heartbeat]);
}

#[test]
fn silence_is_counted_in_heartbeats_and_not_in_time() {
    let (mut world, mut session, _) = with_a_task();
    for _ in 0..3 {
        poll(&mut session, &world);
        world.wait(TEN_SECONDS * 100);
    }
    assert_eq!(session.poll(world.state(), world.now), Err(Closed::Silent));
    assert_eq!(session.silent_for(), TEN_SECONDS * 3);
}

#[test]
fn a_replaced_socket_ends_without_disconnecting_its_successor() {
    let (mut world, mut session, task) = with_a_task();
    let host = world.task(task).instance.unwrap();
    let older = world.state().connection(host).unwrap().clone();
    let newer = world.connect(host, 2).unwrap();
    assert_eq!(session.poll(world.state(), world.now), Err(Closed::Replaced));
    let disconnect = |tx: &mut control::Tx<'_>| {
        instances::disconnect(tx, &older, Duration::ZERO);
        Ok(())
    };
    world.execute(disconnect).unwrap();
    assert_eq!(world.state().connection(host), Some(&newer));
}

#[test]
fn a_task_that_the_store_never_heard_of_is_not_stopped() {
    let (mut world, session, task) = with_a_task();
    let verdict =
        |world: &World| session.verify_stops(world.state(), [task, TaskId(7)].into_iter());
    assert_eq!(verdict(&world), Verdict { stop: vec![], unknown: vec![TaskId(7)] });
    world.report(task, Status::Stopped);
    assert_eq!(verdict(&world), Verdict { stop: vec![task], unknown: vec![TaskId(7)] });
}
