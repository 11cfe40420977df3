//! Tells when something in a directory changes. One inotify serves all, since a user gets few.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use tokio::sync::Notify;

/// The kernel merges a flood's events meanwhile.
const PAUSE: Duration = Duration::from_millis(5);

pub struct Doorbells {
    inotify: OwnedFd,
    bells: Mutex<HashMap<i32, Arc<Notify>>>,
}

impl Doorbells {
    pub fn start() -> Option<Arc<Self>> {
        let inotify = inotify::init(CreateFlags::CLOEXEC).ok()?;
        let doorbells = Arc::new(Self { inotify, bells: Mutex::default() });
        let listener = doorbells.clone();
        std::thread::Builder::new()
            .name("doorbells".to_owned())
            .spawn(move || listener.listen())
            .ok()?;
        Some(doorbells)
    }

    /// It lasts as long as the directory.
    pub fn on(&self, directory: &Path) -> Option<Arc<Notify>> {
        let watch = inotify::add_watch(&self.inotify, directory, WatchFlags::MODIFY).ok()?;
        Some(self.bells().entry(watch).or_default().clone())
    }

    fn listen(&self) {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            if let Ok(event) = events.next() {
                self.ring(event.wd(), event.events());
            }
            if events.is_buffer_empty() {
                std::thread::sleep(PAUSE);
            }
        }
    }

    fn ring(&self, watch: i32, what: ReadFlags) {
        let mut bells = self.bells();
        if what.contains(ReadFlags::QUEUE_OVERFLOW) {
            bells.values().for_each(|bell| bell.notify_one());
        } else if what.contains(ReadFlags::IGNORED) {
            bells.remove(&watch);
        } else if let Some(bell) = bells.get(&watch) {
            bell.notify_one();
        }
    }

    fn bells(&self) -> MutexGuard<'_, HashMap<i32, Arc<Notify>>> {
        self.bells.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
