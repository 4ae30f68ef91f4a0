//! Tells a waiting fetch which of its partitions have changed, from whichever shard owns them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use rustc_hash::FxHashMap;
use spool_engine::{Signal, Watcher};

use crate::broker::{Mailbox, Shard};

/// A shard's fetches.
#[derive(Default)]
pub(in crate::api) struct Fetches {
    signals: RefCell<FxHashMap<u64, Rc<Signal>>>,
    next_key: Cell<u64>,
    pub(super) sessions: Cell<usize>,
}

/// The end that logs hold. However many partitions one commit changes, it sends one message.
struct Bell {
    tokens: mpsc::Sender<u32>,
    rung: AtomicBool,
    home: Mailbox,
    key: u64,
}

impl Watcher for Bell {
    fn changed(&self, token: u32) {
        if self.tokens.send(token).is_ok() && !self.rung.swap(true, Ordering::AcqRel) {
            let key = self.key;
            self.home
                .post(move |shard| shard.api.fetches.signals.borrow().get(&key).map_or((), |signal| signal.notify()));
        }
    }
}

/// The end that the fetch holds.
pub(super) struct Changes {
    pub shard: Rc<Shard>,
    pub signal: Rc<Signal>,
    bell: Arc<Bell>,
    tokens: mpsc::Receiver<u32>,
}

impl Changes {
    pub fn new(shard: &Rc<Shard>) -> Self {
        let (fetches, signal, (sender, tokens)) = (&shard.api.fetches, Rc::new(Signal::new()), mpsc::channel());
        let key = fetches.next_key.replace(fetches.next_key.get() + 1);
        fetches.signals.borrow_mut().insert(key, signal.clone());
        let bell = Bell { tokens: sender, rung: AtomicBool::new(false), home: shard.mailbox(), key };
        Self { shard: shard.clone(), signal, bell: Arc::new(bell), tokens }
    }

    pub fn watcher(&self) -> Arc<dyn Watcher> {
        self.bell.clone()
    }

    /// The tokens so far. Any later one notifies `signal`.
    pub fn take(&self) -> impl Iterator<Item = u32> {
        self.bell.rung.swap(false, Ordering::AcqRel);
        self.tokens.try_iter()
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.shard.api.fetches.signals.borrow_mut().remove(&self.bell.key);
    }
}
