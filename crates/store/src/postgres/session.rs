//! One connection, driven by the thread that uses it.
//!
//! A statement that passes its deadline loses its connection, and is never cancelled: a commit whose
//! wait for a standby is cancelled reports success.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, NoTls};

use super::Address;
use crate::Error;
use crate::sql::{Mode, Row, Value, Visit};

/// The database must not hold locks for a server that is frozen or cut off.
const SETTINGS: &str = "SET search_path = homeport; SET idle_in_transaction_session_timeout = '5s';
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = error;
    SET tcp_keepalives_idle = 3; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3";
/// For TLS and the login, on top of each host's `connect_timeout`.
const GREETING: Duration = Duration::from_secs(2);
const ROWS_AT_ONCE: usize = 200;

pub struct Session {
    address: Arc<Address>,
    deadline: Duration,
    link: RefCell<Option<Link>>,
    /// Then a lost connection must not be made good.
    is_in_transaction: Cell<bool>,
}

struct Link {
    client: Client,
    runtime: Driver,
}

/// It may be dropped on an asynchronous thread, which cannot wait for it.
struct Driver(Option<Runtime>);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Driver {
    fn run<T>(&self, deadline: Duration, work: impl Future<Output = T>) -> Result<T, Error> {
        let done = self
            .0
            .as_ref()
            .and_then(|it| it.block_on(async { timeout(deadline, work).await.ok() }));
        done.ok_or_else(|| Error::Postgres(format!("no answer within {deadline:?}")))
    }
}

pub type Parameter<'a> = (Box<dyn ToSql + Sync + 'a>, Type);

impl Session {
    pub fn new(address: Arc<Address>, deadline: Duration) -> Self {
        Self { address, deadline, link: RefCell::default(), is_in_transaction: Cell::default() }
    }

    pub fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<u64, Error> {
        let (sql, parameters) =
            (sql.replace('?', "$"), Vec::from_iter(values.iter().map(parameter)));
        self.call(async |client| client.execute_typed(&sql, &borrowed(&parameters)).await)
    }

    pub fn all(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Row>, Error> {
        self.query(sql, &Vec::from_iter(values.iter().map(parameter)))
    }

    pub fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, Error> {
        let sql = sql.replace('?', "$");
        let rows =
            self.call(async |client| client.query_typed(&sql, &borrowed(parameters)).await)?;
        rows.iter().map(|row| read(row).map_err(|_| Error::Damaged)).collect()
    }

    /// In a transaction.
    pub fn each(
        &self,
        sql: &str,
        values: &[Value<'_>],
        visit: &mut Visit<'_, Row>,
    ) -> Result<(), Error> {
        self.execute(&format!("DECLARE walk NO SCROLL CURSOR FOR {sql}"), values)?;
        'walk: loop {
            let rows = self.all(&format!("FETCH {ROWS_AT_ONCE} FROM walk"), &[])?;
            let is_last = rows.len() < ROWS_AT_ONCE;
            for row in rows {
                if visit(row)?.is_break() {
                    break 'walk;
                }
            }
            if is_last {
                break;
            }
        }
        self.script("CLOSE walk")
    }

    pub fn script(&self, sql: &str) -> Result<(), Error> {
        self.call(async |client| client.batch_execute(sql).await)
    }

    /// `false` if a transaction is open already.
    pub fn begin(&self, mode: Mode) -> Result<bool, Error> {
        if self.is_in_transaction.get() {
            return Ok(false);
        }
        self.script(match mode {
            Mode::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Mode::Durable => "BEGIN",
            Mode::Losable => "BEGIN; SET LOCAL synchronous_commit = off",
        })?;
        self.is_in_transaction.set(true);
        Ok(true)
    }

    pub fn commit(&self) -> Result<(), Error> {
        self.script("COMMIT").map(|()| self.is_in_transaction.set(false))
    }

    /// Hanging up undoes a transaction, and cannot fail.
    pub fn end(&self) {
        if self.is_in_transaction.replace(false) {
            self.link.take();
        }
    }

    fn call<T>(
        &self,
        ask: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        let link = match (self.link.take(), self.is_in_transaction.get()) {
            (Some(link), true) => link,
            (None, true) => return Err(Error::Postgres("the connection was lost".to_owned())),
            (link, false) => link.filter(Link::is_open).map_or_else(|| self.connect(), Ok)?,
        };
        let answer = link.runtime.run(self.deadline, ask(&link.client))?.map_err(failed)?;
        self.link.replace(Some(link));
        Ok(answer)
    }

    /// Each host has its own deadline, so one that has hung does not hide the others.
    fn connect(&self) -> Result<Link, Error> {
        let Address { hosts, latest, .. } = &*self.address;
        let (first, mut outcome) =
            (latest.load(Relaxed), Err(Error::Postgres("there is no host".into())));
        for (position, host) in hosts.iter().enumerate().cycle().skip(first).take(hosts.len()) {
            outcome = self.connect_to(host).inspect(|_| latest.store(position, Relaxed));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn connect_to(&self, config: &Config) -> Result<Link, Error> {
        let runtime = Driver(Some(Builder::new_current_thread().enable_all().build()?));
        let hosts = u32::try_from(config.get_hosts().len()).unwrap_or(1);
        let patience =
            config.get_connect_timeout().copied().unwrap_or_default().saturating_mul(hosts);
        // One that waits for a lock does not notice that we have hung up, and would keep its place.
        let settings =
            format!("{SETTINGS}; SET lock_timeout = {}", self.deadline.as_millis() * 9 / 10);
        let connect = async {
            let client = match &self.address.tls {
                Some(tls) => config
                    .connect(tls.clone())
                    .await
                    .map(|(client, it)| (client, drop(tokio::spawn(it)))),
                None => {
                    config.connect(NoTls).await.map(|(client, it)| (client, drop(tokio::spawn(it))))
                }
            }?
            .0;
            client.batch_execute(&settings).await.and(Ok(client))
        };
        let client = runtime.run(patience.saturating_add(GREETING), connect)?.map_err(failed)?;
        Ok(Link { client, runtime })
    }
}

impl Link {
    /// It hears of a restart only when it is driven.
    fn is_open(&self) -> bool {
        let listen = async {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        };
        self.runtime.run(GREETING, listen).is_ok() && !self.client.is_closed()
    }
}

fn failed(error: tokio_postgres::Error) -> Error {
    Error::Postgres(cause(&error))
}

/// Without the database's details, which can quote a row.
pub fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(own), _) => own.message().to_owned(),
        (None, Some(source)) => source.to_string(),
        (None, None) => error.to_string(),
    }
}

fn parameter<'a>(value: &'a Value<'_>) -> Parameter<'a> {
    match value {
        Value::Int(number) => (Box::new(number), Type::INT8),
        Value::Text(text) => (Box::new(text.as_deref().map(escape)), Type::TEXT),
        Value::Blob(bytes) => (Box::new(&bytes[..]), Type::BYTEA),
    }
}

pub fn texts<'a>(all: impl Iterator<Item = Option<&'a str>>) -> Parameter<'a> {
    (Box::new(Vec::from_iter(all.map(|text| text.map(escape)))), Type::TEXT_ARRAY)
}

pub fn number(value: i64) -> Parameter<'static> {
    (Box::new(value), Type::INT8)
}

fn borrowed<'a>(parameters: &'a [Parameter<'_>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    parameters.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect()
}

fn read(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let read = |(at, column): (usize, &tokio_postgres::Column)| {
        Ok(match *column.type_() {
            Type::INT8 => Value::Int(row.try_get(at)?),
            Type::BYTEA => Value::Blob(row.try_get::<_, Vec<u8>>(at)?.into()),
            _ => Value::Text(row.try_get::<_, Option<String>>(at)?.map(|it| unescape(it).into())),
        })
    };
    row.columns().iter().enumerate().map(read).collect()
}

/// PostgreSQL's text cannot hold a NUL. This spelling keeps order and prefixes.
fn escape(text: &str) -> Cow<'_, str> {
    match text.bytes().any(|byte| byte < 2) {
        true => text.replace('\u{1}', "\u{1}\u{3}").replace('\0', "\u{1}\u{2}").into(),
        false => text.into(),
    }
}

fn unescape(text: String) -> String {
    match text.contains('\u{1}') {
        true => text.replace("\u{1}\u{2}", "\0").replace("\u{1}\u{3}", "\u{1}"),
        false => text,
    }
}
