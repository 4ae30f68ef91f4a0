//! Replaces a damaged range of a log with the same batches from another replica, while the log stays in service.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use spool_engine::{Offset, PartitionId, RepairError};
use spool_metadata::{FeatureLevel, TierKind};

use super::fetcher::FETCH_VERSION;
use crate::replica::{Replica, Replicas};

/// A tagged field that marks a broker's Fetch as a repair: any replica serves its committed records, and the fetch
/// offset is no acknowledgement. Kafka numbers its tags from 0, so this one will not collide.
pub const REPAIR_TAG: i32 = 10_000;

const STEP_BYTES: i32 = 1 << 20;
/// The largest range to repair in memory. For a larger one, such as a missing segment, the whole log is copied again.
const MAX_BYTES: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The state of a log's repair. When replicas give different outcomes, the later variant wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repair {
    /// There is no damage, or the first try is under way.
    #[default]
    Untried,
    /// Every other replica is damaged there too or has deleted the range, or there is none.
    NoCopy,
    /// A replica that may have the range did not return it, so the repair will be retried.
    Waiting,
    /// The range cannot be repaired in place, so the whole log must be copied again.
    NeedsWholeCopy,
}

#[derive(Debug, thiserror::Error)]
#[error("it has deleted the records before offset {0}")]
struct DeletedBefore(Offset);

pub(super) async fn run(replicas: Rc<Replicas>) {
    loop {
        let mut has_failures = false;
        for id in replicas.replication.damaged.take().await {
            let Some(partition) = replicas.hosted().log(id).cloned() else { continue };
            let outcome = repair_log(&replicas, &partition).await;
            if partition.set_repair(outcome) != outcome && outcome != Repair::Untried {
                tracing::warn!("no replica can give the damaged records of partition {id} for now: {outcome:?}");
            }
            has_failures |= outcome != Repair::Untried;
        }
        if has_failures {
            spool_runtime::sleep(RETRY_PAUSE).await;
        }
    }
}

async fn repair_log(replicas: &Replicas, partition: &Replica) -> Repair {
    while let Some(range) = partition.log.damaged_range().filter(|_| !partition.is_truncating()) {
        if let Err(outcome) = repair_range(replicas, partition, range).await {
            return outcome;
        }
    }
    Repair::Untried
}

async fn repair_range(replicas: &Replicas, partition: &Replica, range: Range<Offset>) -> Result<(), Repair> {
    let (id, image, mut outcome) = (partition.log.id(), replicas.image(), Repair::NoCopy);
    let about = image.partition(id).ok_or(outcome)?;
    let mut others = Vec::from_iter(about.replicas.iter().copied().filter(|&other| other != replicas.settings.node_id));
    others.sort_by_key(|other| !about.isr.contains(other));
    let mut in_sync_starts = Vec::new();
    for other in others {
        if image.feature_level < FeatureLevel::V2 {
            return Err(Repair::NeedsWholeCopy);
        }
        let failure = match fetch_range(replicas, other, id, &range).await {
            Ok(Some(batches)) => match partition.store.repair(&partition.log, range.clone(), &batches).await {
                Ok(()) => {
                    let (first, last) = (range.start, range.end.0 - 1);
                    tracing::warn!("repaired offsets {first} to {last} of partition {id} from broker {other}");
                    return Ok(());
                }
                Err(RepairError::Mismatch) => Repair::NeedsWholeCopy,
                Err(RepairError::Incomplete | RepairError::Storage(_)) => Repair::Waiting,
            },
            Ok(None) => Repair::NeedsWholeCopy,
            Err(error) if error.downcast_ref() == Some(&ResponseError::CorruptMessage) => Repair::NoCopy,
            // Damaged records above the high watermark can never be committed, since no follower can fetch them.
            Err(_) if partition.log.bounds().is_ok_and(|bounds| bounds.high_watermark < range.end) => {
                Repair::NeedsWholeCopy
            }
            Err(error) => {
                tracing::debug!("cannot repair partition {id} from broker {other}: {error:#}");
                let start = error.downcast_ref().map(|&DeletedBefore(start)| start);
                in_sync_starts.extend(start.filter(|_| about.isr.contains(&other)));
                if start.is_some() { Repair::NoCopy } else { Repair::Waiting }
            }
        };
        outcome = outcome.max(failure);
    }
    match in_sync_starts.into_iter().min() {
        Some(start) if outcome == Repair::NoCopy => follow_deletion(partition, start.min(range.end)),
        _ => Err(outcome),
    }
}

/// Gets past damaged records that an in-sync replica has deleted, as an election of that replica would. Starts differ
/// after a DeleteRecords that failed with its leader, and since each replica applies retention to its own segments.
fn follow_deletion(partition: &Replica, start: Offset) -> Result<(), Repair> {
    let is_uploaded = partition.tier().is_some_and(|tier| start.0 <= tier.end);
    if partition.is_truncating() || (partition.tier_kind() == TierKind::Tiered && !is_uploaded) {
        return Err(Repair::Waiting);
    }
    partition.store.advance_start(&partition.log, start).map_err(|_| Repair::Waiting)?;
    let id = partition.log.id();
    tracing::warn!("partition {id} now starts at offset {start}: another replica has deleted its damaged records");
    Ok(())
}

/// Batches that cover the range, or `None` if they are too large.
async fn fetch_range(
    replicas: &Replicas,
    from: i32,
    id: PartitionId,
    range: &Range<Offset>,
) -> Result<Option<Vec<u8>>> {
    let (mut batches, mut next) = (Vec::new(), range.start);
    while next < range.end {
        if batches.len() > MAX_BYTES {
            return Ok(None);
        }
        let more = fetch(replicas, from, id, next).await?;
        let last = spool_records::batches(&more).last().context("it has not committed that far")??;
        next = Offset(last.header().next_offset());
        batches.extend_from_slice(&more);
    }
    Ok(Some(batches))
}

async fn fetch(replicas: &Replicas, from: i32, id: PartitionId, offset: Offset) -> Result<Bytes> {
    replicas.image().broker(from).filter(|broker| !broker.fenced).context("it is down")?;
    let wanted = FetchPartition::default().with_partition(id.partition).with_fetch_offset(offset.0);
    let topic = FetchTopic::default().with_topic_id(id.topic);
    let request = FetchRequest::default()
        .with_replica_state(ReplicaState::default().with_replica_id(replicas.settings.node_id.into()))
        .with_topics(vec![topic.with_partitions(vec![wanted.with_partition_max_bytes(STEP_BYTES)])])
        .with_unknown_tagged_field(REPAIR_TAG, Bytes::new());
    let response = replicas.ask(from, FETCH_VERSION, &request).await?;
    let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next().context("it refuses")?;
    match ResponseError::try_from_code(data.error_code) {
        Some(ResponseError::OffsetOutOfRange) if offset.0 < data.log_start_offset => {
            Err(DeletedBefore(Offset(data.log_start_offset)).into())
        }
        Some(error) => Err(error.into()),
        None => Ok(data.records.unwrap_or_default()),
    }
}
