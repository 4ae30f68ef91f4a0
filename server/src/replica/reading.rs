//! What all readers of a replica share, whichever API they come by.

use kafka_protocol::ResponseError;
use spool_engine::{StorageError, TimedOffset};

use super::replication::Repair;
use super::{MAX_DECOMPRESSED_BYTES, Replica, Replicas, in_bucket, storage_error};

/// The error code for a failed read. With `None` the reader waits, as for new records, while the damage is repaired.
pub fn on_read_error(
    replicas: &Replicas,
    partition: &Replica,
    is_for_repair: bool,
    error: &StorageError,
) -> Option<ResponseError> {
    let is_damaged = partition.log.bounds().is_ok() && partition.log.damaged_range().is_some();
    let is_only_copy = partition.as_leader(|leader| !leader.has_followers()) == Ok(true);
    let answer = match partition.repair() {
        _ if !is_damaged => storage_error(error),
        _ if is_only_copy || is_for_repair => ResponseError::CorruptMessage,
        Repair::Untried => {
            replicas.replication.on_damage(partition);
            return None;
        }
        Repair::NoCopy => ResponseError::CorruptMessage,
        Repair::Waiting | Repair::NeedsWholeCopy => ResponseError::KafkaStorageError,
    };
    tracing::warn!("cannot read partition {}: {error}", partition.log.id());
    Some(answer)
}

/// The first record whose timestamp is at least `timestamp`, or with `None` is the greatest.
pub async fn by_time(
    replicas: &Replicas,
    partition: &Replica,
    timestamp: Option<i64>,
) -> Result<Option<TimedOffset>, ResponseError> {
    let Replica { store, log, .. } = partition;
    let failed = |error: StorageError| {
        tracing::warn!("cannot search partition {}: {error}", log.id());
        storage_error(&error)
    };
    let was_leader = partition.as_leader(|_| ()).is_ok();
    loop {
        let local_start = partition.bounds()?.start;
        let local = match timestamp {
            Some(timestamp) => store.offset_for_time(log, timestamp, MAX_DECOMPRESSED_BYTES).await,
            None => store.latest_by_time(log, MAX_DECOMPRESSED_BYTES).await,
        };
        let local = local.map_err(failed)?;
        // If leadership was lost during the search, the log may have been truncated or emptied.
        if was_leader {
            partition.as_leader(|_| ())?;
        }
        // Records that left the disk during the search are still part of a tiered partition.
        if partition.tiered_start().is_some() && partition.bounds()?.start != local_start {
            continue;
        }
        let in_bucket = match timestamp {
            Some(timestamp) => Some(timestamp),
            None => {
                let greatest = in_bucket::greatest_timestamp(replicas, partition, local_start).await?;
                greatest.filter(|&greatest| local.is_none_or(|local| greatest >= local.timestamp))
            }
        };
        let Some(timestamp) = in_bucket else { return Ok(local) };
        return Ok(in_bucket::offset_for_time(replicas, partition, timestamp, local_start).await?.or(local));
    }
}
