//! This node's state in the cluster, which shards can read without a request to the control thread.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

/// On a healthy broker, metadata that a heartbeat response announces reaches the shards within this time.
const PUBLISHING_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct NodeStatus {
    pub node_id: i32,
    broker_epoch: AtomicI64,
    active_id: AtomicI32,
    origin: Instant,
    /// Counted from `origin`.
    lease_end_us: AtomicU64,
    behind_from_us: AtomicU64,
}

impl NodeStatus {
    /// Nobody can depose a node that is alone, so its lease never ends.
    pub fn new(node_id: i32, is_alone: bool) -> Self {
        let lease_end_us = AtomicU64::new(if is_alone { u64::MAX } else { 0 });
        let (origin, behind_from_us) = (spool_runtime::now(), u64::MAX.into());
        Self { node_id, broker_epoch: (-1).into(), active_id: (-1).into(), origin, lease_end_us, behind_from_us }
    }

    pub fn broker_epoch(&self) -> i64 {
        self.broker_epoch.load(Acquire)
    }

    pub fn set_broker_epoch(&self, epoch: i64) {
        self.broker_epoch.store(epoch, Release);
    }

    pub fn active_id(&self) -> Option<i32> {
        Some(self.active_id.load(Acquire)).filter(|id| *id >= 0)
    }

    pub fn set_active_id(&self, id: Option<i32>) {
        self.active_id.store(id.unwrap_or(-1), Release);
    }

    pub fn has_lease(&self, now: Instant) -> bool {
        self.micros(now) < self.lease_end_us.load(Acquire)
    }

    pub fn extend_lease(&self, end: Instant) {
        self.lease_end_us.fetch_max(self.micros(end), Release);
    }

    pub fn is_behind(&self, now: Instant) -> bool {
        self.micros(now) >= self.behind_from_us.load(Acquire)
    }

    /// Records since when the shards have lacked metadata that this node knows to exist, or `None` if they are current.
    pub fn set_awaiting_metadata(&self, since: Option<Instant>) {
        self.behind_from_us.store(since.map_or(u64::MAX, |since| self.micros(since + PUBLISHING_TIME)), Release);
    }

    /// Clears the broker epoch and the lease, for a broker that the controller no longer knows.
    pub fn resign(&self) {
        self.set_broker_epoch(-1);
        self.lease_end_us.store(0, Release);
    }

    fn micros(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.origin).as_micros() as u64
    }
}
