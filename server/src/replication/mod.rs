//! Copies partitions between brokers. `docs/replication.md` gives the rules.
//!
//! `leader` and `reconcile` decide without I/O. `fetcher` and `keeper` are the tasks that carry their decisions out.

mod fetcher;
mod fetchers;
mod keeper;
mod leader;
mod reconcile;
mod session;

pub use self::keeper::Replication;
pub use self::leader::{Leader, Progress};
pub use self::reconcile::{Cut, Mismatch, cut_for, mismatch};
