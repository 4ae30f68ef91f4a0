//! The metadata log and its snapshots on disk.

#[cfg(test)]
mod crashes;
pub(crate) mod disk;
pub(crate) mod log_file;
pub(crate) mod log_progress;
pub(crate) mod log_store;
pub(crate) mod log_writer;
pub(crate) mod state_machine;
pub mod stored;
pub mod two_copies;
