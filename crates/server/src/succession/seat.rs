//! How one server process is known to the others.

use aws::client::{Dialer, Endpoint};
use aws::tls::{Pin, Trust};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::Fatal;
use crate::reach::Reach;

/// It is the lease's holder. Servers of different versions read it, so members are only added.
#[derive(Serialize, Deserialize)]
pub struct Seat {
    /// New at each start, so that a copy of a data directory is another server.
    pub id: String,
    pub url: String,
    pub pin: Option<Pin>,
    /// Whoever has it can read the database, and is believed about where a request came from.
    pub token: String,
}

impl Seat {
    pub fn new(reach: &Reach) -> Result<Self, Fatal> {
        let random = || crate::secret().map_err(|error| Fatal(error.message));
        Ok(Self { id: random()?, url: reach.own_url(), pin: reach.pin, token: random()? })
    }

    pub fn spelt(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// Another server, which holds the lease.
pub struct Leader {
    pub holder: String,
    pub url: Endpoint,
    pub token: String,
    pub dialer: Dialer,
    pub deposed: CancellationToken,
}

impl Leader {
    pub fn read(holder: &str) -> Option<Self> {
        let Seat { url, pin, token, .. } = serde_json::from_str(holder).ok()?;
        let url: Endpoint = url.parse().ok()?;
        let dialer = Dialer::new(&pin.map(Trust::Pinned).unwrap_or_default(), url.is_tls()).ok()?;
        Some(Self {
            holder: holder.to_owned(),
            url,
            token,
            dialer,
            deposed: CancellationToken::new(),
        })
    }
}
