//! One suite for both stores, and what only PostgreSQL has.

#![expect(clippy::unwrap_used, reason = "it is a test")]

mod backend;
mod backups;
mod logs;
mod records;
mod sharing;
