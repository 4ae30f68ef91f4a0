//! Hands partitions to one of a shard's background tasks.

use std::cell::RefCell;
use std::collections::BTreeMap;

use spool_engine::{PartitionId, Signal};

/// Holds each partition once. A later value replaces one that has not been taken.
pub(super) struct WorkList<T = ()> {
    items: RefCell<BTreeMap<PartitionId, T>>,
    filled: Signal,
}

impl<T> Default for WorkList<T> {
    fn default() -> Self {
        Self { items: RefCell::default(), filled: Signal::new() }
    }
}

impl<T> WorkList<T> {
    pub fn put(&self, id: PartitionId, value: T) {
        self.items.borrow_mut().insert(id, value);
        self.filled.notify();
    }

    /// Waits until the list is not empty, and takes all of it.
    pub async fn take_values(&self) -> BTreeMap<PartitionId, T> {
        self.filled.until(|| !self.items.borrow().is_empty()).await;
        self.items.take()
    }

    pub fn clear(&self) {
        self.items.take();
    }
}

impl WorkList {
    pub fn add(&self, id: PartitionId) {
        self.put(id, ());
    }

    /// Waits until the list is not empty, and takes its partitions in order.
    pub async fn take(&self) -> Vec<PartitionId> {
        self.take_values().await.into_keys().collect()
    }
}
