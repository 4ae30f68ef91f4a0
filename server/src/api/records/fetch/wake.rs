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
    news: mpsc::Sender<Change>,
    rung: AtomicBool,
    is_awaited: AtomicBool,
    pub home: ShardId,
    /// Present while the fetch waits.
    waiter: Mutex<Option<reply::Sender<()>>>,
}

impl FetchWaker {
    /// Queues a change without waking the fetch, which finds it when it next checks.
    pub fn leave(&self, news: Change) {
        // If the fetch has gone, nobody needs to know.
        let _ = self.news.send(news);
    }

    pub fn ring(&self, news: Change) {
        if self.news.send(news).is_ok() && !self.rung.swap(true, Ordering::AcqRel) {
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
        self.ring(Change { token, ahead: None });
    }
}

/// The receiving end, which the fetch holds.
pub(super) struct Changes {
    waker: Arc<FetchWaker>,
    news: mpsc::Receiver<Change>,
}

impl Changes {
    pub fn new(home: ShardId) -> Self {
        let (sender, news) = mpsc::channel();
        let (rung, is_awaited, waiter) = Default::default();
        Self { waker: Arc::new(FetchWaker { news: sender, rung, is_awaited, home, waiter }), news }
    }

    pub fn waker(&self) -> Arc<FetchWaker> {
        self.waker.clone()
    }

    /// The changes so far. Any later change ends a [`Self::wait`].
    pub fn take(&self) -> impl Iterator<Item = Change> {
        self.waker.rung.swap(false, Ordering::AcqRel);
        self.news.try_iter()
    }

    pub async fn wait(&self, at_most: Duration) {
        let (waiter, woken) = reply::channel();
        self.waker.replace_waiter(Some(waiter));
        self.waker.is_awaited.store(true, Ordering::Relaxed);
        let news = async move {
            if !self.waker.rung.load(Ordering::Acquire) {
                woken.await.ok();
            }
        };
        spool_runtime::timeout(at_most, news).await;
        self.waker.is_awaited.store(false, Ordering::Relaxed);
        self.waker.replace_waiter(None);
    }
}
