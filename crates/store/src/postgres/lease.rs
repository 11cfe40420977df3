//! Who may write, by the database's clock.

use std::time::Duration;

use super::CLOCK;
use super::schema::FORMAT;
use crate::Error;
use crate::sql::{Connection, values};

const FRESH: &str = "expires_at = clock_timestamp() + ?2 * interval '1 millisecond'";

/// One unbroken time of leading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(pub i64);

pub struct Lease {
    pub(super) connection: Connection,
    pub(super) length: Duration,
}

impl Lease {
    /// What its holder has said of itself, unless it is free.
    pub fn holder(&self) -> Result<Option<String>, Error> {
        let select = "SELECT holder FROM head WHERE expires_at > clock_timestamp()";
        Ok(self.connection.first(select, &[])?.map(|(holder,)| holder))
    }

    /// `holder` must be that of one process, which need not wait for a lease of its own to end.
    pub fn claim(&self, holder: &str) -> Result<Option<Epoch>, Error> {
        let update = format!(
            "UPDATE head SET epoch = greatest(epoch + 1, {CLOCK}), holder = ?1, {FRESH}
             WHERE format = {FORMAT} AND (expires_at <= clock_timestamp() OR holder = ?1)
             RETURNING epoch"
        );
        let granted = self.connection.first(&update, values![holder, self.millis()])?;
        Ok(granted.map(|(epoch,)| Epoch(epoch)))
    }

    /// `false` if it has ended.
    pub fn renew(&self, epoch: Epoch) -> Result<bool, Error> {
        let update = format!("UPDATE head SET {FRESH} WHERE {}", is_held());
        Ok(self.connection.execute(&update, values![epoch.0, self.millis()])? == 1)
    }

    pub fn release(&self, epoch: Epoch) -> Result<(), Error> {
        let update = "UPDATE head SET expires_at = '-infinity' WHERE epoch = ?1";
        self.connection.execute(update, values![epoch.0]).map(drop)
    }

    fn millis(&self) -> i64 {
        self.length.as_millis().try_into().unwrap_or(i64::MAX)
    }
}

/// Of the epoch `?1`. A migration by a newer server ends it too.
pub(super) fn is_held() -> String {
    format!("epoch = ?1 AND expires_at > clock_timestamp() AND format = {FORMAT}")
}
