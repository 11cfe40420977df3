//! A thread for each core, which keeps its clients' connections and those to their targets.
//!
//! A request passes between two tasks several times. On a runtime that steals work, each pass may
//! wake another core, which costs more than the request does.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Each has a share of every target's idle connections.
pub const MOST: usize = 16;

thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });

pub struct Workers {
    handles: Vec<Handle>,
    turn: AtomicUsize,
    _running: DropGuard,
}

impl Workers {
    pub fn start() -> io::Result<Self> {
        let running = CancellationToken::new().drop_guard();
        let start = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, ended) = (runtime.handle().clone(), running.token().clone());
            let work = move || {
                NUMBER.set(number);
                runtime.block_on(ended.cancelled());
            };
            std::thread::Builder::new().name("proxy".to_owned()).spawn(work).and(Ok(handle))
        };
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MOST);
        let handles = (0..count).map(start).collect::<io::Result<_>>()?;
        Ok(Self { handles, turn: AtomicUsize::new(0), _running: running })
    }

    pub fn next(&self) -> &Handle {
        &self.handles[self.turn.fetch_add(1, Relaxed) % self.handles.len()]
    }
}

/// Of the worker that is running, below `MOST`.
pub fn number() -> usize {
    NUMBER.get()
}
