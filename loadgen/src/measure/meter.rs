//! One thread's measurements, handed over interval by interval.

use std::sync::mpsc::Sender;

use hdrhistogram::Histogram;

use crate::clock::{NEVER, Timeline};

/// Latencies in microseconds, to three significant digits. It grows only as wide as it must.
pub fn new_histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits is a valid precision")
}

pub fn add(sum: &mut Histogram<u64>, other: &Histogram<u64>) {
    sum.add(other).expect("the histogram grows as needed");
}

/// Latencies, kept apart by whether the record was due in the warm-up or in the window.
pub struct Latencies {
    warmup: Histogram<u64>,
    pub measured: Histogram<u64>,
}

impl Latencies {
    fn new() -> Self {
        Self { warmup: new_histogram(), measured: new_histogram() }
    }

    #[inline]
    fn record(&mut self, due: u64, count: u64, now: u64, window_start: u64) {
        let histogram = if due < window_start { &mut self.warmup } else { &mut self.measured };
        histogram.record_n(now.saturating_sub(due), count).expect("the histogram grows as needed");
    }

    fn merge(&mut self, other: &Self) {
        add(&mut self.warmup, &other.warmup);
        add(&mut self.measured, &other.measured);
    }

    pub fn all(&self) -> Histogram<u64> {
        let mut all = self.measured.clone();
        add(&mut all, &self.warmup);
        all
    }
}

/// What happened from `start` to `end`.
pub struct Interval {
    pub start: u64,
    pub end: u64,
    pub sent: u64,
    /// Those of `sent` that were due in the window.
    pub sent_measured: u64,
    pub ack: Latencies,
    pub ack_during_drain: Latencies,
    pub end_to_end: Latencies,
}

impl Interval {
    fn new(start: u64, end: u64) -> Self {
        let [ack, ack_during_drain, end_to_end] = [(); 3].map(|()| Latencies::new());
        Self { start, end, sent: 0, sent_measured: 0, ack, ack_during_drain, end_to_end }
    }

    pub fn merge(&mut self, other: &Self) {
        self.sent += other.sent;
        self.sent_measured += other.sent_measured;
        self.ack.merge(&other.ack);
        self.ack_during_drain.merge(&other.ack_during_drain);
        self.end_to_end.merge(&other.end_to_end);
    }
}

pub struct Meter {
    timeline: Option<Timeline>,
    window_start: u64,
    current: Interval,
    finished: Sender<Interval>,
}

impl Meter {
    pub fn new(finished: Sender<Interval>) -> Self {
        Self { timeline: None, window_start: NEVER, current: Interval::new(0, NEVER), finished }
    }

    pub fn start(&mut self, timeline: Timeline) {
        (self.timeline, self.window_start) = (Some(timeline), timeline.window_start);
        (self.current.start, self.current.end) = (timeline.start, timeline.interval_end(timeline.start));
    }

    /// `None` until this thread has seen the clock start.
    pub fn timeline(&self) -> Option<Timeline> {
        self.timeline
    }

    /// Hands over every interval that has ended.
    pub fn advance(&mut self, now: u64) {
        while now >= self.current.end {
            self.hand_over();
        }
    }

    /// Ends the current interval, whatever the time.
    pub fn hand_over(&mut self) {
        if let Some(timeline) = self.timeline {
            let next = Interval::new(self.current.end, timeline.interval_end(self.current.end));
            // The receiver is gone only if the run has already failed.
            let _ = self.finished.send(std::mem::replace(&mut self.current, next));
        }
    }

    #[inline]
    pub fn sent(&mut self, due: u64) {
        self.current.sent += 1;
        self.current.sent_measured += u64::from(due >= self.window_start);
    }

    /// Records `count` records that were due in the same microsecond.
    #[inline]
    pub fn acked(&mut self, due: u64, count: u64, now: u64, during_drain: bool) {
        self.current.ack.record(due, count, now, self.window_start);
        if during_drain {
            self.current.ack_during_drain.record(due, count, now, self.window_start);
        }
    }

    #[inline]
    pub fn consumed(&mut self, due: u64, count: u64, now: u64) {
        self.current.end_to_end.record(due, count, now, self.window_start);
    }
}
