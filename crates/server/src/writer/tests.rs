use std::sync::Mutex;

use control::clusters::{self, ClusterSpec};
use futures_util::FutureExt;
use store::{Record, Revision, Store, Write};

use super::*;
use crate::metrics::Metrics;
use crate::replica::Replica;

#[derive(Clone, Copy)]
enum Fate {
    Commit,
    Fail,
    CommitThenFail,
}

/// SQLite, with each commit held until the test gives it a fate.
struct Gated(Box<dyn Store>, Mutex<mpsc::Receiver<Fate>>);

impl Store for Gated {
    fn load(&mut self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, store::Error> {
        self.0.load(visit)
    }

    fn commit(&mut self, expected: Revision, writes: &[Write]) -> Result<Revision, store::Error> {
        let failure = Err(store::Error::Damaged);
        match self.1.lock().unwrap().recv().unwrap_or(Fate::Commit) {
            Fate::Commit => self.0.commit(expected, writes),
            Fate::Fail => failure,
            Fate::CommitThenFail => self.0.commit(expected, writes).and(failure),
        }
    }
}

fn start(directory: &tempfile::TempDir) -> (Writer, WriterThread, mpsc::Sender<Fate>) {
    let (fates, gate) = mpsc::channel();
    let mut store =
        Gated(store::sqlite::open(directory.path(), 0).unwrap().records, Mutex::new(gate));
    let Replica { state, revision } = Replica::load(|visit| store.load(visit)).unwrap();
    let committer = Committer::new(Box::new(store), revision, Arc::new(Metrics::new()));
    let (writer, thread) =
        Writer::start(state, Policy::default(), committer, Arc::default()).unwrap();
    (writer, thread, fates)
}

fn create(name: &str) -> impl FnOnce(&mut Tx<'_>) -> control::Result<()> + use<> {
    let spec = ClusterSpec::named(name);
    |tx| clusters::create(tx, spec).map(drop)
}

fn names(writer: &Writer) -> Vec<String> {
    writer.snapshot().active_clusters(None).map(|cluster| cluster.name.to_string()).collect()
}

#[tokio::test]
async fn after_a_failed_commit_readers_see_what_the_store_holds() {
    let directory = tempfile::tempdir().unwrap();
    let (writer, mut thread, fates) = start(&directory);
    for (name, fate) in [("a", Fate::Commit), ("lost", Fate::Fail), ("b", Fate::CommitThenFail)] {
        fates.send(fate).unwrap();
        let written = writer.write(create(name)).await;
        assert_eq!(written.is_ok(), matches!(fate, Fate::Commit), "{name}");
    }
    assert_eq!(names(&writer), ["a", "b"]);

    drop(fates);
    writer.write(create("c")).await.unwrap();
    thread.stop().await.unwrap();
    assert_eq!(names(&start(&directory).0), ["a", "b", "c"]);
}

#[tokio::test]
async fn callers_who_fill_their_share_are_throttled_and_agents_are_not() {
    let directory = tempfile::tempdir().unwrap();
    let (writer, _thread, fates) = start(&directory);
    let mut waiting: Vec<_> = (0..MOST_UNANSWERED)
        .map(|number| Box::pin(writer.write(create(&format!("c{number}")))))
        .collect();
    assert!(waiting.iter_mut().all(|write| write.now_or_never().is_none()));
    assert!(matches!(writer.write(create("late")).await, Err(Refused::Busy)));
    let report = writer.queue_for_agent(create("agent")).await;
    assert!(names(&writer).is_empty());

    drop(fates);
    report.await.unwrap();
    assert_eq!(names(&writer).len(), MOST_UNANSWERED + 1);
}

#[tokio::test]
async fn a_flood_of_reports_does_not_keep_a_host_from_registering() {
    let directory = tempfile::tempdir().unwrap();
    let (writer, _thread, fates) = start(&directory);
    for _ in 0..MOST_OF_SOCKETS {
        drop(writer.queue_for_agent(create("same")).await);
    }
    let mut registration = Box::pin(writer.write_for_agent(create("host")));
    assert!((&mut registration).now_or_never().is_none());
    drop(fates);
    registration.await.unwrap();
}
