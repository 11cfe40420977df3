//! The tables, and how they get from one format to the next.

use crate::Error;
use crate::sql::{Connection, Mode, values};

/// Each takes the tables one format further. One that has been released never changes.
pub const MIGRATIONS: [&str; 1] = [include_str!("format-1.sql")];
pub const FORMAT: i64 = 1;

/// 0 if there are no tables.
pub fn format(connection: &Connection, known: i64) -> Result<i64, Error> {
    let exists =
        "SELECT 1::bigint FROM pg_tables WHERE (schemaname, tablename) = ('homeport', 'head')";
    if connection.first::<(i64,)>(exists, &[])?.is_none() {
        return Ok(0);
    }
    let (found,) = connection.first("SELECT format FROM head", &[])?.ok_or(Error::Damaged)?;
    check(found, known)
}

pub fn check(found: i64, known: i64) -> Result<i64, Error> {
    match found > known {
        true => Err(Error::Newer { place: "the database".to_owned(), found, known }),
        false => Ok(found),
    }
}

/// All the way, or not at all.
pub fn migrate(connection: &Connection, migrations: &[&str]) -> Result<(), Error> {
    let known = migrations.len().try_into().unwrap_or(i64::MAX);
    let Connection::Postgres(session) = connection else { return Ok(()) };
    if format(connection, known)? == known {
        return Ok(());
    }
    let encoding = connection.first("SELECT current_setting('server_encoding')", &[])?;
    if let Some((other,)) = encoding.filter(|(name,): &(String,)| name != "UTF8") {
        return Err(Error::Refused(format!(
            "the database's encoding is {other}, and must be UTF8"
        )));
    }
    connection.within(Mode::Durable, || {
        // Servers may start together. The number spells "homeport".
        session.script("SELECT pg_advisory_xact_lock(7525353784804864628)")?;
        let exists = "SELECT 1::bigint FROM pg_namespace WHERE nspname = 'homeport'";
        if connection.first::<(i64,)>(exists, &[])?.is_none() {
            session.script("CREATE SCHEMA homeport")?;
        }
        let done = format(connection, known)?.try_into().unwrap_or(0);
        migrations.iter().skip(done).try_for_each(|step| session.script(step))?;
        connection.execute("UPDATE head SET format = ?1", values![known]).map(drop)
    })
}

#[test]
fn each_format_has_its_migration() {
    assert_eq!(i64::try_from(MIGRATIONS.len()), Ok(FORMAT));
}
