//! The part of a fetch that runs on the partition's owning shard.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use spool_engine::{AbortedTransaction, Bounds, Horizon, Offset, PartitionId, ReadError, ReadLimit, Records, Watcher};
use spool_runtime::Sharded;

use super::prefetcher::Prefetcher;
use super::wake::FetchWaker;
use crate::bucket::Served;
use crate::replica::replication::{Allowance, Leader, Mismatch, Progress, REPAIR_TAG, mismatch};
use crate::replica::{Replica, Replicas, in_bucket, on_read_error};
use crate::transport::Piece;

/// Who fetches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    ReadUncommitted,
    ReadCommitted,
    Follower {
        id: i32,
        broker_epoch: i64,
    },
    /// A broker that fetches records to repair its own damaged copy. Any replica serves it.
    Repairer,
}

impl Reader {
    pub fn of(request: &FetchRequest) -> Self {
        match (request.replica_id.0.max(request.replica_state.replica_id.0), request.isolation_level) {
            (0.., _) if request.unknown_tagged_fields.contains_key(&REPAIR_TAG) => Self::Repairer,
            (id @ 0.., _) => Self::Follower { id, broker_epoch: request.replica_state.replica_epoch },
            (_, 1) => Self::ReadCommitted,
            _ => Self::ReadUncommitted,
        }
    }

    pub fn is_follower(self) -> bool {
        matches!(self, Self::Follower { .. } | Self::Repairer)
    }

    /// Brokers copy only what is on the leader's disk, so to them a tiered partition starts there.
    fn bounds(self, partition: &Replica) -> Result<Bounds, ResponseError> {
        if self.is_follower() { partition.bounds() } else { partition.client_bounds() }
    }

    fn horizon(self) -> Horizon {
        match self {
            Self::ReadUncommitted | Self::Repairer => Horizon::Committed,
            Self::ReadCommitted => Horizon::Stable,
            Self::Follower { .. } => Horizon::Appended,
        }
    }
}

/// The log start offset, last stable offset and high watermark that a response reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Marks {
    pub start: Offset,
    pub stable: Offset,
    pub high_watermark: Offset,
}

impl From<Bounds> for Marks {
    fn from(Bounds { start, stable, high_watermark, .. }: Bounds) -> Self {
        Self { start, stable, high_watermark }
    }
}

/// A reader's fetch position and limits for one partition.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub offset: Offset,
    pub max_bytes: u32,
    pub leader_epoch: i32,
    /// The leader epoch of the reader's last record, or -1.
    pub last_epoch: i32,
    /// A follower's own log start offset.
    pub log_start: Offset,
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
    /// How far they take the reader.
    pub offsets: i64,
    first: Option<Piece>,
    rest: Vec<Piece>,
    pub aborted: Vec<AbortedTransaction>,
    /// Set, with no records, if the reader must truncate or reset its log first.
    pub mismatch: Option<Mismatch>,
    /// Set, with no records, if the consumer should fetch from this follower instead.
    pub read_replica: Option<i32>,
    /// Set if the reader is a follower outside the ISR.
    pub allowance: Option<Allowance>,
    /// More records follow, although no wait will bring them into this response.
    pub is_from_bucket: bool,
}

impl Batches {
    fn from_bucket(Served { batches, aborted, offsets }: Served) -> Self {
        let (bytes, is_from_bucket) = (batches.len(), !batches.is_empty());
        let aborted = (aborted.iter())
            .map(|it| AbortedTransaction { producer_id: it.producer_id, first_offset: Offset(it.first_offset) })
            .collect();
        Self {
            bytes,
            offsets,
            first: is_from_bucket.then_some(Piece::Memory(batches)),
            aborted,
            is_from_bucket,
            ..Self::default()
        }
    }

    /// Whether the reader must be told something at once, although there are no records.
    pub fn redirects(&self) -> bool {
        self.mismatch.is_some() || self.read_replica.is_some()
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.first.iter().chain(&self.rest)
    }
}

pub(super) struct Fetched {
    pub marks: Result<Marks, ResponseError>,
    pub batches: Batches,
    /// The log has nothing from this offset on, and will tell its watcher when that changes.
    pub drained_at: Option<Offset>,
    /// The log's watcher, if that is not the fetch's own [`FetchWaker`].
    pub prefetcher: Option<Arc<Prefetcher>>,
}

impl Fetched {
    pub fn failed(error: ResponseError) -> Self {
        Self { marks: Err(error), batches: Batches::default(), drained_at: None, prefetcher: None }
    }
}

/// A consumer's `client.rack`, if it may read from followers (KIP-392).
pub(super) type Rack = Option<Arc<str>>;

/// Reads up to `max_bytes` in all, but at least one batch if there is any.
pub(super) async fn read_all(
    replicas: Rc<Replicas>,
    reads: Vec<Read>,
    (reader, max_bytes, rack): (Reader, usize, Rack),
    waker: Arc<FetchWaker>,
) -> Vec<Fetched> {
    let (hosted, horizon, now) = (replicas.hosted(), reader.horizon(), spool_runtime::now());
    let (mut results, mut records, mut total) = (Vec::with_capacity(reads.len()), Records::default(), 0);
    let watcher: Arc<dyn Watcher> = waker.clone();
    let wants_prefetcher = waker.home != replicas.shard_id() && !reader.is_follower();
    let mut allowed_bytes = 0;
    for read @ Read { id, cursor, token } in reads {
        let fetch = async {
            let partition = match reader {
                Reader::Repairer => hosted.log(id).ok_or(ResponseError::NotLeaderOrFollower)?,
                // Without its lease, a follower may have left the ISR long ago.
                _ if rack.is_some() && replicas.controller.has_lease(now) => {
                    hosted.in_sync(id, replicas.settings.node_id, cursor.leader_epoch)?
                }
                _ => hosted.partition_in_epoch(id, cursor.leader_epoch)?,
            };
            let is_led_here = rack.is_none() || partition.as_leader(|_| ()).is_ok();
            let (log, left) = (&partition.log, max_bytes.saturating_sub(total));
            let purges = log.purged().count;
            let mismatch = match check_position(&replicas, partition, reader, cursor, now) {
                // Only the leader can say that a consumer's position is wrong.
                Ok(Some(_)) | Err(ResponseError::OffsetOutOfRange) if !is_led_here => {
                    Err(ResponseError::NotLeaderOrFollower)
                }
                checked => checked,
            }?;
            let redirect = rack.as_deref().filter(|_| mismatch.is_none());
            if let Some(follower) = redirect.and_then(|rack| read_replica(&replicas, partition, rack, cursor.offset)) {
                let batches = Batches { read_replica: Some(follower), ..Batches::default() };
                return Ok(Fetched {
                    marks: Ok(reader.bounds(partition)?.into()),
                    batches,
                    drained_at: None,
                    prefetcher: None,
                });
            }
            let allowance = match reader {
                Reader::Follower { id, .. } => Allowance::of(&replicas, partition, id),
                _ => None,
            };
            let most = allowance.map_or(max_bytes, |it| it.max_bytes.min(max_bytes));
            let left = if allowance.is_some() { left.min(most.saturating_sub(allowed_bytes)) } else { left };
            let reads_nothing = mismatch.is_some() || allowance.is_some_and(|it| it.max_bytes == 0);
            // A follower that asks for no bytes has no room for any.
            let at_least_one = total == 0 && (cursor.max_bytes > 0 || !reader.is_follower());
            let limit = ReadLimit { max_bytes: left.min(cursor.max_bytes as usize), at_least_one, horizon };
            let found =
                match if reads_nothing { Ok(Some(0)) } else { log.read_cached(cursor.offset, limit, &mut records) } {
                    // A nearly full response is not worth a trip to the disk for each remaining partition.
                    Ok(None) if left < (cursor.max_bytes as usize).min(most / 4) => Ok(0),
                    Ok(None) if allowance.is_some_and(|it| it.is_paced) => {
                        Box::pin(partition.store.read_for_rebuild(log, cursor.offset, limit, &mut records)).await
                    }
                    Ok(None) => Box::pin(partition.store.read(log, cursor.offset, limit, &mut records)).await,
                    cached => cached.map(Option::unwrap_or_default),
                };
            if matches!(found, Err(ReadError::OutOfRange))
                && !reader.is_follower()
                && let Some(served) = in_bucket::read(&replicas, partition, cursor.offset, limit, (&watcher, token))?
            {
                let batches = Batches::from_bucket(served);
                total += batches.bytes;
                let marks = Ok(reader.bounds(partition)?.into());
                return Ok(Fetched { marks, batches, drained_at: None, prefetcher: None });
            }
            let (end, mut pieces) = (records.end, records.pieces.drain(..));
            let bytes = match found {
                Ok(bytes) => bytes,
                // A replica that moves away during a disk read is emptied, which must not reset a consumer's position.
                Err(ReadError::OutOfRange) if reader != Reader::Repairer && partition.as_leader(|_| ()).is_err() => {
                    return Err(ResponseError::NotLeaderOrFollower);
                }
                Err(ReadError::OutOfRange) => return Err(ResponseError::OffsetOutOfRange),
                Err(ReadError::Storage(error)) => {
                    on_read_error(&replicas, partition, reader == Reader::Repairer, &error).map_or(Ok(0), Err)?
                }
            };
            // If leadership was lost during a disk read, the log may have been truncated and the records may not be
            // ours.
            if reader != Reader::Repairer && (is_led_here || partition.is_truncating()) {
                partition.as_leader(|_| ())?;
            }
            // Compaction has dropped tombstones or markers meanwhile, so the follower's position needs a new check.
            if matches!(reader, Reader::Follower { .. }) && log.purged().count != purges {
                return Err(ResponseError::OffsetNotAvailable);
            }
            let bounds = reader.bounds(partition)?;
            let has_aborts = reader == Reader::ReadCommitted && bytes > 0;
            let aborted = if has_aborts { log.aborted(cursor.offset..end) } else { Vec::new() };
            total += bytes;
            allowed_bytes += if allowance.is_some() { bytes } else { 0 };
            let reached = if bytes > 0 { end } else { cursor.offset };
            let drained_at = (mismatch.is_none() && reached >= bounds.visible(horizon)).then_some(reached);
            let prefetcher = drained_at
                .filter(|_| wants_prefetcher)
                .map(|at| Prefetcher::new(&replicas, &waker, (reader, rack.clone()), read, at));
            // Also when records were found: a fetch that wants more waits for the next change.
            match prefetcher.clone() {
                Some(prefetcher) => log.watch(&(prefetcher as Arc<dyn Watcher>), token, horizon),
                None => log.watch(&watcher, token, horizon),
            }
            Ok(Fetched {
                marks: Ok(bounds.into()),
                batches: Batches {
                    bytes,
                    offsets: reached.0 - cursor.offset.0,
                    first: pieces.next(),
                    rest: pieces.collect(),
                    aborted,
                    mismatch,
                    read_replica: None,
                    allowance,
                    is_from_bucket: false,
                },
                drained_at,
                prefetcher,
            })
        };
        results.push(fetch.await.unwrap_or_else(Fetched::failed));
    }
    results
}

/// The follower in the consumer's rack that should serve it, if this broker leads and is in another rack.
fn read_replica(replicas: &Replicas, partition: &Replica, rack: &str, offset: Offset) -> Option<i32> {
    let is_near = |id| replicas.with_image(|image| image.broker(id).is_some_and(|it| it.rack.as_deref() == Some(rack)));
    let leader = partition.as_leader(|leader| leader.read_replica(offset, is_near));
    leader.ok().flatten().filter(|_| !is_near(replicas.settings.node_id))
}

/// Checks that the reader's records are a prefix of ours. If so, a follower's position is also its acknowledgement.
fn check_position(
    replicas: &Replicas,
    partition: &Replica,
    reader: Reader,
    cursor: Cursor,
    now: Instant,
) -> Result<Option<Mismatch>, ResponseError> {
    let (log, bounds) = (&partition.log, reader.bounds(partition)?);
    let end_of_epoch = |epoch| match reader {
        Reader::Follower { .. } => log.end_of_epoch(epoch),
        // An epoch that the log has forgotten ended no later than the disk's first record.
        _ => log.end_of_epoch(epoch).or_else(|| Some((epoch, log.bounds().ok()?.start))),
    };
    let found = mismatch(cursor.offset, cursor.last_epoch, &bounds, end_of_epoch);
    let Reader::Follower { id, broker_epoch } = reader else {
        return match found {
            // A repairer is also told where the log starts.
            Some(Mismatch::OutOfRange { .. }) if reader != Reader::Repairer => Err(ResponseError::OffsetOutOfRange),
            found => Ok(found),
        };
    };
    let (start, has_room) = (cursor.log_start, cursor.max_bytes > 0);
    let progress = Progress { follower: id, broker_epoch, start, end: cursor.offset, has_room };
    let fetch = |leader: &mut Leader| leader.must_start_over(progress, cursor.last_epoch, found, log.purged(), &bounds);
    if partition.lead(fetch)? {
        tracing::info!("broker {id} must copy partition {} anew: compaction has gone past its end", log.id());
        return Ok(Some(Mismatch::OutOfRange { start: bounds.start }));
    }
    if found.is_none() {
        replicas.replication.on_fetch(replicas, partition, progress, now)?;
    }
    Ok(found)
}
