//! Counting and timing records.

mod ledger;
mod meter;

pub use ledger::{Faults, Ledger, Role, Written};
pub use meter::{Interval, Meter, add, new_histogram};
