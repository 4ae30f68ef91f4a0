//! The metadata quorum: the one place where metadata changes. It runs on the control thread, and shards send it requests.

mod active;
mod complaint;
#[cfg(test)]
mod crashes;
mod disk;
mod elections;
mod formation;
mod handle;
mod inbox;
mod log_file;
mod log_progress;
mod log_store;
mod log_writer;
mod members;
mod messages;
mod net;
pub mod offline;
mod plan;
mod probe;
mod quorum;
mod reply;
mod session;
pub mod spare;
mod standing;
mod state_machine;
pub mod stored;
#[cfg(test)]
mod tests;
mod trim;
mod types;
mod uplink;

pub use self::complaint::Complaint;
pub use self::disk::RealDisk;
pub use self::handle::{Controller, ensure_topic};
pub use self::messages::{MemberStatus, QuorumStatus, VoterKey};
pub use self::plan::{check_listeners, has_peers};
pub use self::quorum::Quorum;
pub use self::session::Session;
