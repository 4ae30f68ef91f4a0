//! Starts the threads of a stage, and collects what they measured.

mod hdr_log;
mod metadata_refresh;
mod recorder;
mod supervisor;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;

use spool_client::ProducerIdAndEpoch;

use crate::client::{LoadConsumer, LoadProducer, ProducerReport, worker};
use crate::clock::Timeline;
use crate::cluster::Admin;
use crate::measure::Interval;
use crate::stage::Stage;

pub use recorder::{Recorder, Totals};
pub use supervisor::Ending;

pub struct Outcome {
    pub ending: Ending,
    pub timeline: Timeline,
    pub producers: ProducerReport,
    /// How long the busiest thread had nothing to do during the window.
    pub least_idle: u64,
}

/// Runs the stage to its end. With a `recorder`, that is no earlier than the end of the window.
pub fn run_stage(stage: &Stage, admin: &mut Admin, mut recorder: Option<&mut Recorder>) -> anyhow::Result<Outcome> {
    let identities = (0..stage.workload.producers)
        .map(|_| stage.workload.idempotent().then(|| admin.new_producer_id()).transpose())
        .collect::<anyhow::Result<Vec<_>>>()?;
    let metadata_admin = admin.duplicate()?;
    let (sender, intervals) = mpsc::channel();
    let outcome = thread::scope(|scope| {
        let stop = StopOnDrop(stage);
        thread::Builder::new()
            .name("metadata".into())
            .spawn_scoped(scope, || metadata_refresh::run(stage, metadata_admin))?;
        let mut workers = Vec::new();
        for thread in 0..stage.site.placement.threads {
            let (sender, identities) = (sender.clone(), &identities);
            let builder = thread::Builder::new().name(format!("generator-{thread}"));
            workers.push(builder.spawn_scoped(scope, move || generate(stage, thread, identities, sender))?);
        }
        let supervised = supervisor::supervise(stage, admin, &intervals, recorder.as_deref_mut());
        drop(stop);

        let (mut producers, mut least_idle) = (ProducerReport::default(), u64::MAX);
        for worker in workers {
            let (report, idle) = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            producers.merge(report);
            least_idle = least_idle.min(idle);
        }
        let (ending, timeline) = supervised?;
        anyhow::Ok(Outcome { ending, timeline, producers, least_idle })
    })?;
    if let Some(recorder) = recorder {
        intervals.try_iter().try_for_each(|interval| recorder.add(interval, &outcome.timeline))?;
    }
    Ok(outcome)
}

/// Runs one thread's clients. They are assigned to the threads round-robin, producers first.
fn generate(
    stage: &Stage,
    thread: usize,
    identities: &[Option<ProducerIdAndEpoch>],
    intervals: mpsc::Sender<Interval>,
) -> anyhow::Result<(ProducerReport, u64)> {
    let _stop = StopOnDrop(stage);
    let is_mine = |client: usize| client % stage.site.placement.threads == thread;
    let producers = identities.iter().enumerate().filter(|(index, _)| is_mine(*index));
    let mut producers: Vec<_> = producers.map(|(index, &id)| LoadProducer::new(stage, index as u32, id)).collect();
    let assignments =
        stage.readers.iter().flat_map(|reader| reader.assignments.iter().map(move |assignment| (reader, assignment)));
    let assignments = assignments.enumerate().filter(|(index, _)| is_mine(identities.len() + index));
    let mut consumers: Vec<_> =
        assignments.map(|(_, (reader, assignment))| LoadConsumer::new(stage, &reader.ledger, assignment)).collect();

    let idle = worker::work(stage, thread, &mut producers, &mut consumers, intervals)?;
    let mut report = ProducerReport::default();
    producers.into_iter().for_each(|producer| report.merge(producer.into_report()));
    Ok((report, idle))
}

/// When any thread of a stage ends, by an error or a panic too, so do the others.
struct StopOnDrop<'a>(&'a Stage<'a>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}
