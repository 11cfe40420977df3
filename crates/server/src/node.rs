//! What a server has whether or not it leads.

use std::sync::Arc;

use aws::tls::Pin;
use control::State;
use model::network::balancing::Listener;
use store::postgres::Database;
use tokio::sync::watch;

use crate::drivers::Driver;
use crate::metrics::Metrics;
use crate::reach::Reach;
use crate::succession::{Leader, Roster, Seat};
use crate::term::Term;
use crate::{Fatal, Settings};

pub struct Node {
    pub settings: Settings,
    pub seat: Seat,
    pub reach: Arc<Reach>,
    pub roster: Arc<Roster>,
    pub metrics: Arc<Metrics>,
    pub driver: Option<Arc<Driver>>,
    pub standing: watch::Sender<Standing>,
    pub has_listeners: watch::Sender<bool>,
}

/// Where requests go.
#[derive(Clone, Default)]
pub struct Standing {
    pub term: Option<Arc<Term>>,
    /// Another server, as last heard. It is kept through an outage, which may be ours alone.
    pub leader: Option<Arc<Leader>>,
    /// Why the database does not answer.
    pub outage: Option<String>,
}

impl Node {
    pub fn new(
        mut settings: Settings,
        pin: Option<Pin>,
        database: Option<&Database>,
    ) -> Result<Arc<Self>, Fatal> {
        let reach =
            Reach { address: settings.address, advertised: settings.advertised.clone(), pin };
        let driver =
            settings.driver.take().map(|each| Driver::open(each, &reach, &settings.root_key));
        let seat = Seat::new(&reach)?;
        Ok(Arc::new(Self {
            driver: driver.transpose()?.map(Arc::new),
            roster: Arc::new(Roster::new(&seat, &settings.root_key, database.is_some())),
            seat,
            settings,
            reach: Arc::new(reach),
            metrics: Arc::new(Metrics::new()),
            standing: watch::Sender::default(),
            has_listeners: watch::Sender::default(),
        }))
    }

    pub fn term(&self) -> Option<Arc<Term>> {
        self.standing.borrow().term.clone().filter(|term| term.is_in_force())
    }

    pub fn note_listeners(&self, state: &State) {
        let has = state.all::<Listener>().next().is_some();
        self.has_listeners.send_if_modified(|had| std::mem::replace(had, has) != has);
    }
}
