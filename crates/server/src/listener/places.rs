//! How many connections there may be, in all and from one address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MOST_OF_AN_ADDRESS: usize = 4096;

pub struct Places {
    free: Arc<Semaphore>,
    most_of_an_address: usize,
    taken: Mutex<HashMap<IpAddr, usize>>,
}

/// A socket keeps a clone until its caller has shown who it is.
#[derive(Clone)]
pub struct Place(Arc<Taken>);

struct Taken {
    places: Arc<Places>,
    address: IpAddr,
    is_counted: AtomicBool,
    _permit: OwnedSemaphorePermit,
}

impl Places {
    pub fn new(most: usize) -> Arc<Self> {
        let most_of_an_address = MOST_OF_AN_ADDRESS.min(most / 2);
        Arc::new(Self {
            free: Arc::new(Semaphore::new(most)),
            most_of_an_address,
            taken: Mutex::default(),
        })
    }

    pub async fn vacancy(&self) -> Option<OwnedSemaphorePermit> {
        self.free.clone().acquire_owned().await.ok()
    }

    /// `None` if the address has its share.
    pub fn take(self: &Arc<Self>, vacancy: OwnedSemaphorePermit, address: IpAddr) -> Option<Place> {
        // One machine can have all of an IPv6 network.
        let address = match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            other => other,
        };
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        *Some(taken.entry(address).or_default())
            .filter(|count| **count < self.most_of_an_address)? += 1;
        Some(Place(Arc::new(Taken {
            places: self.clone(),
            address,
            is_counted: true.into(),
            _permit: vacancy,
        })))
    }
}

impl Place {
    /// A standby speaks for many addresses, and limits each itself.
    pub fn exempt(&self) {
        self.0.uncount();
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.uncount();
    }
}

impl Taken {
    fn uncount(&self) {
        if !self.is_counted.swap(false, Ordering::Relaxed) {
            return;
        }
        let mut taken = self.places.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(left @ 1..) = taken.remove(&self.address).map(|count| count - 1) {
            taken.insert(self.address, left);
        }
    }
}
