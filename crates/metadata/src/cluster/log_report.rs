//! What a replica tells the controller of its log while the partition has no leader.

use serde::{Deserialize, Serialize};
use spool_engine::PartitionId;

use super::partition::PartitionIdFields;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    #[serde(with = "PartitionIdFields")]
    pub id: PartitionId,
    /// The partition's, in which it has no leader.
    pub leader_epoch: i32,
    /// That of the log's last record, or -1.
    pub last_epoch: i32,
    /// Of a log that is offline, the furthest that it may have reached.
    pub log_end_offset: i64,
    pub high_watermark: i64,
    pub trust: LogTrust,
}

/// How sure a replica is that its log is all that it was, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogTrust {
    Offline,
    /// Recovery set aside bytes that may have been acknowledged, or the node was restored from an older copy.
    Suspect,
    /// It has not been in the ISR since the process started.
    Restarted,
    InSync,
}
