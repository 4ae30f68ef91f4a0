//! The ways in which records leave a log: retention, a moved start, truncation and deletion.

use std::rc::Rc;

use super::Store;
use crate::disk::Disk;
use crate::error::{IoContext, ReadError, StorageError};
use crate::ids::{Offset, SegmentName};
use crate::index::IndexEntry;
use crate::log::{Boundary, Log, LogInner, SEGMENT_HEADER_BYTES, Segment, Tail};

impl<D: Disk> Store<D> {
    /// Applies every log's retention and producer expiry. The files go after the checkpoint that this asks for.
    pub fn expire(&self, now_ms: i64) {
        for log in self.logs.borrow().values() {
            let inner = &mut *log.inner.borrow_mut();
            if inner.fault.is_none() && !inner.truncating {
                inner.state.producers.expire(now_ms.saturating_sub(inner.policy.producer_expiry_ms));
                self.move_start(inner, retained_start(inner, now_ms));
            }
        }
    }

    /// Hides the records below `start`. The change is durable after the next [`Self::checkpoint`].
    pub fn advance_start(&self, log: &Log, start: Offset) -> Result<(), ReadError> {
        let inner = &mut *log.inner.borrow_mut();
        if start > inner.bounds()?.end {
            return Err(ReadError::OutOfRange);
        }
        self.move_start(inner, start);
        Ok(())
    }

    fn move_start(&self, inner: &mut LogInner, start: Offset) {
        let state = &mut inner.state;
        if start > state.start {
            state.start = start;
            if start == state.end && state.active().len > 0 {
                state.roll();
            }
            let passed = state.epochs.partition_point(|&(_, first)| first <= start);
            state.epochs.drain(..passed.saturating_sub(1));
            inner.tell_watchers();
            self.request_checkpoint();
        }
    }

    /// Durably removes the batch that holds `end`, and all after it. Appends are refused meanwhile, so the
    /// future must be run to its end.
    pub async fn truncate(&self, log: &Rc<Log>, end: Offset) -> Result<(), StorageError> {
        self.progress.until(|| !log.inner.borrow().truncating || self.check_running().is_err()).await;
        let appended = log.inner.borrow().state.end;
        if end >= appended {
            return log.inner.borrow().check_online();
        }
        log.inner.borrow_mut().truncating = true;
        let outcome = self.cut(log, end.max(Offset(0)), appended).await;
        let outcome = outcome.inspect_err(|cause| self.take_offline(log, cause.clone()));
        log.inner.borrow_mut().truncating = false;
        self.progress.notify();
        outcome
    }

    async fn cut(&self, log: &Rc<Log>, end: Offset, appended: Offset) -> Result<(), StorageError> {
        self.durable(log, appended).await?;
        self.checkpoint().await?;
        // The checkpoint's pass has left nothing to write, so the lock only keeps other changes of segments out.
        let kept = self.locked(log, async {
            let name = {
                let state = &log.inner.borrow().state;
                state.segments[state.segment_holding(end)].name
            };
            let mut boundary = IndexEntry::first(end);
            if name.base < end
                && let Some((reader, len)) = self.reader(log, name).await?
            {
                boundary = reader.seek(&self.disk, end, len).await?;
            }
            self.writes.close(log.id);
            Ok(cut_state(&mut log.inner.borrow_mut(), name, boundary))
        });
        let kept = kept.await?;
        self.checkpoint().await?;
        // The cut segment is sealed at its new length, so this only frees space and stops a sender of the suffix.
        self.locked(log, async {
            let Some((name, len)) = kept.filter(|&(name, _)| log.inner.borrow().state.segment(name).is_some()) else {
                return Ok(());
            };
            let path = self.layout.segment(log.id, name);
            self.disk.shorten(&path, SEGMENT_HEADER_BYTES + len).await.context("shorten", &path)
        })
        .await
    }

    /// Takes a log out of service at once, ahead of its [`Self::remove`].
    pub fn retire(&self, log: &Log) {
        self.logs.borrow_mut().remove(&log.id);
        self.mark_offline(log, StorageError::Closed);
    }

    /// Deletes the log and its files. The caller must remember the deletion for recovery, which finishes the job.
    pub async fn remove(&self, log: &Log) -> Result<(), StorageError> {
        self.retire(log);
        let idle = || {
            let inner = log.inner.borrow();
            inner.tickets.is_empty() && inner.opening == 0
        };
        self.released.until(|| idle() || self.check_running().is_err()).await;
        self.check_running()?;
        self.writes.close(log.id);
        self.readers.borrow_mut().retain(|(id, _), _| *id != log.id);
        {
            let mut inner = log.inner.borrow_mut();
            inner.tail.seal();
            let end = inner.tail.end().position;
            inner.tail.evict(end);
        }
        let folder = self.layout.partition(log.id);
        self.disk.remove(&folder).await.context("remove", &folder)?;
        self.disk.prune(&self.layout.topic(log.id)).await;
        Ok(())
    }

    /// Unlinks segments that neither the log nor its durable checkpoint lists.
    pub(super) async fn remove_segments(&self, log: &Log, names: &[SegmentName]) -> Result<(), StorageError> {
        for &name in names {
            self.released.until(|| log.inner.borrow().opening == 0).await;
            self.readers.borrow_mut().remove(&(log.id, name));
            self.writes.close_segment(log.id, name);
            for path in [self.layout.segment(log.id, name), self.layout.index(log.id, name)] {
                self.disk.remove(&path).await.context("remove", &path)?;
            }
        }
        Ok(())
    }
}

/// Where the log starts once its oldest segments have gone by age or by size.
fn retained_start(inner: &LogInner, now_ms: i64) -> Offset {
    let (state, policy) = (&inner.state, &inner.policy);
    let mut bytes: u64 = state.live_segments().iter().map(|segment| segment.len).sum();
    let mut start = state.start;
    for (nth, segment) in state.segments.iter().enumerate().skip(state.segment_holding(state.start)) {
        let old = policy.retention_ms.is_some_and(|limit| now_ms.saturating_sub(segment.newest_ms()) > limit);
        let surplus = policy.retention_bytes.is_some_and(|limit| bytes - segment.len >= limit);
        if !(old || surplus) || state.segment_end(nth) > inner.durable.offset {
            break;
        }
        bytes -= segment.len;
        start = state.segment_end(nth);
    }
    start
}

/// Ends the log at `boundary` of segment `name`, and starts a segment of a new generation there. Journal entries and
/// files of the old generation can then never pass for the log's continuation. Returns the segment that was shortened.
fn cut_state(inner: &mut LogInner, name: SegmentName, boundary: IndexEntry) -> Option<(SegmentName, u64)> {
    let state = &mut inner.state;
    let position = inner.tail.end().position;
    let kept = state
        .segments
        .partition_point(|segment| segment.name.base < name.base || (segment.name == name && boundary.at > 0));
    inner.discarded.extend(state.segments.drain(kept..).map(|segment| segment.name));
    let shortened = state.segment_mut(name).map(|segment| {
        segment.len = boundary.at;
        segment.max_timestamp = boundary.max_timestamp;
        segment.index.retain(|entry| entry.at < boundary.at);
        (name, boundary.at)
    });
    state.end = boundary.offset;
    state.start = state.start.min(state.end);
    state.cleaned = state.cleaned.min(state.end);
    state.epochs.retain(|&(_, first)| first < boundary.offset);
    state.producers.truncate(state.end);
    state.generation += 1;
    state.segments.push(Segment::new(SegmentName { base: state.end, generation: state.generation }, position));
    inner.settled = inner.settled.min(state.end);
    inner.durable = Boundary { offset: state.end, position };
    inner.tail = Tail::new(inner.durable);
    inner.tell_watchers();
    shortened
}
