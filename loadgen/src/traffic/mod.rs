//! What is sent: when each record is due, its key and its value.

mod keys;
mod payload;
mod schedule;
mod spread;

pub use keys::{KEY_BYTES, KeyPicker, KeySpace};
pub use payload::{MAX_RUN_TIME, Payloads, STAMP_BYTES, Stamp};
pub use schedule::Schedule;
pub use spread::Spread;

use crate::workload::{Keys, Workload};

/// The most bytes that a record takes in a batch, before compression.
pub fn record_bytes(workload: &Workload) -> u64 {
    let key = if workload.keys == Keys::None { 0 } else { KEY_BYTES as u64 };
    let framing = if workload.size < 8_000 { 13 } else { 17 };
    workload.size + key + framing
}
