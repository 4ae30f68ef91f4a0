//! The offsets of one partition whose acceptance a broker has confirmed, and roughly when.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::clock::SECOND;

/// Confirmations beyond either limit count as being from long ago.
const MAX_RECENT: usize = 1 << 16;
const MAX_AGE: u64 = 120 * SECOND;

#[derive(Default)]
pub(super) struct Acceptances {
    /// The end of each run of offsets, by its start.
    runs: BTreeMap<i64, i64>,
    /// With their times, oldest first.
    recent: VecDeque<(u64, Range<i64>)>,
}

impl Acceptances {
    pub fn confirm(&mut self, offsets: Range<i64>, now: u64) {
        let end = self.runs.remove(&offsets.end).unwrap_or(offsets.end);
        match self.runs.range_mut(..=offsets.start).next_back().filter(|(_, before)| **before >= offsets.start) {
            Some((_, before)) => *before = end.max(*before),
            None => drop(self.runs.insert(offsets.start, end)),
        }
        while self.recent.len() >= MAX_RECENT || self.recent.front().is_some_and(|(at, _)| at + MAX_AGE < now) {
            self.recent.pop_front();
        }
        self.recent.push_back((now, offsets));
    }

    pub fn was_confirmed_before(&self, offset: i64, time: u64) -> bool {
        let mut since = self.recent.iter().rev().take_while(|(at, _)| *at >= time);
        self.runs.range(..=offset).next_back().is_some_and(|(_, &end)| offset < end)
            && !since.any(|(_, offsets)| offsets.contains(&offset))
    }
}
