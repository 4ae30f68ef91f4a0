//! What a replica tells the controller of its log while the partition has no leader.

use serde::{Deserialize, Serialize};
use spool_engine::PartitionId;

use super::partition::PartitionIdFields;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    #[serde(with = "PartitionIdFields")]
    pub id: PartitionId,
    /// The partition's current leader epoch, in which it has no leader.
    pub leader_epoch: i32,
    /// The leader epoch of the log's last record, or -1.
    pub last_epoch: i32,
    pub log_start_offset: i64,
    /// For an offline log, the furthest that it may have reached.
    pub log_end_offset: i64,
    pub high_watermark: i64,
    pub trust: LogTrust,
}

/// How sure a replica is that its log has lost nothing, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogTrust {
    Offline,
    /// Recovery set aside bytes that may have been acknowledged, or the node was restored from an older copy.
    Suspect,
    /// The replica has not been in the ISR since its process started.
    Restarted,
    InSync,
}
