//! Bounds how many producers a store's logs remember. A producer counts once in each log that it writes to.

use std::cell::Cell;

use spool_records::Header;

use super::Store;
use crate::disk::Disk;
use crate::error::AppendError;
use crate::log::Log;

/// A review may visit every producer. So reviews are a second apart, and more with many producers.
const REVIEW_INTERVAL_MS: usize = 1000;
const PRODUCERS_PER_FURTHER_MS: usize = 64;

#[derive(Default)]
pub(super) struct ProducerRoom {
    /// The producers at the last review, plus the new ones since. `None` until they are first counted.
    count: Cell<Option<usize>>,
    reviewed_ms: Cell<i64>,
}

impl<D: Disk> Store<D> {
    /// Counts the batch's producer if it is new to `log`. Only a leader `may_refuse`: a follower must take every batch.
    pub(super) fn make_room_for_producer(
        &self,
        log: &Log,
        batch: &Header,
        now_ms: i64,
        may_refuse: bool,
    ) -> Result<(), AppendError> {
        let id = batch.producer_id();
        if id < 0 || log.inner.borrow().state.producers.knows(id) {
            return Ok(());
        }
        let (room, limit) = (&self.producer_room, self.config.max_producers);
        let eighth = limit / 8;
        let mut count = room.count.get().unwrap_or_else(|| self.count_producers());
        let interval_ms = REVIEW_INTERVAL_MS + count / PRODUCERS_PER_FURTHER_MS;
        if count >= 6 * eighth && now_ms.abs_diff(room.reviewed_ms.get()) >= interval_ms as u64 {
            room.reviewed_ms.set(now_ms);
            count = self.review_producers(6 * eighth, now_ms);
        }
        // Headroom: the seventh eighth is for transactions and logs with few producers, and the last is for markers.
        let has_few = || log.inner.borrow().state.producers.len() <= eighth / self.logs.borrow().len().max(1);
        let eighths = match (batch.is_control(), batch.is_transactional() || has_few()) {
            (true, _) => 8,
            (false, true) => 7,
            (false, false) => 6,
        };
        let is_refused = may_refuse && count >= eighths * eighth;
        room.count.set(Some(count + usize::from(!is_refused)));
        if is_refused { Err(AppendError::TooManyProducers { count }) } else { Ok(()) }
    }

    fn count_producers(&self) -> usize {
        self.logs.borrow().values().map(|log| log.inner.borrow().state.producers.len()).sum()
    }

    /// If there are still at least `crowd` producers, expires idle ones early. Returns how many remain.
    fn review_producers(&self, crowd: usize, now_ms: i64) -> usize {
        let before = self.count_producers();
        if before < crowd {
            return before;
        }
        for log in self.logs.borrow().values() {
            let inner = &mut *log.inner.borrow_mut();
            if !inner.truncating {
                inner.state.producers.expire(now_ms.saturating_sub(inner.policy.crowded_producer_expiry_ms));
            }
        }
        let after = self.count_producers();
        if after < before {
            tracing::warn!("memory for producers is nearly full: forgot {} silent ones early", before - after);
        }
        after
    }
}
