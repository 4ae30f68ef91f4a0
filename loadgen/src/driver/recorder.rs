//! Merges the threads' intervals into totals, a series, progress lines and the histogram log.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use hdrhistogram::Histogram;

use super::hdr_log::HdrLog;
use crate::clock::{NEVER, Timeline, seconds};
use crate::groups::Groups;
use crate::local::BrokerProbe;
use crate::measure::{Interval, add, new_histogram};
use crate::progress::Progress;
use crate::result::Second;
use crate::site::Site;

/// Sums over a stage. Unless stated, they cover the records that were due in the window.
pub struct Totals {
    pub sent: u64,
    pub ack: Histogram<u64>,
    pub ack_during_drain: Histogram<u64>,
    pub end_to_end: Histogram<u64>,
    /// Acknowledgements that arrived in the window, whenever their records were due.
    pub acked_in_window: u64,
    pub acked_by_cutoff: u64,
    pub consumed_by_cutoff: u64,
    pub series: Vec<Second>,
    pub broker: Option<BrokerProbe>,
}

pub struct Recorder<'a> {
    site: &'a Site,
    groups: Option<&'a Groups>,
    progress: Progress,
    hdr_log: Option<HdrLog>,
    /// Intervals by their start, with the number of threads that have reported each.
    incomplete: BTreeMap<u64, (usize, Interval)>,
    totals: Totals,
}

impl<'a> Recorder<'a> {
    pub fn new(
        site: &'a Site,
        groups: Option<&'a Groups>,
        progress: Progress,
        hdr_log: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let totals = Totals {
            sent: 0,
            ack: new_histogram(),
            ack_during_drain: new_histogram(),
            end_to_end: new_histogram(),
            acked_in_window: 0,
            acked_by_cutoff: 0,
            consumed_by_cutoff: 0,
            series: Vec::new(),
            broker: (!site.broker_pids.is_empty()).then(|| BrokerProbe::new(&site.broker_pids)),
        };
        let hdr_log = hdr_log.map(HdrLog::create).transpose()?;
        Ok(Self { site, groups, progress, hdr_log, incomplete: BTreeMap::new(), totals })
    }

    /// Looks at the groups and the brokers' processes, and returns when it must be called again at the latest.
    pub fn sample(&mut self, now: u64, timeline: &Timeline) -> anyhow::Result<u64> {
        self.groups.map_or(Ok(()), Groups::check)?;
        Ok(self.totals.broker.as_mut().map_or(NEVER, |probe| probe.sample(now, timeline)))
    }

    pub fn add(&mut self, mut interval: Interval, timeline: &Timeline) -> anyhow::Result<()> {
        let mut threads = 1;
        if let Some((earlier_threads, earlier)) = self.incomplete.remove(&interval.start) {
            interval.merge(&earlier);
            threads += earlier_threads;
        }
        if threads == self.site.placement.threads {
            return self.record(&interval, timeline);
        }
        self.incomplete.insert(interval.start, (threads, interval));
        Ok(())
    }

    pub fn finish(mut self, timeline: &Timeline) -> anyhow::Result<Totals> {
        while let Some((_, (_, interval))) = self.incomplete.pop_first() {
            self.record(&interval, timeline)?;
        }
        Ok(self.totals)
    }

    fn record(&mut self, interval: &Interval, timeline: &Timeline) -> anyhow::Result<()> {
        let totals = &mut self.totals;
        totals.sent += interval.sent_measured;
        add(&mut totals.ack, &interval.ack.measured);
        add(&mut totals.ack_during_drain, &interval.ack_during_drain.measured);
        add(&mut totals.end_to_end, &interval.end_to_end.measured);
        if interval.end <= timeline.cutoff {
            (totals.acked_by_cutoff, totals.consumed_by_cutoff) = (totals.ack.len(), totals.end_to_end.len());
        }

        // The last interval is handed over before its time.
        let end = interval.end.min(self.site.clock.now()).max(interval.start + 1);
        let (ack, end_to_end) = (interval.ack.all(), interval.end_to_end.all());
        let second = Second {
            second: seconds(end) - seconds(timeline.window_start),
            sent: interval.sent,
            acked: ack.len(),
            consumed: end_to_end.len(),
            ack_p50_us: ack.value_at_quantile(0.5),
            ack_p99_us: ack.value_at_quantile(0.99),
            ack_max_us: ack.max(),
            end_to_end_p50_us: end_to_end.value_at_quantile(0.5),
            end_to_end_p99_us: end_to_end.value_at_quantile(0.99),
            end_to_end_max_us: end_to_end.max(),
            lag: self.groups.map(Groups::lag),
        };
        let length = seconds(end - interval.start);
        if interval.start < timeline.window_start {
            self.progress.show_second("warm-up", &second, length);
            return Ok(());
        } else if interval.start < timeline.window_end {
            let second = Second { second: seconds(end - timeline.window_start), ..second };
            self.progress.show_second(&format!("{:.0} s", second.second.ceil()), &second, length);
            totals.acked_in_window += second.acked;
            totals.series.push(second);
        } else if interval.start >= timeline.cutoff && end == interval.end {
            self.progress.show_second("draining", &second, length);
        }
        let Some(log) = &mut self.hdr_log else { return Ok(()) };
        let began_unix_ms = self.site.clock.unix_ms(timeline.window_start);
        log.append(interval, end, timeline.window_start, began_unix_ms).context("cannot write the histogram log")
    }
}
