//! Tells other threads how the metadata log's disk is doing.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A line takes two syncs, so this is far beyond a disk that is only slow.
const STALL_TIME: Duration = Duration::from_secs(4);
/// A shorter limit for while a data directory is stalled, since the metadata is probably on the same disk.
const SUSPECTED_STALL_TIME: Duration = Duration::from_millis(500);
const SUSPICION_LASTS: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct LogProgress(Mutex<Times>);

#[derive(Debug, Default)]
struct Times {
    writing_since: Option<Instant>,
    last_write: Duration,
    suspected_at: Option<Instant>,
}

impl LogProgress {
    pub(crate) fn watch<T>(&self, write: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        self.times().writing_since = Some(began);
        let outcome = write();
        let mut times = self.times();
        (times.writing_since, times.last_write) = (None, began.elapsed());
        outcome
    }

    pub(crate) fn last_write(&self) -> Duration {
        self.times().last_write
    }

    pub(crate) fn suspect(&self) {
        self.times().suspected_at = Some(Instant::now());
    }

    /// Also true while a write waits for disk space.
    pub(crate) fn is_stalled(&self) -> bool {
        let times = self.times();
        let is_suspected = times.suspected_at.is_some_and(|at| at.elapsed() < SUSPICION_LASTS);
        let limit = if is_suspected { SUSPECTED_STALL_TIME } else { STALL_TIME };
        times.writing_since.is_some_and(|since| since.elapsed() > limit)
    }

    fn times(&self) -> MutexGuard<'_, Times> {
        self.0.lock().expect("no panic while the times are locked")
    }
}
