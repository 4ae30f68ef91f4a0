//! Tells a waiting fetch which of its partitions have changed, from whichever shard owns them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustc_hash::FxHashMap;
use spool_engine::{Signal, Watcher};

use super::lookout::Ahead;
use crate::broker::{Mailbox, Shard, ShardId, sleep_or};

/// A shard's fetches.
#[derive(Default)]
pub(in crate::api) struct Fetches {
    signals: RefCell<FxHashMap<u64, Rc<Signal>>>,
    next_key: Cell<u64>,
    pub(super) sessions: Cell<usize>,
}

/// A partition has changed. It outdates all earlier news of that partition.
pub(super) struct News {
    pub token: u32,
    pub ahead: Option<Box<Ahead>>,
}

/// The end that logs hold. However many partitions one commit changes, it sends one message.
pub(super) struct Bell {
    news: mpsc::Sender<News>,
    rung: AtomicBool,
    is_awaited: AtomicBool,
    pub home: ShardId,
    mailbox: Mailbox,
    key: u64,
}

impl Bell {
    /// The fetch will find this when it next looks, but is not woken.
    pub fn leave(&self, news: News) {
        // If the fetch has gone, nobody needs to know.
        let _ = self.news.send(news);
    }

    pub fn ring(&self, news: News) {
        if self.news.send(news).is_ok() && !self.rung.swap(true, Ordering::AcqRel) {
            let key = self.key;
            self.mailbox
                .post(move |shard| shard.api.fetches.signals.borrow().get(&key).map_or((), |signal| signal.notify()));
        }
    }

    /// True for one caller during each wait of the fetch.
    pub fn is_first_in_wait(&self) -> bool {
        self.is_awaited.swap(false, Ordering::Relaxed)
    }
}

impl Watcher for Bell {
    fn changed(&self, token: u32) {
        self.ring(News { token, ahead: None });
    }
}

/// The end that the fetch holds.
pub(super) struct Changes {
    pub shard: Rc<Shard>,
    signal: Rc<Signal>,
    bell: Arc<Bell>,
    news: mpsc::Receiver<News>,
}

impl Changes {
    pub fn new(shard: &Rc<Shard>) -> Self {
        let (fetches, signal, (sender, news)) = (&shard.api.fetches, Rc::new(Signal::new()), mpsc::channel());
        let key = fetches.next_key.replace(fetches.next_key.get() + 1);
        fetches.signals.borrow_mut().insert(key, signal.clone());
        let (rung, is_awaited) = Default::default();
        let bell = Bell { news: sender, rung, is_awaited, home: shard.id, mailbox: shard.mailbox(), key };
        Self { shard: shard.clone(), signal, bell: Arc::new(bell), news }
    }

    pub fn bell(&self) -> Arc<Bell> {
        self.bell.clone()
    }

    /// The news so far. Any later ends a [`Self::wait`].
    pub fn take(&self) -> impl Iterator<Item = News> {
        self.bell.rung.swap(false, Ordering::AcqRel);
        self.news.try_iter()
    }

    pub async fn wait(&self, at_most: Duration) {
        self.bell.is_awaited.store(true, Ordering::Relaxed);
        sleep_or(&self.signal, at_most).await;
        self.bell.is_awaited.store(false, Ordering::Relaxed);
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.shard.api.fetches.signals.borrow_mut().remove(&self.bell.key);
    }
}
