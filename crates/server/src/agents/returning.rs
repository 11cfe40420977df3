//! The first moments of a term, when hosts that are well have not yet found the new leader.

use std::time::Duration;

use control::State;
use model::InstanceId;
use tokio::time::{Instant, timeout_at};

use crate::Shared;

/// With the wait for a leader, it is within a client's deadline.
const LONGEST_WAIT: Duration = Duration::from_secs(4);

pub struct Returning {
    hosts: Vec<InstanceId>,
    until: Instant,
}

impl Returning {
    pub fn new(state: &State) -> Self {
        let hosts = state.active_clusters(None).flat_map(|it| state.instances_in(it.id, None));
        let hosts = hosts.filter(|it| it.is_registered() && it.lost_at.is_none());
        Self { hosts: hosts.map(|it| it.id).collect(), until: Instant::now() + LONGEST_WAIT }
    }
}

/// Otherwise RunTask would answer that there is no host, and its `clientToken` would repeat that.
pub async fn await_hosts(shared: &Shared) {
    let Returning { hosts, until } = &shared.returning;
    if Instant::now() < *until {
        let (mut news, mut absent) = (shared.wakers.for_connections(), hosts.iter().peekable());
        let are_back = news.wait_for(|()| {
            let state = shared.writer.snapshot();
            while absent.next_if(|id| state.connection(**id).is_some()).is_some() {}
            absent.peek().is_none()
        });
        drop(shared.shutdown.run_until_cancelled(timeout_at(*until, are_back)).await);
    }
}
