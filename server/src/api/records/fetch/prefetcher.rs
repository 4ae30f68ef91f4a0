//! Reads for a consumer that waits on another shard, so that the message that wakes it also brings its records.
//!
//! Otherwise that shard would wake only to ask for them, and waking a core costs more than the read.

use std::sync::Arc;

use spool_engine::{Offset, Watcher};
use spool_runtime::{Mailbox, Sharded};

use super::read::{Cursor, Fetched, Read, Reader, read_all};
use super::wake::{Change, FetchWaker};
use crate::replica::Replicas;

/// Beyond this, the round trip is a small part of the cost. No memory has been claimed for what is read ahead.
const MAX_BYTES: usize = 256 << 10;

/// Watches a log of which the consumer has everything.
pub(super) struct Prefetcher {
    waker: Arc<FetchWaker>,
    owner: Mailbox<Replicas>,
    reader: Reader,
    next: Read,
}

/// The rest of a log, read before it was asked for.
pub(super) struct Prefetched {
    cursor: Cursor,
    fetched: Fetched,
}

impl Prefetcher {
    pub fn new(owner: &Replicas, waker: &Arc<FetchWaker>, reader: Reader, last: Read, end: Offset) -> Arc<Self> {
        // The log itself gave this offset, so there is no epoch to check it by.
        let next = Read { cursor: Cursor { offset: end, last_epoch: -1, ..last.cursor }, ..last };
        Arc::new(Self { waker: waker.clone(), owner: owner.mailbox(), reader, next })
    }
}

impl Watcher for Prefetcher {
    fn changed(&self, token: u32) {
        if !self.waker.is_first_in_wait() {
            return self.waker.changed(token);
        }
        // The producer may be answered before the read is done, and a fetch that follows must find its records.
        self.waker.leave(Change { token, ahead: None });
        let (waker, reader, read) = (self.waker.clone(), self.reader, self.next);
        // A watcher must not call back into its log.
        self.owner.post(move |replicas| {
            let fetched = read_all(replicas.clone(), vec![read], (reader, MAX_BYTES), waker.clone());
            let deliver = async move {
                let whole = fetched.await.pop().filter(|fetched| fetched.drained_at.is_some());
                waker.ring(Change {
                    token,
                    ahead: whole.map(|fetched| Box::new(Prefetched { cursor: read.cursor, fetched })),
                });
            };
            spool_runtime::spawn(deliver);
        });
    }
}

impl Prefetched {
    /// Its records, if they are what a read on these terms would have found.
    pub fn answer(self, cursor: Cursor, max_bytes: usize) -> Option<Fetched> {
        let is_same = (cursor.offset, cursor.leader_epoch) == (self.cursor.offset, self.cursor.leader_epoch);
        let fits = self.fetched.batches.bytes <= max_bytes.min(cursor.max_bytes as usize);
        (is_same && fits).then_some(self.fetched)
    }
}
