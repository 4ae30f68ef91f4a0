//! The life of a record in a share group: available, locked, and then finished with or available again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::snapshot::{Snapshot, Unfinished};

/// The estimated memory for a run, in a map whose nodes are half full.
const RUN_BYTES: usize = 96;

/// The group's settings.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub lock_duration: Duration,
    pub delivery_limit: u8,
    /// No new record is delivered while this many are unfinished. Finished ones between them do not count, so one slow
    /// record does not hold up the rest.
    pub max_locks: i64,
    pub may_renew: bool,
    pub has_dead_letter_topic: bool,
}

/// Names one share session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    pub holder: Holder,
    pub until: Instant,
}

/// Why a record is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Rejected,
    TooManyDeliveries,
}

/// How a delivery ended, for the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Accepted,
    Released,
    Rejected,
    Expired,
    /// It was released or it expired, for the last time.
    Exhausted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    pub offsets: Range<i64>,
    pub deliveries: u8,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Available,
    Locked(Lock),
    Dead(Failure),
}

/// Consecutive records in the same state.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub end: i64,
    pub state: State,
    pub deliveries: u8,
}

/// Offsets that may be locked.
pub(super) struct Offer {
    pub offsets: Range<i64>,
    pub deliveries: u8,
}

#[derive(Debug)]
pub struct SharePartition {
    /// The first offset that has never been locked.
    end: i64,
    /// By first offset. Offsets below `end` that are in no run are finished with.
    runs: BTreeMap<i64, Run>,
    /// These three count records.
    unfinished: i64,
    available: i64,
    dead: i64,
    /// No lock ends before this.
    next_deadline: Option<Instant>,
    is_changed: bool,
    outcomes: BTreeMap<Outcome, u64>,
}

impl SharePartition {
    pub fn restore(snapshot: &Snapshot) -> Self {
        let (runs, unfinished, available, dead, next_deadline, is_changed, outcomes) = Default::default();
        let mut partition =
            Self { end: snapshot.end, runs, unfinished, available, dead, next_deadline, is_changed, outcomes };
        for run in &snapshot.unfinished {
            let state = run.failure.map_or(State::Available, State::Dead);
            partition.insert(run.first, Run { end: run.offsets().end, state, deliveries: run.deliveries });
        }
        partition
    }

    /// A delivery that is under way is left out, so a broker's crash never uses up a record's last one.
    pub fn snapshot(&mut self, leader_epoch: i32) -> Snapshot {
        let mut unfinished = Vec::<Unfinished>::new();
        for (&first, run) in &self.runs {
            let count = (run.end - first) as u32;
            let deliveries = run.deliveries - u8::from(matches!(run.state, State::Locked(_)));
            let failure = if let State::Dead(failure) = run.state { Some(failure) } else { None };
            match unfinished.last_mut() {
                Some(last) if (last.offsets().end, last.deliveries, last.failure) == (first, deliveries, failure) => {
                    last.count += count;
                }
                _ => unfinished.push(Unfinished { first, count, deliveries, failure }),
            }
        }
        let untouched =
            unfinished.pop_if(|last| (last.offsets().end, last.deliveries, last.failure) == (self.end, 0, None));
        self.is_changed = false;
        Snapshot { end: untouched.map_or(self.end, |run| run.first), leader_epoch, unfinished }
    }

    /// Whether a snapshot may differ from the last.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    pub fn take_outcomes(&mut self) -> BTreeMap<Outcome, u64> {
        std::mem::take(&mut self.outcomes)
    }

    /// The most memory that it can come to without another lock, since an acknowledgement cannot be refused for that.
    pub fn bytes(&self) -> usize {
        self.unfinished as usize * RUN_BYTES
    }

    pub fn has_locks(&self) -> bool {
        self.unfinished > self.available + self.dead
    }

    pub fn has_dead_letters(&self) -> bool {
        self.dead > 0
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// The offset that would be delivered next, if the log has it.
    pub fn next_offset(&self, rules: &Rules) -> Option<i64> {
        self.offer(0, rules).map(|offer| offer.offsets.start)
    }

    /// Ends the locks whose time is up.
    pub fn on_deadline(&mut self, now: Instant, rules: &Rules) {
        self.unlock_where(|lock| lock.until <= now, Outcome::Expired, rules);
        let until = |run: &Run| if let State::Locked(lock) = run.state { Some(lock.until) } else { None };
        self.next_deadline = self.runs.values().filter_map(until).min();
    }

    /// For a session that has ended.
    pub fn release_all(&mut self, holder: Holder, rules: &Rules) {
        self.unlock_where(|lock| lock.holder == holder, Outcome::Released, rules);
    }

    pub fn first_dead_letter(&self, from: i64) -> Option<DeadLetter> {
        self.runs.range(from..).find_map(|(&first, run)| match run.state {
            State::Dead(failure) => Some(DeadLetter { offsets: first..run.end, deliveries: run.deliveries, failure }),
            _ => None,
        })
    }

    /// Finishes with offsets whose dead letters are written, or that hold nothing to deliver.
    pub fn finish(&mut self, offsets: Range<i64>) {
        assert!(offsets.start <= self.end, "{offsets:?} leaves out records after {}", self.end);
        self.end = self.end.max(offsets.end);
        self.is_changed = true;
        self.rewrite(offsets, |_| None);
    }

    /// Finishes with the deleted records, except those that are locked or wait for the dead-letter topic.
    pub fn on_log_start(&mut self, log_start: i64) {
        let available = self.runs_in(0..log_start).filter(|(_, run)| run.state == State::Available);
        let available = available.map(|(first, run)| first..run.end.min(log_start));
        let never_locked = (self.end < log_start).then_some(self.end..log_start);
        for offsets in Vec::from_iter(available.chain(never_locked)) {
            self.finish(offsets);
        }
    }

    /// The first records from `from` on that are available again, or else those that nobody has had yet.
    pub(super) fn offer(&self, from: i64, rules: &Rules) -> Option<Offer> {
        if self.available > 0
            && let Some((first, run)) = self.runs_in(from..self.end).find(|(_, run)| run.state == State::Available)
        {
            return Some(Offer { offsets: first.max(from)..run.end, deliveries: run.deliveries });
        }
        (from <= self.end && self.room(rules) > 0).then_some(Offer { offsets: self.end..i64::MAX, deliveries: 0 })
    }

    /// How many more records may become unfinished.
    pub(super) fn room(&self, rules: &Rules) -> i64 {
        rules.max_locks - self.unfinished
    }

    pub(super) fn start_offset(&self) -> i64 {
        self.runs.first_key_value().map_or(self.end, |(&first, _)| first)
    }

    pub(super) fn end(&self) -> i64 {
        self.end
    }

    /// `offsets` are the first of an offer.
    pub(super) fn lock(&mut self, offsets: Range<i64>, lock: Lock) {
        if offsets.start == self.end {
            self.end = offsets.end;
            self.insert(offsets.start, Run { end: offsets.end, state: State::Locked(lock), deliveries: 1 });
        } else {
            self.rewrite(offsets, |run| {
                assert_eq!(run.state, State::Available, "a record before {} is locked twice", run.end);
                Some(Run { state: State::Locked(lock), deliveries: run.deliveries.saturating_add(1), ..run })
            });
        }
    }

    pub(super) fn renew(&mut self, offsets: Range<i64>, lock: Lock) {
        self.rewrite(offsets, |run| Some(Run { state: State::Locked(lock), ..run }));
    }

    /// Ends the delivery of locked records.
    pub(super) fn unlock(&mut self, offsets: Range<i64>, outcome: Outcome, rules: &Rules) {
        for (first, run) in self.take(offsets) {
            let outcome = match outcome {
                Outcome::Released | Outcome::Expired if run.deliveries >= rules.delivery_limit => Outcome::Exhausted,
                other => other,
            };
            let dead = |failure| rules.has_dead_letter_topic.then_some(State::Dead(failure));
            let state = match outcome {
                Outcome::Accepted => None,
                Outcome::Released | Outcome::Expired => Some(State::Available),
                Outcome::Rejected => dead(Failure::Rejected),
                Outcome::Exhausted => dead(Failure::TooManyDeliveries),
            };
            state.into_iter().for_each(|state| self.insert(first, Run { state, ..run }));
            *self.outcomes.entry(outcome).or_default() += (run.end - first) as u64;
            self.is_changed = true;
        }
    }

    /// The runs that overlap `offsets`, each with its first offset.
    pub(super) fn runs_in(&self, offsets: Range<i64>) -> impl Iterator<Item = (i64, Run)> {
        let straddling = self.runs.range(..offsets.start).next_back().filter(|(_, run)| run.end > offsets.start);
        let within = self.runs.range(offsets.start..offsets.end.max(offsets.start));
        straddling.into_iter().chain(within).map(|(&first, &run)| (first, run))
    }

    fn unlock_where(&mut self, is_over: impl Fn(&Lock) -> bool, outcome: Outcome, rules: &Rules) {
        let over = self.runs.iter().filter(|(_, run)| matches!(&run.state, State::Locked(lock) if is_over(lock)));
        for offsets in Vec::from_iter(over.map(|(&first, run)| first..run.end)) {
            self.unlock(offsets, outcome, rules);
        }
    }

    fn rewrite(&mut self, offsets: Range<i64>, change: impl Fn(Run) -> Option<Run>) {
        for (first, run) in self.take(offsets) {
            change(run).into_iter().for_each(|run| self.insert(first, run));
        }
    }

    /// Removes what the runs have of `offsets`.
    fn take(&mut self, offsets: Range<i64>) -> Vec<(i64, Run)> {
        let mut taken = Vec::from_iter(self.runs_in(offsets.clone()));
        for (first, run) in &mut taken {
            self.runs.remove(first);
            self.count(*first - run.end, run.state);
            if *first < offsets.start {
                self.insert(std::mem::replace(first, offsets.start), Run { end: offsets.start, ..*run });
            }
            if run.end > offsets.end {
                self.insert(offsets.end, *run);
                run.end = offsets.end;
            }
        }
        taken
    }

    fn insert(&mut self, first: i64, run: Run) {
        assert!(first < run.end && run.end <= self.end, "the run {first}..{} is not below {}", run.end, self.end);
        self.runs.insert(first, run);
        self.count(run.end - first, run.state);
        if let State::Locked(Lock { until, .. }) = run.state {
            self.next_deadline = Some(self.next_deadline.map_or(until, |deadline| deadline.min(until)));
        }
    }

    fn count(&mut self, records: i64, state: State) {
        self.unfinished += records;
        match state {
            State::Available => self.available += records,
            State::Dead(_) => self.dead += records,
            State::Locked(_) => {}
        }
    }
}
