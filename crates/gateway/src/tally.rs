//! Counts of what has been served, for CloudWatch's metrics.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use http::StatusCode;
use model::metrics::Stats;
use model::network::plan::Tally;

/// Of a target group or a load balancer. It carries over from one table to the next.
#[derive(Clone, Default)]
pub struct Counter(Arc<Mutex<Tally>>);

impl Counter {
    pub fn connection(&self) {
        self.tally().requests += 1;
    }

    /// `began` is given if a target has answered.
    pub fn request(&self, status: StatusCode, began: Option<Instant>) {
        let class = usize::from(status.as_u16() / 100).clamp(2, 5) - 2;
        let mut tally = self.tally();
        tally.requests += 1;
        match began {
            Some(began) => {
                tally.by_targets[class] += 1;
                tally.seconds.merge(&Stats::of(began.elapsed().as_secs_f64(), 1.0));
            }
            None => tally.by_balancer[class] += 1,
        }
    }

    pub fn take(&self) -> Tally {
        std::mem::take(&mut self.tally())
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
