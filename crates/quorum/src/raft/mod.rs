//! This node's part in the Raft group: elections, membership, and the connection to the leader.

mod elections;
mod formation;
mod leader;
mod members;
pub(crate) mod probe;
pub(crate) mod quorum;
#[cfg(test)]
pub(crate) mod tests;
mod trim;
pub(crate) mod uplink;
