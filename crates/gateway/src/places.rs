//! How many connections there may be. One address can have half of them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

pub struct Places {
    most: usize,
    /// In all, and by address.
    taken: Mutex<(usize, HashMap<IpAddr, usize>)>,
}

pub struct Place(Arc<Places>, IpAddr);

impl Places {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, taken: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, address: IpAddr) -> Option<Place> {
        let (all, each) = &mut *self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let own = each.get(&address).map_or(1, |count| count + 1);
        (*all < self.most && own <= self.most / 2).then(|| {
            *all += 1;
            each.insert(address, own);
            Place(self.clone(), address)
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let (all, each) = &mut *self.0.taken.lock().unwrap_or_else(PoisonError::into_inner);
        *all -= 1;
        if let Some(count @ 2..) = each.remove(&self.1) {
            each.insert(self.1, count - 1);
        }
    }
}

#[test]
fn one_address_leaves_room_for_another() {
    let places = Places::new(4);
    let take = |last| places.take(IpAddr::from([10, 0, 0, last]));
    let held = [1, 1, 1, 2, 3, 4].map(take);
    assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, true, false]);
    drop(held);
    assert!(take(1).is_some());
}
