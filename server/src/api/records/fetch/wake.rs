//! Tells a waiting fetch which of its partitions have changed, from whichever shard owns them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use spool_engine::Watcher;
use spool_runtime::{ShardId, reply};

use super::prefetcher::Prefetched;

/// A notice that a partition has changed. It supersedes all earlier notices for that partition.
pub(super) struct Change {
    pub token: u32,
    pub ahead: Option<Box<Prefetched>>,
}

/// The sending end, which logs hold. However many partitions one commit changes, the fetch is woken once.
pub(super) struct FetchWaker {
    changes: mpsc::Sender<Change>,
    is_woken: AtomicBool,
    is_awaited: AtomicBool,
    pub home: ShardId,
    /// Present while the fetch waits.
    waiter: Mutex<Option<reply::Sender<()>>>,
}

impl FetchWaker {
    /// Queues a change without waking the fetch, which finds it when it next checks.
    pub fn leave(&self, change: Change) {
        // If the fetch has gone, nobody needs to know.
        let _ = self.changes.send(change);
    }

    pub fn wake(&self, change: Change) {
        if self.changes.send(change).is_ok() && !self.is_woken.swap(true, Ordering::AcqRel) {
            self.replace_waiter(None).into_iter().for_each(|waiter| waiter.send(()));
        }
    }

    fn replace_waiter(&self, waiter: Option<reply::Sender<()>>) -> Option<reply::Sender<()>> {
        std::mem::replace(&mut self.waiter.lock().expect("no panic while the waiter is locked"), waiter)
    }

    /// True for one caller during each wait of the fetch.
    pub fn is_first_in_wait(&self) -> bool {
        self.is_awaited.swap(false, Ordering::Relaxed)
    }
}

impl Watcher for FetchWaker {
    fn changed(&self, token: u32) {
        self.wake(Change { token, ahead: None });
    }
}

/// The receiving end, which the fetch holds.
pub(super) struct Changes {
    waker: Arc<FetchWaker>,
    changes: mpsc::Receiver<Change>,
}

impl Changes {
    pub fn new(home: ShardId) -> Self {
        let (sender, changes) = mpsc::channel();
        let (is_woken, is_awaited, waiter) = Default::default();
        Self { waker: Arc::new(FetchWaker { changes: sender, is_woken, is_awaited, home, waiter }), changes }
    }

    pub fn waker(&self) -> Arc<FetchWaker> {
        self.waker.clone()
    }

    /// The changes so far. Any later change ends a [`Self::wait`].
    pub fn take(&self) -> impl Iterator<Item = Change> {
        self.waker.is_woken.swap(false, Ordering::AcqRel);
        self.changes.try_iter()
    }

    pub async fn wait(&self, at_most: Duration) {
        let (waiter, woken) = reply::channel();
        self.waker.replace_waiter(Some(waiter));
        self.waker.is_awaited.store(true, Ordering::Relaxed);
        let changed = async move {
            if !self.waker.is_woken.load(Ordering::Acquire) {
                woken.await.ok();
            }
        };
        spool_runtime::timeout(at_most, changed).await;
        self.waker.is_awaited.store(false, Ordering::Relaxed);
        self.waker.replace_waiter(None);
    }
}
