//! The owner's part of a fetch.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use spool_engine::{AbortedTransaction, Horizon, Offset, PartitionId, ReadError, ReadLimit, Records, Watcher};

use super::lookout::Lookout;
use super::wake::Bell;
use crate::broker::{Partition, Piece, Shard, storage_error};
use crate::replication::{Mismatch, Progress, mismatch};

/// Who fetches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    ReadUncommitted,
    ReadCommitted,
    Follower { id: i32, broker_epoch: i64 },
}

impl Reader {
    pub fn of(request: &FetchRequest) -> Self {
        match (request.replica_id.0.max(request.replica_state.replica_id.0), request.isolation_level) {
            (id @ 0.., _) => Self::Follower { id, broker_epoch: request.replica_state.replica_epoch },
            (_, 1) => Self::ReadCommitted,
            _ => Self::ReadUncommitted,
        }
    }

    pub fn is_follower(self) -> bool {
        matches!(self, Self::Follower { .. })
    }

    fn horizon(self) -> Horizon {
        match self {
            Self::ReadUncommitted => Horizon::Committed,
            Self::ReadCommitted => Horizon::Stable,
            Self::Follower { .. } => Horizon::Appended,
        }
    }
}

/// The offsets of a log that a response gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Marks {
    pub start: Offset,
    pub stable: Offset,
    pub watermark: Offset,
}

/// Where a reader stands in a partition.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub offset: Offset,
    pub max_bytes: u32,
    pub leader_epoch: i32,
    /// That of the last record that it has, or -1.
    pub last_epoch: i32,
    /// Where a follower's own log starts.
    pub log_start: Offset,
    /// It has just added the partition to its session, or has named this offset twice.
    pub is_resumed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Read {
    pub id: PartitionId,
    pub cursor: Cursor,
    pub token: u32,
}

/// A partition's records. Most have one piece, which then needs no list.
#[derive(Default)]
pub(super) struct Batches {
    pub bytes: usize,
    first: Option<Piece>,
    rest: Vec<Piece>,
    pub aborted: Vec<AbortedTransaction>,
    /// Why there are none, if the reader must step back first.
    pub mismatch: Option<Mismatch>,
}

impl Batches {
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.first.iter().chain(&self.rest)
    }
}

pub(super) struct Fetched {
    pub marks: Result<Marks, ResponseError>,
    pub batches: Batches,
    /// The log has nothing from this offset on, and will tell its watcher when that changes.
    pub drained_at: Option<Offset>,
    /// That watcher, unless it is the fetch's own bell.
    pub lookout: Option<Arc<Lookout>>,
}

impl Fetched {
    pub fn failed(error: ResponseError) -> Self {
        Self { marks: Err(error), batches: Batches::default(), drained_at: None, lookout: None }
    }
}

/// Reads up to `max_bytes` in all, but at least one batch if there is any.
pub(super) async fn read_all(
    shard: Rc<Shard>,
    reads: Vec<Read>,
    (reader, max_bytes): (Reader, usize),
    bell: Arc<Bell>,
) -> Vec<Fetched> {
    let (hosted, horizon, now) = (shard.hosted(), reader.horizon(), Instant::now());
    let (mut results, mut records, mut total) = (Vec::with_capacity(reads.len()), Records::default(), 0);
    let watcher: Arc<dyn Watcher> = bell.clone();
    let wants_lookout = bell.home != shard.id && !reader.is_follower();
    for read @ Read { id, cursor, token } in reads {
        let fetch = async {
            let partition = hosted.partition_in_epoch(id, cursor.leader_epoch)?;
            let (log, left) = (&partition.log, max_bytes.saturating_sub(total));
            let mismatch = check_position(&shard, partition, reader, cursor, now)?;
            let limit = ReadLimit { max_bytes: left.min(cursor.max_bytes as usize), at_least_one: total == 0, horizon };
            let found =
                match mismatch.map_or_else(|| log.read_cached(cursor.offset, limit, &mut records), |_| Ok(Some(0))) {
                    // A nearly full response is not worth a trip to the disk for each remaining partition.
                    Ok(None) if left < (cursor.max_bytes as usize).min(max_bytes / 4) => Ok(0),
                    Ok(None) => Box::pin(read_stored(partition, reader, cursor, limit, &mut records)).await,
                    cached => cached.map(Option::unwrap_or_default),
                };
            let (end, mut pieces) = (records.end, records.pieces.drain(..));
            let bytes = found.map_err(|error| match error {
                ReadError::OutOfRange => ResponseError::OffsetOutOfRange,
                ReadError::Storage(error) => {
                    tracing::warn!("cannot read partition {id}: {error}");
                    storage_error(&error)
                }
            })?;
            // If leadership went during a read from the disk, the records may be of another history.
            let bounds = partition.as_leader(|_| ()).and_then(|()| partition.bounds())?;
            let has_aborts = reader == Reader::ReadCommitted && bytes > 0;
            let aborted = if has_aborts { log.aborted(cursor.offset..end) } else { Vec::new() };
            total += bytes;
            let reached = if bytes > 0 { end } else { cursor.offset };
            let drained_at = (mismatch.is_none() && reached >= bounds.visible(horizon)).then_some(reached);
            let lookout = drained_at.filter(|_| wants_lookout).map(|at| Lookout::new(&shard, &bell, reader, read, at));
            // Also when records were found: a fetch that wants more waits for the next change.
            match lookout.clone() {
                Some(lookout) => log.watch(&(lookout as Arc<dyn Watcher>), token, horizon),
                None => log.watch(&watcher, token, horizon),
            }
            Ok(Fetched {
                marks: Ok(Marks { start: bounds.start, stable: bounds.stable, watermark: bounds.end }),
                batches: Batches { bytes, first: pieces.next(), rest: pieces.collect(), aborted, mismatch },
                drained_at,
                lookout,
            })
        };
        results.push(fetch.await.unwrap_or_else(Fetched::failed));
    }
    results
}

/// Nobody here looks at the records that are sent from a file. A follower does: it takes those before a bad batch, drops
/// the partition and resumes at that batch. Checking it marks the log as damaged, so that it is replaced by a copy.
async fn read_stored(
    Partition { store, log, .. }: &Partition,
    reader: Reader,
    cursor: Cursor,
    limit: ReadLimit,
    records: &mut Records<Arc<File>>,
) -> Result<usize, ReadError> {
    if reader.is_follower() && cursor.is_resumed {
        store.read_bytes(log, cursor.offset, ReadLimit { max_bytes: 1, at_least_one: true, ..limit }).await?;
    }
    store.read(log, cursor.offset, limit, records).await
}

/// Checks that the reader's records are a prefix of ours. If so, a follower's position is also its acknowledgement.
fn check_position(
    shard: &Shard,
    partition: &Partition,
    reader: Reader,
    cursor: Cursor,
    now: Instant,
) -> Result<Option<Mismatch>, ResponseError> {
    let end_of_epoch = |epoch| partition.log.end_of_epoch(epoch);
    match (mismatch(cursor.offset, cursor.last_epoch, &partition.bounds()?, end_of_epoch), reader) {
        (None, Reader::Follower { id, broker_epoch }) => {
            let progress = Progress { follower: id, broker_epoch, start: cursor.log_start, end: cursor.offset };
            shard.replication.on_fetch(shard, partition, progress, now).map(|()| None)
        }
        (Some(Mismatch::OutOfRange { .. }), _) if !reader.is_follower() => Err(ResponseError::OffsetOutOfRange),
        (found, _) => Ok(found),
    }
}
