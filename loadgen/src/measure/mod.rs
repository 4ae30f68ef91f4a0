//! Counting and timing records.

mod hdr_log;
mod ledger;
mod meter;
mod recorder;

pub use ledger::{Faults, Ledger, Role, Written};
pub use meter::{Interval, Meter};
pub use recorder::{Recorder, Totals};
