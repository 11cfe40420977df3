//! Several servers on one database: each follows the change log until it is granted the lease.
//!
//! A term ends with its lease, or when its writer cannot tell what the store holds. Its memory is
//! then discarded, and the server loads again as a standby.

mod keeper;
mod roster;
mod seat;

use std::sync::Arc;
use std::time::Duration;

use keeper::Keeper;
pub use keeper::Permit;
pub use roster::Roster;
pub use seat::{Leader, Seat};
use store::postgres::{Database, Epoch, Follower};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::node::Node;
use crate::replica::{Replica, Unloaded};
use crate::term::Reign;
use crate::{Fatal, blocking};

const FOLLOW_EVERY: Duration = Duration::from_millis(250);
/// Of each statement. A dead connection must not hold up a server that has been granted the lease.
const FOLLOW_DEADLINE: Duration = Duration::from_secs(5);
const MOST_LONE_FAILURES: u32 = 8;
/// A server that cannot lead gives the others their turn, and does not load again and again.
const PAUSE_WHEN_UNFIT: Duration = Duration::from_secs(2);
/// For the requests that have begun, and then for the last commits.
const HANDOVER_STEP: Duration = Duration::from_millis(400);
/// Until then the others may still send requests here.
const NEWS_SPREADS_IN: Duration = Duration::from_millis(200);

/// Makes or migrates the tables, and loads them.
pub async fn open(database: &Database) -> Result<Replica, Fatal> {
    let database = database.clone();
    blocking(move || {
        let hazards =
            database.prepare().map_err(|error| Fatal(format!("cannot use {database}: {error}")))?;
        for hazard in hazards {
            tracing::warn!("the database could lose an acknowledged commit: {hazard}");
        }
        Ok(Replica::load(|visit| database.follower(FOLLOW_DEADLINE).load(visit))?)
    })
    .await?
}

pub struct Standby {
    node: Arc<Node>,
    database: Database,
    most_log_bytes: u64,
    keeper: Keeper,
    roster: roster::Announcer,
    /// `None` while the follower is at work on another thread.
    following: Option<Following>,
}

struct Following {
    follower: Follower,
    replica: Option<Replica>,
}

impl Standby {
    pub fn new(
        node: Arc<Node>,
        database: Database,
        most_log_bytes: u64,
        replica: Replica,
    ) -> Result<Self, Fatal> {
        Ok(Self {
            keeper: Keeper::start(node.clone(), &database)?,
            roster: node.roster.announce(&database)?,
            following: Some(Following {
                follower: database.follower(FOLLOW_DEADLINE),
                replica: Some(replica),
            }),
            node,
            database,
            most_log_bytes,
        })
    }

    pub async fn run(mut self, shutdown: &CancellationToken) {
        while let Some((mut reign, permit)) = shutdown.run_until_cancelled(self.succeed()).await {
            tracing::info!("this server leads");
            reign
                .rule(async { shutdown.run_until_cancelled(permit.lapsed()).await.unwrap_or(()) })
                .await;
            let _ = timeout(HANDOVER_STEP, reign.drain()).await;
            let ended = timeout(HANDOVER_STEP, reign.end()).await;
            self.keeper.resign();
            match ended {
                _ if shutdown.is_cancelled() => self.see_successor().await,
                Ok(Err(cause)) => tracing::error!("this server no longer leads: {cause}"),
                _ => tracing::warn!("this server no longer leads: it could not renew its lease"),
            }
        }
        let _ = timeout(HANDOVER_STEP * 2, async {
            tokio::join!(self.keeper.stop(), self.roster.leave())
        })
        .await;
    }

    /// Follows until this server leads.
    async fn succeed(&mut self) -> (Reign, Permit) {
        let mut lone_failures = 0;
        loop {
            // It comes first: once it is granted, what we then read has every earlier leader's writes.
            let permit = self.keeper.permit();
            let outcome = match (self.catch_up().await, permit) {
                (Ok(()), Some(permit)) => self.take_over(permit).await,
                (outcome, _) => outcome.and(Ok(None)),
            };
            match outcome {
                Ok(Some(begun)) => return begun,
                Ok(None) => {
                    lone_failures = 0;
                    self.node.roster.set_fault(None);
                    self.keeper.stand();
                    let _ = timeout(FOLLOW_EVERY, self.keeper.granted()).await;
                }
                Err(Unloaded::Outage(cause)) => {
                    // The keeper tells of it, unless its own connection works.
                    let is_ours_alone = self.node.standing.borrow().outage.is_none();
                    lone_failures = if is_ours_alone { lone_failures + 1 } else { 0 };
                    if lone_failures >= MOST_LONE_FAILURES {
                        self.node
                            .roster
                            .set_fault(Some(format!("it cannot follow the store: {cause}")));
                    }
                    tracing::debug!("cannot follow the store: {cause}");
                    self.keeper.resign();
                    sleep(FOLLOW_EVERY).await;
                }
                Err(Unloaded::Unfit(cause)) => {
                    self.keeper.resign();
                    self.node.roster.set_fault(Some(cause));
                    sleep(PAUSE_WHEN_UNFIT).await;
                }
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), Unloaded> {
        let fresh =
            || Following { follower: self.database.follower(FOLLOW_DEADLINE), replica: None };
        let (mut copy, node) = (self.following.take().unwrap_or_else(fresh), self.node.clone());
        let (outcome, copy) =
            blocking(move || (copy.catch_up(&node), copy)).await.map_err(unfit)?;
        self.following = Some(copy);
        outcome
    }

    /// `None` if the lease ended first.
    async fn take_over(&mut self, permit: Permit) -> Result<Option<(Reign, Permit)>, Unloaded> {
        let Some(replica) = self.following.take().and_then(|copy| copy.replica) else {
            return Ok(None);
        };
        let stores = self.database.stores(Epoch(permit.epoch), self.most_log_bytes);
        let reign = tokio::select! {
            begun = Reign::begin(&self.node, stores, replica, Some(permit.clone())) => begun.map_err(unfit)?,
            () = permit.lapsed() => return Ok(None),
        };
        self.node.roster.set_fault(None);
        Ok(Some((reign, permit)))
    }

    /// Requests that come meanwhile are forwarded to it.
    async fn see_successor(&self) {
        let mut standing = self.node.standing.subscribe();
        drop(timeout(HANDOVER_STEP * 2, standing.wait_for(|it| it.leader.is_some())).await);
        sleep(NEWS_SPREADS_IN).await;
    }
}

impl Following {
    fn catch_up(&mut self, node: &Node) -> Result<(), Unloaded> {
        let replica = match &mut self.replica {
            Some(replica) => replica.catch_up(&self.follower).and(Ok(replica))?,
            none => none.insert(Replica::load(|visit| self.follower.load(visit))?),
        };
        node.note_listeners(&replica.state);
        node.settings.admit(&replica.state).map(drop).map_err(unfit)
    }
}

fn unfit(Fatal(cause): Fatal) -> Unloaded {
    Unloaded::Unfit(cause)
}
