//! From a run's raw findings to its result.

use spool_text::units::format_count;

use crate::clock::seconds;
use crate::driver::{Ending, Outcome, Totals};
use crate::local::signals;
use crate::measure::Faults;
use crate::result::{BacklogStats, FORMAT_VERSION, GroupStats, Latency, RunResult};
use crate::site::Site;
use crate::workload::{Acks, Rate};

/// The share of the schedule that must be acknowledged and read by the cutoff.
const HELD_SHARE: f64 = 0.99;
/// A thread that is busier than this has no speed in reserve.
const SATURATED: f64 = 0.9;

pub struct Findings {
    pub outcome: Outcome,
    pub totals: Totals,
    pub faults: Faults,
    /// The backlog's records, and when its reader finished.
    pub backlog: Option<(u64, Option<u64>)>,
    pub group: Option<GroupStats>,
    pub notes: Vec<String>,
}

pub fn assemble(site: &Site, findings: Findings) -> RunResult {
    let Findings { outcome, totals, faults, backlog, group, mut notes } = findings;
    let (workload, timeline, producers) = (&site.conditions.workload, outcome.timeline, &outcome.producers);
    let mut note = |applies: bool, note: String| notes.extend(applies.then_some(note));

    let (ended_at, gave_up) = match &outcome.ending {
        Ending::Complete => (timeline.window_end, false),
        Ending::Interrupted(at) => (*at, false),
        Ending::GaveUp(at, reason) => {
            note(true, format!("The run gave up: {reason}."));
            (*at, true)
        }
    };
    let window = ended_at.min(timeline.window_end).saturating_sub(timeline.window_start);
    let per_second = |count: u64| if window == 0 { 0.0 } else { count as f64 / seconds(window) };

    let is_max = workload.rate == Rate::Max;
    let required = (totals.sent + producers.unsent) as f64 * HELD_SHARE;
    let readers = if workload.consumers == 0 { 0.0 } else { f64::from(workload.readers) };
    let acks_kept_up = is_max || totals.acked_by_cutoff as f64 >= required;
    let readers_kept_up = is_max || totals.consumed_by_cutoff as f64 >= required * readers;
    let rate_held = !gave_up && producers.unsent == 0 && acks_kept_up && readers_kept_up;
    let generator_busy = if window == 0 { 0.0 } else { (1.0 - outcome.least_idle as f64 / window as f64).max(0.0) };
    let is_saturated = generator_busy > SATURATED;

    note(acks_kept_up && !readers_kept_up, "The acknowledgements kept up, but the readers did not.".into());
    note(
        producers.unsent > 0,
        format!(
            "About {} records were due but never sent. They would have been the slowest, so the latencies are too low.",
            format_count(producers.unsent)
        ),
    );
    note(is_max, "At --rate max a record is due when there is room for it, so latency is mostly queueing.".into());
    note(is_saturated && rate_held && !is_max, "The generator was nearly always busy, which adds latency.".into());
    note(workload.consumers == 0, "Nothing was read back, so loss was not checked.".into());
    note(workload.acks == Acks::None, "With --acks 0 a record counts as acknowledged once it is written.".into());
    note(
        faults.unread > 0 && outcome.ending == Ending::Complete,
        "Some records could not be checked, as when retention deletes them before they are read.".into(),
    );

    let broker = totals.broker.as_ref().and_then(|probe| {
        let stats = probe.stats(totals.acked_in_window, totals.acked_in_window * workload.size);
        note(stats.is_none() && window > 0, "A broker's process ended, so its use of resources is unknown.".into());
        stats
    });
    let backlog = backlog.map(|(records, finished_at)| {
        note(finished_at > Some(timeline.window_end), "The backlog was still draining when the load ended.".into());
        let drain_seconds = finished_at.map(|at| seconds(at.saturating_sub(timeline.window_start).max(1)));
        BacklogStats {
            records,
            drain_seconds,
            drain_bytes_per_second: drain_seconds.map(|seconds| (records * workload.size) as f64 / seconds),
            ack_latency_us: Latency::from_histogram(&totals.ack_during_drain),
        }
    });

    RunResult {
        format_version: FORMAT_VERSION,
        started_unix_ms: site.clock.unix_ms(timeline.window_start),
        measured_seconds: seconds(window),
        conditions: site.conditions.clone(),
        achieved_rate: per_second(totals.acked_in_window),
        sent: totals.sent,
        acked: totals.ack.len(),
        consumed: totals.end_to_end.len(),
        lost: faults.lost,
        duplicated: faults.duplicated,
        reordered: faults.reordered,
        unacked: producers.written.iter().map(|stream| stream.count).sum::<u64>() - producers.acked_records,
        unread: faults.unread,
        retries: producers.retries,
        longest_pause_us: producers.longest_pause,
        rate_held,
        generator_limited: is_saturated && (is_max || !rate_held),
        generator_busy,
        interrupted: signals::interrupted(),
        wire_bytes_per_record: producers.acked_bytes as f64 / producers.acked_records.max(1) as f64,
        records_per_batch: producers.acked_records as f64 / producers.acked_batches.max(1) as f64,
        ack_latency_us: Latency::from_histogram(&totals.ack),
        end_to_end_latency_us: Latency::from_histogram(&totals.end_to_end),
        broker,
        backlog,
        group,
        notes,
        series: totals.series,
    }
}
