//! Text that people type and read, shared by `spool` and `loadgen`.

pub mod file;
pub mod output;
pub mod prometheus;
pub mod units;
