//! A stage is one spell of traffic: writing the backlog, the measured load, or reading the log again.

mod conductor;
mod watcher;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

pub use conductor::Ending;
use spool_client::ProducerIdAndEpoch;

use crate::client::{Assignment, Consumer, Producer, ProducerReport, worker};
use crate::clock::Timeline;
use crate::cluster::Admin;
use crate::measure::{Interval, Ledger, Recorder, Role};
use crate::site::Site;
use crate::workload::Workload;

/// At `--rate max`, producers wait for a reader that is this far behind. A peak that readers cannot follow is no peak.
const MAX_READER_LAG_BYTES: u64 = 64 << 20;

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

    /// Gives each consumer a run of the partitions, for good.
    pub fn share_out(&self, partitions: u32) {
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
    pub cease: AtomicBool,
    /// End every thread.
    pub stop: AtomicBool,
}

pub struct Outcome {
    pub ending: Ending,
    pub timeline: Timeline,
    pub producers: ProducerReport,
    /// How long the busiest thread had nothing to do during the window.
    pub least_idle: u64,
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
            cease: false.into(),
            stop: false.into(),
        }
    }

    fn ledgers(&self, role: Role) -> impl Iterator<Item = &Ledger> {
        self.readers.iter().map(|reader| &reader.ledger).filter(move |ledger| ledger.role == role)
    }

    pub fn producer_finished(&self) {
        self.finished_producers.fetch_add(1, std::sync::atomic::Ordering::Release);
    }

    pub fn readers_are_far_behind(&self) -> bool {
        let slowest = self.ledgers(Role::Tail).map(Ledger::passed).min().unwrap_or(u64::MAX);
        self.acked.load(Relaxed).saturating_sub(slowest) * self.workload.size > MAX_READER_LAG_BYTES
    }

    /// The backlog's reader, if there is one, is the last.
    pub fn is_draining_backlog(&self) -> bool {
        self.readers.last().is_some_and(|reader| reader.ledger.role == Role::CatchUp && !reader.ledger.is_finished())
    }

    /// Runs the stage to its end. With a `recorder`, that is no earlier than the end of the window.
    pub fn perform(&self, admin: &mut Admin, mut recorder: Option<&mut Recorder>) -> anyhow::Result<Outcome> {
        let identities = (0..self.workload.producers)
            .map(|_| self.workload.idempotent().then(|| admin.new_producer_id()).transpose())
            .collect::<anyhow::Result<Vec<_>>>()?;
        let watcher_admin = admin.duplicate()?;
        let (sender, intervals) = mpsc::channel();
        let outcome = thread::scope(|scope| {
            let stop = StopOnDrop(self);
            thread::Builder::new()
                .name("watcher".into())
                .spawn_scoped(scope, || watcher::watch(self, watcher_admin))?;
            let mut workers = Vec::new();
            for thread in 0..self.site.placement.threads {
                let (sender, identities) = (sender.clone(), &identities);
                let builder = thread::Builder::new().name(format!("generator-{thread}"));
                workers.push(builder.spawn_scoped(scope, move || self.generate(thread, identities, sender))?);
            }
            let conducted = conductor::conduct(self, admin, &intervals, recorder.as_deref_mut());
            drop(stop);

            let (mut producers, mut least_idle) = (ProducerReport::default(), u64::MAX);
            for worker in workers {
                let (report, idle) = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                producers.merge(report);
                least_idle = least_idle.min(idle);
            }
            let (ending, timeline) = conducted?;
            anyhow::Ok(Outcome { ending, timeline, producers, least_idle })
        })?;
        if let Some(recorder) = recorder {
            intervals.try_iter().try_for_each(|interval| recorder.add(interval, &outcome.timeline))?;
        }
        Ok(outcome)
    }

    /// Clients are dealt to the threads in turn, producers first.
    fn generate(
        &self,
        thread: usize,
        identities: &[Option<ProducerIdAndEpoch>],
        intervals: mpsc::Sender<Interval>,
    ) -> anyhow::Result<(ProducerReport, u64)> {
        let _stop = StopOnDrop(self);
        let is_mine = |client: usize| client % self.site.placement.threads == thread;
        let producers = identities.iter().enumerate().filter(|(index, _)| is_mine(*index));
        let mut producers: Vec<_> = producers.map(|(index, &id)| Producer::new(self, index as u32, id)).collect();
        let seats = self.readers.iter().flat_map(|reader| reader.assignments.iter().map(move |seat| (reader, seat)));
        let seats = seats.enumerate().filter(|(index, _)| is_mine(identities.len() + index));
        let mut consumers: Vec<_> =
            seats.map(|(_, (reader, seat))| Consumer::new(self, &reader.ledger, seat)).collect();

        let idle = worker::work(self, thread, &mut producers, &mut consumers, intervals)?;
        let mut report = ProducerReport::default();
        producers.into_iter().for_each(|producer| report.merge(producer.into_report()));
        Ok((report, idle))
    }
}

/// When any thread of a stage ends, by an error or a panic too, so do the others.
struct StopOnDrop<'a>(&'a Stage<'a>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}
