//! The owner's part of a fetch.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use spool_engine::{Bounds, Horizon, Offset, PartitionId, ReadError, ReadLimit, Records, Watcher};

use crate::broker::{Piece, Shard, storage_error};

/// Where a consumer stands in a partition.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub offset: Offset,
    pub max_bytes: u32,
    pub leader_epoch: i32,
}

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
}

impl Batches {
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.first.iter().chain(&self.rest)
    }
}

pub(super) struct Fetched {
    pub bounds: Result<Bounds, ResponseError>,
    pub batches: Batches,
    /// The consumer has everything, and the log will tell its watcher when that changes.
    pub watched: bool,
}

impl Fetched {
    pub fn failed(error: ResponseError) -> Self {
        Self { bounds: Err(error), batches: Batches::default(), watched: false }
    }
}

/// Reads up to `max_bytes` in all, but at least one batch if there is any.
pub(super) async fn read_all(
    shard: Rc<Shard>,
    reads: Vec<Read>,
    max_bytes: usize,
    watcher: Arc<dyn Watcher>,
) -> Vec<Fetched> {
    let (hosted, mut records, mut total) = (shard.hosted(), Records::default(), 0);
    let mut results = Vec::with_capacity(reads.len());
    for Read { id, cursor, token } in reads {
        let partition = match hosted.partition(id).and_then(|partition| partition.check_epoch(cursor.leader_epoch)) {
            Ok(partition) => partition,
            Err(error) => {
                results.push(Fetched::failed(error));
                continue;
            }
        };
        let (log, left) = (&partition.log, max_bytes.saturating_sub(total));
        let limit = ReadLimit {
            max_bytes: left.min(cursor.max_bytes as usize),
            at_least_one: total == 0,
            horizon: Horizon::Committed,
        };
        let read = match log.read_cached(cursor.offset, limit, &mut records).transpose() {
            Some(cached) => cached,
            // A nearly full response is not worth a trip to the disk for each remaining partition.
            None if left < (cursor.max_bytes as usize).min(max_bytes / 4) => Ok(0),
            None => {
                Box::pin(partition.store.read(log, cursor.offset, limit, &mut records)).await.inspect_err(|error| {
                    if let ReadError::Storage(error) = error {
                        tracing::warn!("cannot read partition {id}: {error}");
                    }
                })
            }
        };
        let mut pieces = records.pieces.drain(..);
        results.push(match read.and_then(|bytes| Ok((bytes, log.bounds()?))) {
            Ok((bytes, bounds)) => {
                total += bytes;
                // Also when records were found: a fetch that wants more waits for the next change.
                let watched = cursor.offset >= bounds.end;
                log.watch(&watcher, token, Horizon::Committed);
                let batches = Batches { bytes, first: pieces.next(), rest: pieces.collect() };
                Fetched { bounds: Ok(bounds), batches, watched }
            }
            Err(ReadError::OutOfRange) => Fetched::failed(ResponseError::OffsetOutOfRange),
            Err(ReadError::Storage(error)) => Fetched::failed(storage_error(&error)),
        });
    }
    results
}
