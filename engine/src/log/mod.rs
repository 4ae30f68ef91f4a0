//! One partition's log as memory knows it. The store does its I/O.

mod producers;
mod records;
mod segment;
mod state;
mod tail;

use std::cell::RefCell;
use std::sync::{Arc, Weak};

pub use producers::ProducerSummary;
pub use records::{Piece, ReadLimit, Records};
pub(crate) use segment::{SEGMENT_HEADER_BYTES, Segment, check_segment_header, segment_header};
pub(crate) use state::{LogState, Placement};
pub(crate) use tail::{Boundary, Tail};

use crate::checkpoint::SavedLog;
use crate::config::LogPolicy;
use crate::error::{ReadError, StorageError};
use crate::ids::{Offset, PartitionId, Position, SegmentName};
use crate::recovery::Recovered;

/// Told when a log's bounds move or it goes offline. It must not call back into the log.
pub trait Watcher: Send + Sync {
    fn changed(&self, token: u32);
}

/// The offsets that can be read: from `start` up to the durable `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub end: Offset,
}

#[derive(Debug)]
pub struct Log {
    pub(crate) id: PartitionId,
    pub(crate) inner: RefCell<LogInner>,
}

#[derive(Debug)]
pub(crate) struct LogInner {
    pub state: LogState,
    pub policy: LogPolicy,
    /// Holds at least every byte that is not both written and durable.
    pub tail: Tail,
    /// Bytes before this belong to a commit, through the journal or past it.
    pub assigned: Position,
    pub durable: Boundary,
    /// Where the last read from memory ended.
    pub read_through: Option<Position>,
    /// Bytes before this are in segment files.
    pub written: Position,
    /// Bytes before this are in segment files that are synced, names included.
    pub synced: Position,
    /// Whether the partition's folder is known to be durable.
    pub folder_synced: bool,
    /// One task at a time writes or syncs the log's segments: the one with the first of these.
    pub tickets: Vec<u64>,
    /// Readers that are opening a file. Nothing is unlinked meanwhile, which glommio would not survive.
    pub opening: u32,
    pub bypassing: bool,
    pub truncating: bool,
    pub awaiting_commit: bool,
    pub awaiting_write: bool,
    pub fault: Option<StorageError>,
    /// The log as the last durable checkpoint has it.
    pub saved: SavedLog,
    /// That checkpoint has every segment below this offset as sealed, so recovery never scans them.
    pub settled: Offset,
    /// Segments that have left the log. Their files go once a checkpoint no longer lists them.
    pub discarded: Vec<SegmentName>,
    watchers: Vec<(Weak<dyn Watcher>, u32)>,
}

impl Log {
    pub(crate) fn new(Recovered { state, saved, fault }: Recovered) -> Self {
        let end = Boundary { offset: state.end, position: state.active().end() };
        let inner = LogInner {
            policy: LogPolicy::default(),
            tail: Tail::new(end),
            assigned: end.position,
            durable: end,
            read_through: None,
            written: end.position,
            synced: end.position,
            folder_synced: false,
            tickets: Vec::new(),
            opening: 0,
            bypassing: false,
            truncating: false,
            awaiting_commit: false,
            awaiting_write: false,
            fault,
            saved,
            settled: state.active().name.base,
            discarded: Vec::new(),
            watchers: Vec::new(),
            state,
        };
        Self { id: inner.state.id, inner: RefCell::new(inner) }
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn set_policy(&self, policy: LogPolicy) {
        self.inner.borrow_mut().policy = policy;
    }

    /// Fails if the log is offline.
    pub fn bounds(&self) -> Result<Bounds, StorageError> {
        self.inner.borrow().bounds()
    }

    /// Batch bytes in the segments that are still readable.
    pub fn size_bytes(&self) -> u64 {
        self.inner.borrow().state.live_segments().iter().map(|segment| segment.len).sum()
    }

    pub fn producers(&self) -> Vec<ProducerSummary> {
        self.inner.borrow().state.producers.summaries().collect()
    }

    /// The leader epoch in which `offset` was appended.
    pub fn epoch_at(&self, offset: Offset) -> Option<i32> {
        self.inner.borrow().state.epochs.iter().rfind(|(_, first)| *first <= offset).map(|(epoch, _)| *epoch)
    }

    /// The latest epoch with records that is not after `epoch`, and the offset at which it ends.
    pub fn end_of_epoch(&self, epoch: i32) -> Option<(i32, Offset)> {
        let inner = self.inner.borrow();
        let epochs = &inner.state.epochs;
        let later = epochs.partition_point(|&(known, _)| known <= epoch);
        let end = epochs.get(later).map_or(inner.durable.offset, |&(_, first)| first);
        later.checked_sub(1).map(|found| (epochs[found].0, end))
    }

    /// Asks for one call of `watcher` at the next change.
    pub fn watch(&self, watcher: &Arc<dyn Watcher>, token: u32) {
        let watchers = &mut self.inner.borrow_mut().watchers;
        let same = |(known, known_token): &(Weak<_>, u32)| {
            *known_token == token && std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(watcher))
        };
        if !watchers.iter().any(same) {
            watchers.retain(|(known, _)| known.strong_count() > 0);
            watchers.push((Arc::downgrade(watcher), token));
        }
    }

    /// Reads durable batches from memory, and returns their size. `None` means that they are only on disk.
    pub fn read_cached<F>(
        &self,
        offset: Offset,
        limit: ReadLimit,
        out: &mut Records<F>,
    ) -> Result<Option<usize>, ReadError> {
        let mut inner = self.inner.borrow_mut();
        let bounds = inner.bounds()?;
        if offset < bounds.start || offset > inner.state.end {
            return Err(ReadError::OutOfRange);
        }
        if offset >= bounds.end {
            inner.read_through = Some(inner.durable.position);
            return Ok(Some(0));
        }
        if limit.max_bytes == 0 && !limit.at_least_one {
            return Ok(Some(0));
        }
        if offset < inner.tail.start.offset {
            return Ok(None);
        }
        let range = inner.tail.locate(offset, inner.durable.position, limit);
        inner.tail.share(range.clone(), out);
        inner.read_through = Some(range.end);
        Ok(Some((range.end - range.start) as usize))
    }
}

impl LogInner {
    pub fn check_online(&self) -> Result<(), StorageError> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    pub fn bounds(&self) -> Result<Bounds, StorageError> {
        self.check_online().map(|()| Bounds { start: self.state.start, end: self.durable.offset })
    }

    /// Commits may finish out of order, since a bypass covers whatever the journal still has in flight.
    pub fn make_durable(&mut self, through: Boundary) {
        if through.position > self.durable.position && self.fault.is_none() {
            self.durable = through;
            self.tell_watchers();
        }
    }

    pub fn tell_watchers(&mut self) {
        for (watcher, token) in self.watchers.drain(..) {
            if let Some(watcher) = watcher.upgrade() {
                watcher.changed(token);
            }
        }
    }
}
