//! Zeroes the journal's old commits once their records have been deleted. An idle ring would keep them for ever.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use super::Store;
use crate::disk::Disk;
use crate::error::StorageError;
use crate::journal::{COMMIT_HEADER_BYTES, RingPosition};
use crate::signal::Signal;

const TICK: Duration = Duration::from_secs(5);
/// The erasure delay after a log is deleted, and after startup, since the last run may have left an erasure undone.
pub(super) const SOON: Duration = Duration::from_secs(10);
/// The erasure delay after retention or compaction, which are frequent. A busy ring overwrites itself meanwhile.
pub(super) const IN_TIME: Duration = Duration::from_secs(600);
/// Kept small, since a commit may have to wait behind one such write.
const STEP_BYTES: u64 = 256 << 10;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Erasure {
    /// The ring position before which commits are to be erased, and the time left until then.
    request: Cell<Option<(RingPosition, Duration)>>,
    requested: Signal,
    /// The ring holds only zeros from its head up to this point, which is counted as the head is.
    clean_until: Cell<u64>,
    /// The next write. The journal's own task does it, so that it cannot overlap a commit.
    pub step: Cell<Option<Step>>,
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Zeroes the next range between the ring's head and `until`.
    Ahead { until: u64 },
    /// Zeroes part of the end of the file that the last lap skipped, starting at `from`.
    Skipped { from: u64 },
}

impl<D: Disk> Store<D> {
    pub(super) fn request_erasure(&self, within: Duration) {
        let earlier = self.erasure.request.get().map_or(within, |(_, left)| left);
        self.erasure.request.set(Some((self.commits.ring.borrow().position(), within.min(earlier))));
        self.erasure.requested.notify();
    }

    pub(super) async fn run_erasure(&self) -> Result<(), StorageError> {
        let (erasure, capacity) = (&self.erasure, self.config.journal_bytes);
        loop {
            erasure.requested.until(|| erasure.request.get().is_some()).await;
            self.disk.sleep(TICK).await;
            let (point, left) = erasure.request.take().expect("only this task takes a request");
            // Wait while the disk is full, since writing zeros into a hole in the file takes space.
            if left > TICK || self.is_full() {
                erasure.request.set(Some((point, left.saturating_sub(TICK))));
                continue;
            }
            while !self.commits.ring.borrow().has_freed(point) {
                self.checkpoint().await?;
            }
            let until = point.head + capacity;
            while !self.unerased_ahead(until).is_empty() {
                self.await_step(Step::Ahead { until }).await;
            }
            let skipped = self.commits.ring.borrow().skipped();
            for from in skipped.step_by(STEP_BYTES as usize) {
                self.await_step(Step::Skipped { from }).await;
            }
        }
    }

    async fn await_step(&self, step: Step) {
        self.erasure.step.set(Some(step));
        self.commits.wake();
        self.progress.until(|| self.erasure.step.get().is_none()).await;
        self.disk.sleep(PAUSE).await;
    }

    /// The next range of the file between the ring's head and `until` that may hold records.
    fn unerased_ahead(&self, until: u64) -> Range<u64> {
        let (capacity, used) = (self.config.journal_bytes, self.commits.usable_file_bytes());
        let mut next = self.erasure.clean_until.get().max(self.commits.ring.borrow().position().head);
        if next % capacity >= used {
            next += capacity - next % capacity;
        }
        self.erasure.clean_until.set(next.min(until));
        let position = next % capacity;
        position..used.min(position + until.saturating_sub(next).min(STEP_BYTES))
    }

    /// Only for the journal's task, between two commits.
    pub(super) async fn erase(&self, step: Step) -> Result<(), StorageError> {
        let range = match step {
            Step::Ahead { until } => {
                let range = self.unerased_ahead(until);
                self.erasure.clean_until.update(|next| next + range.end.saturating_sub(range.start));
                range
            }
            Step::Skipped { from } => {
                let skipped = self.commits.ring.borrow().skipped();
                skipped.start.max(from)..skipped.end.min(from + STEP_BYTES).min(self.commits.usable_file_bytes())
            }
        };
        if !range.is_empty() {
            let mut zeros = self.disk.buffer((range.end - range.start) as usize);
            zeros.as_mut().fill(0);
            if range.start == 0 {
                // If the base checkpoint is damaged, only the journal's first bytes tell its era.
                self.commits.owner.seal(&mut zeros.as_mut()[..COMMIT_HEADER_BYTES as usize], 0, self.format.get());
            }
            self.commits.file.write_durably(&self.disk, zeros, range.start).await?;
        }
        self.erasure.step.set(None);
        Ok(())
    }
}
