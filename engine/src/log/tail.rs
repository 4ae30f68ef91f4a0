//! A log's newest bytes in memory: the source of its writes, and the cache of its tail readers.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::records::{ReadLimit, Records};
use crate::ids::{Offset, Position};

/// A batch of this size gets a chunk of its own, which readers share. Smaller ones are packed together.
const OWN_CHUNK_BYTES: usize = 8 << 10;
const PACKED_CHUNK_BYTES: usize = 32 << 10;

/// The end of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Boundary {
    pub offset: Offset,
    pub position: Position,
}

#[derive(Debug)]
pub(crate) struct Tail {
    pub start: Boundary,
    ends: VecDeque<Boundary>,
    /// The closed chunks, each with the position of its first byte. Every chunk holds whole batches.
    sealed: VecDeque<(Position, Bytes)>,
    open_at: Position,
    open: Vec<u8>,
}

impl Tail {
    pub fn new(start: Boundary) -> Self {
        Self { start, ends: VecDeque::new(), sealed: VecDeque::new(), open_at: start.position, open: Vec::new() }
    }

    pub fn end(&self) -> Boundary {
        self.ends.back().copied().unwrap_or(self.start)
    }

    /// Copies a batch in, letting `stamp` change the copy.
    pub fn push(&mut self, batch: &[u8], end: Offset, stamp: impl FnOnce(&mut [u8])) {
        let alone = batch.len() >= OWN_CHUNK_BYTES;
        if alone || self.open.len() + batch.len() > PACKED_CHUNK_BYTES {
            self.seal();
        }
        let from = self.open.len();
        if self.open.capacity() - from < batch.len() && !alone {
            self.open.reserve_exact((2 * (from + batch.len())).min(PACKED_CHUNK_BYTES) - from);
        }
        self.open.extend_from_slice(batch);
        stamp(&mut self.open[from..]);
        self.ends.push_back(Boundary { offset: end, position: self.open_at + self.open.len() as u64 });
        if alone {
            self.seal();
        }
    }

    /// Ends the open chunk, so that everything so far can be evicted.
    pub fn seal(&mut self) {
        if !self.open.is_empty() {
            let chunk = Bytes::from(std::mem::take(&mut self.open).into_boxed_slice());
            let next = self.open_at + chunk.len() as u64;
            self.sealed.push_back((std::mem::replace(&mut self.open_at, next), chunk));
        }
    }

    /// Drops the chunks that end at or before `through`.
    pub fn evict(&mut self, through: Position) {
        while self.sealed.front().is_some_and(|(at, chunk)| *at + chunk.len() as u64 <= through) {
            self.sealed.pop_front();
        }
        let kept = self.sealed.front().map_or(self.open_at, |(at, _)| *at);
        let dropped = self.ends.partition_point(|end| end.position <= kept);
        self.start = self.ends.drain(..dropped).next_back().unwrap_or(self.start);
        if self.ends.is_empty() {
            (self.ends, self.sealed) = Default::default();
        }
    }

    /// The end position of the last batch that lies wholly below `offset`.
    pub fn position_below(&self, offset: Offset) -> Position {
        self.before(self.count_ends(|end| end.offset <= offset)).position
    }

    /// The end offset of the last batch that lies wholly before `position`.
    pub fn offset_before(&self, position: Position) -> Offset {
        self.before(self.count_ends(|end| end.position <= position)).offset
    }

    fn before(&self, nth: usize) -> Boundary {
        nth.checked_sub(1).map_or(self.start, |previous| self.ends[previous])
    }

    /// Spans the whole batches from the one that holds `offset`, up to the boundary `stop` and within `limit`.
    pub fn locate(&self, offset: Offset, stop: Position, limit: ReadLimit) -> (Position, Boundary) {
        let first = self.count_ends(|end| end.offset <= offset);
        let start = self.before(first).position;
        let reach = start + (stop - start).min(limit.max_bytes as u64);
        let least = first + usize::from(limit.at_least_one && start < stop);
        (start, self.before(self.count_ends(|end| end.position <= reach).max(least)))
    }

    /// Most readers are near the end, and a search from there touches memory that is still in the CPU's cache.
    fn count_ends(&self, holds: impl Fn(&Boundary) -> bool) -> usize {
        match self.ends.iter().rev().take(4).position(&holds) {
            Some(from_back) => self.ends.len() - from_back,
            None => self.ends.partition_point(holds),
        }
    }

    /// Calls `visit` with each part of `range`, and with the sealed chunk that it lies in, if any.
    fn visit(&self, range: Range<Position>, mut visit: impl FnMut(&[u8], Option<&Bytes>)) {
        assert!(self.start.position <= range.start && range.end <= self.end().position, "{range:?} is not cached");
        let clip = |at: Position, bytes: usize| {
            (range.start.max(at) - at) as usize..(range.end.min(at + bytes as u64) - at) as usize
        };
        if range.start < self.open_at {
            let first = self.sealed.partition_point(|(at, _)| *at <= range.start) - 1;
            for (at, chunk) in self.sealed.range(first..).take_while(|(at, _)| *at < range.end) {
                visit(&chunk[clip(*at, chunk.len())], Some(chunk));
            }
        }
        if range.end > self.open_at {
            visit(&self.open[clip(self.open_at, self.open.len())], None);
        }
    }

    /// Fills `out` with the bytes from `start` on.
    pub fn copy(&self, start: Position, mut out: &mut [u8]) {
        self.visit(start..start + out.len() as u64, |part, _| {
            out.split_off_mut(..part.len()).expect("the parts add up to the range").copy_from_slice(part);
        });
    }

    pub fn share<F>(&self, range: Range<Position>, out: &mut Records<F>) {
        self.visit(range, |part, chunk| match chunk {
            Some(chunk) => out.push_bytes(chunk.slice_ref(part)),
            None => out.push_copy(part),
        });
    }
}
