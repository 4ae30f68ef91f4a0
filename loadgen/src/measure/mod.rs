//! Counting and timing records.

mod acceptances;
mod interval;
mod ledger;
mod meter;
mod stalls;

pub use interval::{Counts, Interval, Latencies};
pub use ledger::{Faults, Ledger, Role, Written};
pub use meter::Meter;
pub use stalls::Stalls;
