//! Everything that stands in for the machine, and a rig that runs stores on it.

mod rig;
mod seeds;
mod transactions;

pub use rig::{ONE_BATCH, Rig, batch, partition, placed};
pub use seeds::run_seeds;
pub use spool_runtime::simulation::Scheduler;
pub use spool_testkit::{Effect, FakeDisk, Op};
pub use transactions::{abort, commit, consumed, transactional};
