//! Tells a disk that has stopped completing writes from one that is only busy.

use std::cell::Cell;
use std::time::Duration;

use super::Store;
use crate::disk::Disk;

/// Time is counted in ticks, so a process that was paused does not blame its disk.
const TICK: Duration = Duration::from_millis(500);
const TICKS_TO_STALL: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskHealth {
    Healthy,
    /// It lacks blocks, inodes or quota for further appends.
    Full,
    /// Writes are outstanding, and none has completed for 5 s.
    Stalled,
}

/// The writes to one kind of file. The journal and the segments may be on different disks.
#[derive(Default)]
pub(super) struct WriteWatch {
    outstanding: Cell<u32>,
    silent_ticks: Cell<u32>,
}

struct Outstanding<'a>(&'a WriteWatch);

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        self.0.outstanding.update(|count| count - 1);
        self.0.silent_ticks.set(0);
    }
}

impl WriteWatch {
    pub async fn over<T>(&self, write: impl Future<Output = T>) -> T {
        self.outstanding.update(|count| count + 1);
        let _outstanding = Outstanding(self);
        write.await
    }

    fn is_stalled(&self) -> bool {
        self.silent_ticks.get() > TICKS_TO_STALL
    }
}

impl<D: Disk> Store<D> {
    pub fn health(&self) -> DiskHealth {
        match (self.is_full(), self.is_stalled()) {
            // Writes that wait for room look stalled too.
            (true, _) => DiskHealth::Full,
            (false, true) => DiskHealth::Stalled,
            (false, false) => DiskHealth::Healthy,
        }
    }

    /// Also true while writes wait for disk space.
    pub fn is_stalled(&self) -> bool {
        self.journal_watch.is_stalled() || self.segment_watch.is_stalled()
    }

    pub(super) async fn run_watchdog(&self) {
        let (root, mut was_stalled) = (self.layout.root.display(), false);
        loop {
            self.disk.sleep(TICK).await;
            for watch in [&self.journal_watch, &self.segment_watch] {
                watch.silent_ticks.update(|ticks| ticks.saturating_add((watch.outstanding.get() > 0).into()));
            }
            match (std::mem::replace(&mut was_stalled, self.is_stalled()), self.is_stalled()) {
                (false, true) => tracing::error!("{root} has completed no write for 5 s; appends are refused"),
                (true, false) => tracing::info!("{root} completes writes again"),
                _ => {}
            }
        }
    }
}
