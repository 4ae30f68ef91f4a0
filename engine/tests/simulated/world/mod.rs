//! Everything that stands in for the machine, and a rig that runs stores on it.

mod disk;
mod file;
mod rig;
mod scheduler;
mod seeds;
mod transactions;
mod tree;

pub use disk::{Effect, FakeDisk, Op};
pub use rig::{ONE_BATCH, Rig, batch, partition, placed};
pub use scheduler::Scheduler;
pub use seeds::run_seeds;
pub use transactions::{abort, commit, consumed, transactional};
