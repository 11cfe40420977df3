//! The engine on the fake runtime, a disk in memory and a controlled clock.
#![cfg(test)]

mod formats;
mod images;
mod lifecycle;
mod machine;
mod ordering;
mod properties;
