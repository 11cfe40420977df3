//! An empty store of each kind. PostgreSQL is the real one, on a socket in a scratch directory.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use store::backup::Place;
use store::postgres::{Address, Database};
use store::{Record, Stores, Write};
use tempfile::TempDir;

pub const LONG: Duration = Duration::from_secs(600);
const NOBODY: u32 = 65534;

pub enum Backend {
    Sqlite(TempDir),
    Postgres(Postgres),
}

/// Makes a test of each function, for each store.
macro_rules! on_both {
    ($($test:ident),+) => {$(
        mod $test {
            #[test]
            fn sqlite() {
                super::$test(&$crate::backend::Backend::sqlite());
            }

            #[test]
            fn postgres() {
                super::$test(&$crate::backend::Backend::postgres());
            }
        }
    )+};
}
pub(crate) use on_both;

impl Backend {
    pub fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn postgres() -> Self {
        Self::Postgres(Postgres::start())
    }

    pub fn open(&self) -> Stores {
        self.try_open(u64::MAX).unwrap()
    }

    pub fn try_open(&self, most_log_bytes: u64) -> Result<Stores, store::Error> {
        match self {
            Self::Sqlite(directory) => store::sqlite::open(directory.path(), most_log_bytes),
            Self::Postgres(Postgres { database, .. }) => {
                database.prepare()?;
                let epoch = database.lease(LONG, LONG).claim("test")?.unwrap();
                Ok(database.stores(epoch, most_log_bytes))
            }
        }
    }

    pub fn place(&self) -> Place<'_> {
        match self {
            Self::Sqlite(directory) => Place::Directory(directory.path()),
            Self::Postgres(own) => Place::Database(&own.database),
        }
    }
}

pub struct Postgres {
    pub database: Database,
    directory: TempDir,
    process: Child,
}

impl Postgres {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        if geteuid().is_root() {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let settings = ["--no-sync", "--username=test", "--encoding=UTF8", "--locale=C", "data"];
        let made = program("initdb", path).args(settings).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        let host = path.display().to_string().replace('/', "%2F");
        let url = format!("postgres://test@{host}/postgres?sslmode=disable");
        let database = Database::at(Address::parse(&url, None, |_, _| Err(String::new())).unwrap());
        let own = Self { database, process: launch(path), directory };
        own.await_start();
        own
    }

    pub fn restart(&mut self) {
        self.stop();
        self.process = launch(self.directory.path());
        self.await_start();
    }

    pub fn sql(&self, sql: &str) -> String {
        let done = self
            .client("psql")
            .args(["-Atc", &format!("SET search_path = homeport; {sql}")])
            .output();
        let done = done.unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap().lines().last().unwrap().to_owned()
    }

    fn client(&self, name: &str) -> Command {
        let mut command = program(name, self.directory.path());
        command.args(["--username=test", "--dbname=postgres", "--host"]).arg(self.directory.path());
        command
    }

    fn await_start(&self) {
        let began = Instant::now();
        while !self.client("pg_isready").output().unwrap().status.success() {
            assert!(began.elapsed().as_secs() < 60, "PostgreSQL has not started");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn stop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::QUIT).unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn launch(directory: &Path) -> Child {
    let mut command = program("postgres", directory);
    command.args(["-D", "data", "-h", "", "-F", "-k"]).arg(directory);
    command.stderr(Stdio::null()).spawn().unwrap()
}

/// Debian keeps them off the path, and PostgreSQL refuses to be root.
fn program(name: &str, directory: &Path) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|it| it.path().join("bin").join(name)).filter(|it| it.exists()).max();
    let mut command = Command::new(found.unwrap_or_else(|| PathBuf::from(name)));
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(directory);
    command
}

pub fn write(key: &str, body: Option<&str>) -> Write {
    Write { kind: "a", key: key.to_owned(), body: body.map(Into::into) }
}

/// The revision, and each record as `key=body`.
pub fn load(stores: &mut Stores) -> (store::Revision, Vec<String>) {
    let mut all = Vec::new();
    let revision =
        stores.records.load(&mut |Record { key, body, .. }| all.push(format!("{key}={body}")));
    all.sort();
    (revision.unwrap(), all)
}
