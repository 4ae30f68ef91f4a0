//! What a shard knows of the health of the broker's disks.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use spool_engine::DiskHealth;
use spool_runtime::Sharded;

use crate::replica::{Replica, Replicas};

/// How long another shard's report of a stall is believed. A shard with nothing to write cannot notice one itself.
const STALL_NOTICE_LASTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Disks {
    /// By data directory, as of the last check.
    health: RefCell<Vec<DiskHealth>>,
    /// By data directory: when a shard last found it stalled.
    stalled_at: RefCell<Vec<Option<Instant>>>,
    is_out_of_date: Cell<bool>,
}

impl Disks {
    pub fn health_of(&self, replicas: &Replicas, partition: &Replica) -> DiskHealth {
        let nth = replicas.stores.iter().position(|store| Rc::ptr_eq(store, &partition.store));
        nth.and_then(|nth| self.health.borrow().get(nth).copied()).unwrap_or(DiskHealth::Healthy)
    }

    /// Whether a stalled disk keeps this broker from learning of changes to the metadata.
    pub fn is_out_of_date(&self) -> bool {
        self.is_out_of_date.get()
    }

    /// Returns whether any disk's health has changed.
    pub fn look(&self, replicas: &Rc<Replicas>, now: Instant) -> bool {
        let mut health = Vec::from_iter(replicas.stores.iter().map(|store| store.health()));
        for (nth, health) in health.iter_mut().enumerate() {
            if *health == DiskHealth::Stalled {
                replicas.controller.note_stalled_data_directory();
                replicas.post_to_all(move |replicas| replicas.replication.disks.note_stall(nth, now));
            } else if self
                .stalled_at
                .borrow()
                .get(nth)
                .copied()
                .flatten()
                .is_some_and(|at| now < at + STALL_NOTICE_LASTS)
            {
                *health = DiskHealth::Stalled;
            }
        }
        let has_stall = replicas.controller.is_log_stalled() || health.contains(&DiskHealth::Stalled);
        self.is_out_of_date.set(has_stall && replicas.controller.is_behind(now));
        if self.is_out_of_date() {
            health.fill(DiskHealth::Stalled);
        }
        let mut known = self.health.borrow_mut();
        known.resize(health.len(), DiskHealth::Healthy);
        std::mem::replace(&mut *known, health) != *known
    }

    fn note_stall(&self, nth: usize, at: Instant) {
        let mut stalled_at = self.stalled_at.borrow_mut();
        let count = stalled_at.len().max(nth + 1);
        stalled_at.resize(count, None);
        stalled_at[nth] = Some(at);
    }
}
