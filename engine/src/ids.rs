//! The kinds of number that must not mix.

use std::fmt;
use std::ops::{Add, Sub};

use bytes::{Buf, BufMut, TryGetError};
use uuid::Uuid;

/// A record's number in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub i64);

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A byte's place in a log, counted across segments. It only grows, and is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(u64);

impl Default for Position {
    /// A log's first position. It leaves room below for a compacted segment that is longer than those it replaces.
    fn default() -> Self {
        Self(1 << 62)
    }
}

impl Position {
    pub fn back(self, bytes: u64) -> Self {
        Self(self.0 - bytes)
    }
}

impl Add<u64> for Position {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

impl Sub for Position {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        assert!(earlier <= self, "{earlier:?} lies after {self:?}");
        self.0 - earlier.0
    }
}

/// Names a log. A topic that is deleted and made again has a new id, so old data never joins it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: Uuid,
    pub partition: i32,
}

impl PartitionId {
    pub(crate) fn encode(&self, out: &mut impl BufMut) {
        out.put_u128(self.topic.as_u128());
        out.put_i32(self.partition);
    }

    pub(crate) fn decode(input: &mut impl Buf) -> Result<Self, TryGetError> {
        Ok(Self { topic: Uuid::from_u128(input.try_get_u128()?), partition: input.try_get_i32()? })
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

/// Names a segment within its log. Truncation and compaction take a new generation, so no name is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentName {
    pub base: Offset,
    pub generation: u32,
}

impl SegmentName {
    pub fn encode(&self, out: &mut impl BufMut) {
        out.put_i64(self.base.0);
        out.put_u32(self.generation);
    }

    pub fn decode(input: &mut impl Buf) -> Result<Self, TryGetError> {
        Ok(Self { base: Offset(input.try_get_i64()?), generation: input.try_get_u32()? })
    }
}

/// An era is one run of a data directory, from one recovery to the next, named by a random number. Checkpoints and
/// commits of other eras are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Era(pub(crate) u64);

impl Era {
    /// `random` must not be guessable, so that no producer can shape a record like a commit.
    pub fn new(random: u64) -> Self {
        Self(random)
    }
}
