//! The state that the threads of a stage share. A stage is one period of traffic: writing the backlog, the measured
//! load, or reading the log again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use crate::clock::Timeline;
use crate::measure::{Ledger, Role};
use crate::site::Site;
use crate::workload::Workload;

/// At `--rate max`, producers wait for a reader that is this far behind. Readers must keep up with a peak rate too.
const MAX_READER_LAG_BYTES: u64 = 64 << 20;

/// A consumer's partitions, which a group may change from another thread.
#[derive(Default)]
pub struct Assignment {
    version: AtomicU64,
    partitions: Mutex<Vec<u32>>,
}

impl Assignment {
    pub fn set(&self, partitions: Vec<u32>) {
        *self.partitions.lock().expect("nothing panics under this lock") = partitions;
        self.version.fetch_add(1, Release);
    }

    pub fn get(&self) -> Vec<u32> {
        self.partitions.lock().expect("nothing panics under this lock").clone()
    }

    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }
}

/// Consumers that between them get every record once.
pub struct Reader {
    pub ledger: Ledger,
    /// One for each consumer.
    pub assignments: Vec<Assignment>,
}

impl Reader {
    /// A reader whose consumers have no partitions yet.
    pub fn new(ledger: Ledger, consumers: u32) -> Arc<Self> {
        Arc::new(Self { ledger, assignments: (0..consumers).map(|_| Assignment::default()).collect() })
    }

    /// Without a group, gives each consumer a fixed range of the partitions.
    pub fn assign_ranges(&self, partitions: u32) {
        let boundary = |consumer: usize| (consumer * partitions as usize / self.assignments.len()) as u32;
        for (consumer, assignment) in self.assignments.iter().enumerate() {
            assignment.set((boundary(consumer)..boundary(consumer + 1)).collect());
        }
    }
}

/// What the threads of a stage share.
pub struct Stage<'a> {
    pub site: &'a Site,
    pub workload: Workload,
    /// Marks the records that this stage's producers write.
    pub tag: u32,
    pub records_per_producer: u64,
    pub readers: Vec<Arc<Reader>>,
    /// Set once every client is connected.
    pub timeline: OnceLock<Timeline>,
    pub ready_threads: AtomicUsize,
    pub sent: AtomicU64,
    pub acked: AtomicU64,
    finished_producers: AtomicU32,
    /// Make no more records.
    pub stop_producing: AtomicBool,
    /// End every thread.
    pub stop: AtomicBool,
}

impl<'a> Stage<'a> {
    pub fn new(site: &'a Site, workload: Workload, tag: u32, readers: Vec<Arc<Reader>>) -> Self {
        Self {
            site,
            workload,
            tag,
            records_per_producer: u64::MAX,
            readers,
            timeline: OnceLock::new(),
            ready_threads: 0.into(),
            sent: 0.into(),
            acked: 0.into(),
            finished_producers: 0.into(),
            stop_producing: false.into(),
            stop: false.into(),
        }
    }

    pub fn ledgers(&self, role: Role) -> impl Iterator<Item = &Ledger> {
        self.readers.iter().map(|reader| &reader.ledger).filter(move |ledger| ledger.role == role)
    }

    pub fn producer_finished(&self) {
        self.finished_producers.fetch_add(1, Release);
    }

    pub fn producers_are_done(&self) -> bool {
        self.finished_producers.load(Acquire) == self.workload.producers
    }

    pub fn readers_are_far_behind(&self) -> bool {
        let slowest = self.ledgers(Role::Tail).map(Ledger::passed).min().unwrap_or(u64::MAX);
        self.acked.load(Relaxed).saturating_sub(slowest) * self.workload.size > MAX_READER_LAG_BYTES
    }

    /// The backlog's reader, if there is one, is the last.
    pub fn is_draining_backlog(&self) -> bool {
        self.readers.last().is_some_and(|reader| reader.ledger.role == Role::CatchUp && !reader.ledger.is_finished())
    }
}
