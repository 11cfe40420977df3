//! The server's shell and its store. It does what `server::writer` and `server::agents` do.

use std::collections::{BTreeMap, BTreeSet};

use control::clusters::{self, ClusterId, ClusterSpec};
use control::instances::{self, Connection};
use control::pipeline::{Batch, Pipeline, Step};
use control::session::{self, Message, Session};
use control::stored::{self, Write};
use control::{Change, Control, Policy, State, Tx, definitions, retention, tasks};
use model::{HealthStatus, Tags, TaskId, Timestamp};

use crate::checks::promises::{Promise, Promises};
use crate::checks::{Bounds, Progress};
use crate::clock::{Clock, Event};
use crate::network::{Link, Network, ToAgent, ToServer};
use crate::{catalogue, groups};

pub const CLUSTER: &str = "default";
const STOPPED_TASKS_HELD: usize = 5;

pub struct Server {
    policy: Policy,
    pub cluster: ClusterId,
    records: BTreeMap<(&'static str, String), String>,
    history: BTreeSet<TaskId>,
    /// What readers saw last.
    snapshot: State,
    process: Option<Process>,
    pub promises: Promises,
    progress: Progress,
}

struct Process {
    life: u64,
    control: Control,
    pipeline: Pipeline<Reply>,
    /// With the state that it leads to.
    in_flight: Option<(Vec<Write>, State)>,
    /// `None` until the connection is committed.
    seats: BTreeMap<Link, Option<(Connection, Session)>>,
    bounds: Bounds,
}

enum Reply {
    Welcome(Link, Connection),
    Acknowledge(Link, u64),
    Promise(Promise),
}

impl Server {
    pub fn new(clock: &mut Clock, policy: Policy, is_elastic: bool) -> Self {
        let mut control = Control::new(State::default(), policy.clone(), 0);
        let (cluster, changes) = (control.execute(clock.now, |tx| {
            for document in catalogue::definitions() {
                definitions::register(tx, document, Tags::default(), String::new());
            }
            let cluster = clusters::create(tx, ClusterSpec::named(CLUSTER))?.id;
            if is_elastic {
                groups::found(tx, clock)?;
            }
            Ok(cluster)
        }))
        .unwrap();
        let (records, history, process, promises, progress) = Default::default();
        let snapshot = control.state().clone();
        let mut server =
            Self { policy, cluster, records, history, snapshot, process, promises, progress };
        server.write(clock, encode(&changes));
        server
    }

    pub fn snapshot(&self) -> &State {
        &self.snapshot
    }

    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    pub fn check_promises(&self) {
        self.promises.check(&self.snapshot, self.cluster, &self.history);
    }

    /// A controller that was not woken when it should have been acts now.
    pub fn check_sweep(&self, clock: &Clock) {
        let live = &self.process.as_ref().unwrap().control;
        let mut control = Control::new(live.state().clone(), self.policy.clone(), 0);
        while control.next_due().is_some_and(|due| due <= clock.now) {
            let changes = control.reconcile(clock.now).changes;
            assert!(changes.is_empty(), "a wake-up was missed: {:.2000}", format!("{changes:?}"));
        }
    }

    pub fn start(&mut self, clock: &mut Clock) {
        if self.process.is_none() {
            let control = self.load(clock, &State::default());
            let bounds = Bounds::new(control.state(), self.policy.clone(), clock.now);
            let (life, (pipeline, in_flight, seats)) = (clock.number(), Default::default());
            self.process = Some(Process { life, control, pipeline, in_flight, seats, bounds });
        }
    }

    pub fn crash(&mut self, clock: &mut Clock, network: &mut Network) {
        self.leave_commit_in_doubt(clock);
        let links = self.process.take().into_iter().flat_map(|process| process.seats.into_keys());
        links.for_each(|link| network.down(clock, link, &ToAgent::Close));
    }

    fn leave_commit_in_doubt(&mut self, clock: &mut Clock) {
        let in_flight = self.process.as_mut().and_then(|process| process.in_flight.take());
        if let Some((writes, state)) = in_flight.filter(|_| clock.rng.bool()) {
            clock.mark("commits that were applied, but never confirmed");
            self.write(clock, writes);
            self.snapshot = state;
        }
    }

    fn load(&mut self, clock: &mut Clock, earlier: &State) -> Control {
        let mut state = State::default();
        self.records
            .iter()
            .for_each(|((kind, _), body)| stored::load(&mut state, kind, body).unwrap());
        let mut whole = state.clone();
        whole.keep_volatile_of(&self.snapshot);
        assert!(whole == self.snapshot, "the store does not hold what was committed");
        state.keep_volatile_of(earlier);
        self.snapshot = state.clone();
        self.check_promises();
        Control::new(state, self.policy.clone(), clock.rng.u64(..))
    }

    fn write(&mut self, clock: &mut Clock, writes: Vec<Write>) {
        for Write { kind, key, body } in writes {
            clock.record((kind, &key, &body));
            match body {
                Some(body) => self.records.insert((kind, key), body),
                None => self.records.remove(&(kind, key)),
            };
        }
    }

    /// An API call. With no server, it is not made.
    pub fn call(
        &mut self,
        clock: &mut Clock,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<Option<Promise>>,
    ) {
        self.execute(clock, |tx| Ok(command(tx)?.map(Reply::Promise)));
    }

    fn execute(
        &mut self,
        clock: &mut Clock,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<Option<Reply>>,
    ) {
        let Some(process) = &mut self.process else { return };
        match process.control.execute(clock.now, command) {
            Ok((reply, changes)) => {
                process.bounds.follow(clock, &changes, false);
                process.pipeline.push(changes, reply);
            }
            Err(error) => {
                assert!(!matches!(error, control::Error::Server(_)), "a command panicked")
            }
        }
    }

    pub fn archive(&mut self, clock: &mut Clock) {
        let due = retention::tasks_to_archive(&self.snapshot, STOPPED_TASKS_HELD, clock.now);
        let ids: Vec<_> = due.map(|(_, task)| task.id).collect();
        self.history.extend(&ids);
        self.execute(clock, |tx| {
            retention::forget_tasks(tx, &ids);
            Ok(None)
        });
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let process = self.process.as_ref()?;
        let sessions = process.seats.values().flatten().map(|(_, session)| session.next_due());
        sessions.chain(process.control.next_due()).min()
    }

    pub fn tick(&mut self, clock: &mut Clock, network: &mut Network) {
        let (Some(process), now) = (&mut self.process, clock.now) else { return };
        let done = process.control.reconcile(now);
        assert!(done.set_aside.is_empty(), "a controller panicked: {:?}", done.set_aside);
        process.bounds.follow(clock, &done.changes, true);
        process.pipeline.push(done.changes, None);
        self.poll(clock, network, Session::tick, |_, session| session.next_due() <= now);
    }

    /// Call it after anything that may have given the pipeline work.
    pub fn advance(&mut self, clock: &mut Clock, network: &mut Network) {
        while let Some(process) = &mut self.process {
            match process.pipeline.advance(process.control.state()) {
                Some(Step::Commit(changes)) => {
                    process.in_flight = Some((encode(&changes), process.control.state().clone()));
                    let takes = if clock.happens(clock.rates.delay) { 50..1500 } else { 1..8 };
                    clock.after(takes, Event::Committed { life: process.life });
                }
                Some(Step::Release(batch)) => self.release(clock, network, *batch),
                None => return,
            }
        }
    }

    pub fn committed(&mut self, clock: &mut Clock, network: &mut Network, life: u64) {
        let Some(process) = self.process.as_mut().filter(|process| process.life == life) else {
            return;
        };
        if !clock.happens(clock.rates.commit_failure) {
            let (writes, batch) =
                (process.in_flight.take().unwrap().0, process.pipeline.committed());
            self.write(clock, writes);
            return self.release(clock, network, batch.unwrap());
        }
        clock.say(format_args!("a commit fails"));
        let (earlier, refused) = (process.control.state().clone(), process.pipeline.failed());
        self.leave_commit_in_doubt(clock);
        let control = self.load(clock, &earlier);
        let process = self.process.as_mut().unwrap();
        process.bounds.reload(control.state());
        process.control = control;
        for reply in refused {
            if let Reply::Welcome(link, connection) = reply {
                self.hang_up(clock, network, link, Some(connection));
            }
        }
        self.poll(clock, network, Session::poll, |_, _| true);
    }

    fn release(&mut self, clock: &mut Clock, network: &mut Network, batch: Batch<Reply>) {
        self.snapshot = batch.state;
        batch.changes.iter().for_each(|change| self.progress.follow(clock, change));
        for reply in batch.replies {
            match reply {
                Reply::Promise(promise) => self.promises.acknowledged(promise),
                Reply::Acknowledge(link, message) => {
                    network.down(clock, link, &ToAgent::ReportAcknowledged(message));
                }
                Reply::Welcome(link, connection) => {
                    match self.process.as_mut().unwrap().seats.get_mut(&link) {
                        Some(seat) => {
                            let session =
                                Session::new(self.cluster, connection.clone(), &self.policy);
                            *seat = Some((connection, session));
                            network.down(clock, link, &ToAgent::Welcome);
                        }
                        None => self.hang_up(clock, network, link, Some(connection)),
                    }
                }
            }
        }
        let concerned: BTreeSet<_> = batch.changes.iter().filter_map(session::concerned).collect();
        self.poll(clock, network, Session::poll, |connection, _| {
            concerned.contains(&connection.instance)
        });
    }

    fn poll(
        &mut self,
        clock: &mut Clock,
        network: &mut Network,
        ask: session::Poll,
        is_due: impl Fn(&Connection, &Session) -> bool,
    ) {
        let (Some(process), state) = (&mut self.process, &self.snapshot) else { return };
        let mut closed = Vec::new();
        for (&link, seat) in &mut process.seats {
            let Some((connection, session)) = seat.as_mut().filter(|(c, s)| is_due(c, s)) else {
                continue;
            };
            let Ok(messages) = ask(session, state, clock.now) else {
                closed.push(link);
                continue;
            };
            for (message, what) in messages {
                let frame = match what {
                    Message::Heartbeat => ToAgent::Heartbeat,
                    Message::Pull(_) => continue,
                    Message::Manifest => {
                        let wanted =
                            state.live_tasks_on(connection.instance).filter(|t| t.stop.is_none());
                        ToAgent::Manifest(wanted.map(|task| task.id).collect())
                    }
                    Message::Payload(id) => {
                        let task = state.task(self.cluster, id).unwrap();
                        let spec = Box::new(catalogue::spec(state, task));
                        ToAgent::Payload { message, is_wanted: task.stop.is_none(), spec }
                    }
                };
                network.down(clock, link, &frame);
            }
        }
        closed.into_iter().for_each(|link| self.hang_up(clock, network, link, None));
    }

    /// `unseated` is a connection that was made, but never got its session.
    fn hang_up(
        &mut self,
        clock: &mut Clock,
        network: &mut Network,
        link: Link,
        unseated: Option<Connection>,
    ) {
        let seat = self.process.as_mut().and_then(|process| process.seats.remove(&link)).flatten();
        let silent_for = seat.as_ref().map(|(_, session)| session.silent_for()).unwrap_or_default();
        network.down(clock, link, &ToAgent::Close);
        if let Some(connection) = seat.map(|(connection, _)| connection).or(unseated) {
            self.execute(clock, |tx| {
                instances::disconnect(tx, &connection, silent_for);
                Ok(None)
            });
        }
    }

    pub fn receive(
        &mut self,
        clock: &mut Clock,
        network: &mut Network,
        link: Link,
        frame: ToServer,
    ) {
        let (cluster, Some(process)) = (self.cluster, &mut self.process) else {
            return network.down(clock, link, &ToAgent::Close);
        };
        let (instance, session) = match (&frame, process.seats.get_mut(&link)) {
            (ToServer::Hello(registration), None) => {
                process.seats.insert(link, None);
                let session = clock.number();
                return self.execute(clock, |tx| {
                    let instance = instances::register(tx, (**registration).clone())?.id;
                    let connection = Connection { instance, session };
                    instances::connect(tx, cluster, connection.clone())?;
                    Ok(Some(Reply::Welcome(link, connection)))
                });
            }
            (ToServer::Close, Some(_)) => return self.hang_up(clock, network, link, None),
            (_, Some(Some((connection, session)))) => (connection.instance, session),
            _ => return,
        };
        session.heard();
        if self.snapshot.connection(instance) == process.control.state().connection(instance) {
            process.bounds.heard(instance, clock.now);
        }
        match frame {
            ToServer::Acknowledge(message) => session.acknowledged(message),
            ToServer::VerifyStops(candidates) => {
                let mut verdict = session.verify_stops(&self.snapshot, candidates.into_iter());
                verdict.stop.extend(verdict.unknown.iter().filter(|id| self.history.contains(id)));
                network.down(clock, link, &ToAgent::Stop(verdict.stop));
            }
            // One that can never be taken is acknowledged too.
            ToServer::Report(message, report) => self.execute(clock, |tx| {
                let _ = tasks::report(tx, cluster, Some(instance), &report);
                Ok(Some(Reply::Acknowledge(link, message)))
            }),
            ToServer::RuntimeIsSick(is_sick) => self.execute(clock, |tx| {
                let status = if is_sick { HealthStatus::Unhealthy } else { HealthStatus::Healthy };
                instances::report_runtime(tx, instance, status, None);
                Ok(None)
            }),
            ToServer::Hello(_) | ToServer::Close => {}
        }
    }
}

fn encode(changes: &[Change]) -> Vec<Write> {
    stored::encode_all(changes).unwrap()
}
