//! The little of SQL that both databases speak alike. Parameters are written `?1`, `?2`.

use std::borrow::Cow;
use std::ops::ControlFlow;

use crate::{Error, postgres, sqlite};

pub enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Session>),
}

/// PostgreSQL must be told the type of a null too.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Blob(Cow<'a, [u8]>),
}

pub type Row = Vec<Value<'static>>;
pub type Visit<'a, R> = dyn FnMut(R) -> Result<ControlFlow<()>, Error> + 'a;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Reads that all see one moment.
    Snapshot,
    Durable,
    /// A power cut may undo it, whole.
    Losable,
}

macro_rules! values {
    ($($each:expr),* $(,)?) => { &[$($crate::sql::Value::from($each)),*] };
}
pub(crate) use values;

impl Connection {
    /// Returns how many rows it changed.
    pub fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<u64, Error> {
        match self {
            Self::Sqlite(own) => sqlite::execute(own, sql, values),
            Self::Postgres(own) => own.execute(sql, values),
        }
    }

    /// For a result that is small.
    pub fn all<R: Columns>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<R>, Error> {
        let mut rows = Vec::new();
        match self {
            Self::Sqlite(own) => sqlite::each(own, sql, values, &mut |row| {
                rows.push(row);
                Ok(ControlFlow::Continue(()))
            })?,
            Self::Postgres(own) => rows = own.all(sql, values)?,
        }
        rows.into_iter().map(|row| R::read(row).ok_or(Error::Damaged)).collect()
    }

    pub fn first<R: Columns>(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<R>, Error> {
        Ok(self.all(sql, values)?.into_iter().next())
    }

    /// For a result of any size. `visit` may ask for more, and sees the same moment.
    pub fn each<R: Columns>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        visit: &mut Visit<'_, R>,
    ) -> Result<(), Error> {
        let visit = &mut |row| visit(R::read(row).ok_or(Error::Damaged)?);
        match self {
            Self::Sqlite(own) => sqlite::each(own, sql, values, visit),
            Self::Postgres(own) => self.within(Mode::Snapshot, || own.each(sql, values, visit)),
        }
    }

    /// Runs `HEAD VALUES (…) TAIL` for each row.
    pub fn insert(&self, head: &str, rows: &[Vec<Value<'_>>], tail: &str) -> Result<(), Error> {
        // Only PostgreSQL has round trips to save.
        for rows in rows.chunks(if matches!(self, Self::Sqlite(_)) { 1 } else { 500 }) {
            let mut numbers = (1..).map(|number| format!("?{number}"));
            let places = rows.iter().map(|row| Vec::from_iter(numbers.by_ref().take(row.len())));
            let places = Vec::from_iter(places.map(|row| row.join(","))).join("),(");
            self.execute(&format!("{head} VALUES ({places}) {tail}"), &rows.concat())?;
        }
        Ok(())
    }

    /// In a transaction: the one that is open, if there is one.
    pub fn within<T>(
        &self,
        mode: Mode,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let is_new = match self {
            Self::Sqlite(own) => sqlite::begin(own, mode)?,
            Self::Postgres(own) => own.begin(mode)?,
        };
        if !is_new {
            return work();
        }
        let _ending = Ending(self, mode);
        let outcome = work()?;
        match self {
            Self::Sqlite(own) => own.execute_batch("COMMIT")?,
            Self::Postgres(own) => own.commit()?,
        }
        Ok(outcome)
    }
}

/// Undoes what has not been committed, after a panic too.
struct Ending<'a>(&'a Connection, Mode);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        match self.0 {
            Connection::Sqlite(own) => sqlite::end(own, self.1),
            Connection::Postgres(own) => own.end(),
        }
    }
}

macro_rules! conversions {
    ($($from:ty: $convert:expr;)+) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from(value: $from) -> Self {
                let convert: fn($from) -> Self = $convert;
                convert(value)
            }
        }
    )+};
}

conversions! {
    i64: |it| Self::Int(Some(it));
    u32: |it| Self::Int(Some(it.into()));
    bool: |it| Self::Int(Some(it.into()));
    Option<i64>: Self::Int;
    Option<i32>: |it| Self::Int(it.map(Into::into));
    &'a str: |it| Some(it).into();
    &'a String: |it| it.as_str().into();
    Option<&'a str>: |it| Self::Text(it.map(Into::into));
    &'a [u8]: |it| Self::Blob(it.into());
}

pub trait Field: Sized {
    fn read(value: Value<'static>) -> Option<Self>;
}

impl Field for i64 {
    fn read(value: Value<'static>) -> Option<Self> {
        if let Value::Int(number) = value { number } else { None }
    }
}

impl Field for String {
    fn read(value: Value<'static>) -> Option<Self> {
        if let Value::Text(text) = value { text.map(Cow::into_owned) } else { None }
    }
}

impl Field for Vec<u8> {
    fn read(value: Value<'static>) -> Option<Self> {
        if let Value::Blob(bytes) = value { Some(bytes.into_owned()) } else { None }
    }
}

impl<T: Field> Field for Option<T> {
    fn read(value: Value<'static>) -> Option<Self> {
        match value {
            Value::Int(None) | Value::Text(None) => Some(None),
            value => T::read(value).map(Some),
        }
    }
}

pub trait Columns: Sized {
    fn read(row: Row) -> Option<Self>;
}

impl Columns for Row {
    fn read(row: Row) -> Option<Self> {
        Some(row)
    }
}

macro_rules! tuples {
    ($(($($field:ident)+))+) => {$(
        impl<$($field: Field),+> Columns for ($($field,)+) {
            fn read(row: Row) -> Option<Self> {
                let mut row = row.into_iter();
                Some(($($field::read(row.next()?)?,)+))
            }
        }
    )+};
}

tuples! { (A) (A B) (A B C) (A B C D E F) }
