//! Starts a stage's clock and decides when the stage is over.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::ensure;

use super::Recorder;
use crate::client::worker::HOUSEKEEPING;
use crate::clock::{MILLISECOND, NEVER, SECOND, Timeline, micros};
use crate::cluster::Admin;
use crate::local::signals;
use crate::measure::{Interval, Ledger, Role};
use crate::stage::Stage;
use crate::workload::Acks;

const TICK: u64 = 50 * MILLISECOND;
/// How long an interrupted stage waits for what is in flight.
const WIND_DOWN: u64 = 2 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every record was acknowledged, and the readers reached the end of the log.
    Complete,
    /// A signal came at this time.
    Interrupted(u64),
    /// At this time, and for this reason.
    GaveUp(u64, String),
}

pub fn supervise(
    stage: &Stage,
    admin: &mut Admin,
    intervals: &Receiver<Interval>,
    mut recorder: Option<&mut Recorder>,
) -> anyhow::Result<(Ending, Timeline)> {
    let (site, workload) = (stage.site, &stage.workload);
    await_connections(stage)?;
    let mut timeline =
        Timeline::new(site.clock.now() + 3 * HOUSEKEEPING, workload.warmup, workload.duration, workload.linger);
    stage.timeline.get_or_init(|| timeline);

    let mut watch = Watch { stage, acked: Count::default(), seen: Count::default(), listed_at: 0 };
    let mut interrupted_at = None;
    loop {
        check(stage)?;
        let now = site.clock.now();
        if recorder.is_some() && now > timeline.window_start && signals::take_finish() {
            stage.stop_producing.store(true, Relaxed);
            timeline.window_end = timeline.window_end.min(now);
        }
        let earliest_end = if recorder.is_some() { timeline.window_end } else { 0 };
        let next_sample_at = recorder.as_mut().map_or(Ok(NEVER), |recorder| recorder.sample(now, &timeline))?;
        if signals::interrupted() {
            stage.stop_producing.store(true, Relaxed);
            let at = *interrupted_at.get_or_insert(now);
            if now >= at + WIND_DOWN || (stage.producers_are_done() && watch.tails_have_everything()) {
                return Ok((Ending::Interrupted(at), timeline));
            }
        } else if let Some(ending) = watch.ending(now, earliest_end, admin) {
            return Ok((ending, timeline));
        }
        let pause = Duration::from_micros(TICK.min(next_sample_at.saturating_sub(now)));
        if let (Ok(interval), Some(recorder)) = (intervals.recv_timeout(pause), &mut recorder) {
            recorder.add(interval, &timeline)?;
        }
    }
}

fn check(stage: &Stage) -> anyhow::Result<()> {
    // The thread's own error is the one that gets reported.
    ensure!(!stage.stop.load(Relaxed), "a generator thread failed");
    stage.site.scratch.as_ref().map_or(Ok(()), |scratch| scratch.check())
}

fn await_connections(stage: &Stage) -> anyhow::Result<()> {
    let site = stage.site;
    let deadline = site.clock.now() + micros(site.timeout);
    while stage.ready_threads.load(Relaxed) < site.placement.threads {
        signals::check()?;
        check(stage)?;
        ensure!(
            site.clock.now() < deadline,
            "not every producer and consumer could connect within {:?}{}",
            site.timeout,
            site.router.last_error()
        );
        std::thread::sleep(Duration::from_micros(HOUSEKEEPING));
    }
    Ok(())
}

/// A count that ought to be rising.
#[derive(Default)]
struct Count {
    value: u64,
    moved_at: u64,
}

impl Count {
    /// How long it has stood still while it was `expected` to move.
    fn stalled_for(&mut self, value: u64, expected: bool, now: u64) -> u64 {
        if value != self.value || !expected || self.moved_at == 0 {
            *self = Self { value, moved_at: now };
        }
        now - self.moved_at
    }
}

struct Watch<'a> {
    stage: &'a Stage<'a>,
    acked: Count,
    seen: Count,
    listed_at: u64,
}

impl Watch<'_> {
    fn tails_have_everything(&self) -> bool {
        self.stage.ledgers(Role::Tail).all(|ledger| ledger.seen() >= self.stage.sent.load(Relaxed))
    }

    fn ending(&mut self, now: u64, earliest_end: u64, admin: &mut Admin) -> Option<Ending> {
        let (stage, site) = (self.stage, self.stage.site);
        let timeout = micros(site.timeout);
        let give_up = |what: &str| {
            Some(Ending::GaveUp(now, format!("{what} for {:?}{}", site.timeout, site.router.last_error())))
        };
        let acked = stage.acked.load(Relaxed);
        let unacked_for = self.acked.stalled_for(acked, acked < stage.sent.load(Relaxed), now);
        if unacked_for > timeout + micros(stage.workload.linger) {
            return give_up("nothing was acknowledged");
        }
        if !stage.producers_are_done() || now < earliest_end {
            return None;
        }

        let seen = stage.readers.iter().map(|reader| reader.ledger.seen()).sum();
        let unread_for = self.seen.stalled_for(seen, true, now);
        // With other settings, the log may not yet show what was acknowledged.
        let settling = if stage.workload.acks == Acks::All { SECOND } else { 5 * SECOND }.min(timeout / 2);
        if stage.ledgers(Role::CatchUp).all(Ledger::is_finished) {
            if self.tails_have_everything() {
                return Some(Ending::Complete);
            }
            if unread_for > settling && now > self.listed_at + settling / 2 {
                self.listed_at = now;
                let ends = admin.end_offsets(&site.topics);
                if ends.is_ok_and(|ends| stage.ledgers(Role::Tail).all(|ledger| ledger.has_reached(&ends))) {
                    return Some(Ending::Complete);
                }
            }
        }
        if unread_for > timeout { give_up("nothing could be read") } else { None }
    }
}
