//! Finds a leader for a partition that has none, by comparing the logs of its replicas. None of this is stored.
//!
//! The metadata says which replicas *had* every committed record. Since then one may have lost its last writes to
//! damage, or been restored from an older copy, without knowing it. Only a comparison with the others can tell.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use spool_engine::PartitionId;

use crate::cluster::{Draft, Image, LogReport, LogTrust, NO_LEADER, Partition};

/// A broker that is up but has not reported is recovering its logs. The controller waits this many times longer for it
/// than for a broker that is down.
const RECOVERY_GRACES: u32 = 10;

#[derive(Debug)]
pub(super) struct Comparisons {
    /// How long a replica whose broker is down is awaited.
    grace: Duration,
    open: BTreeMap<PartitionId, Comparison>,
}

/// The reports for one partition in one leader epoch.
#[derive(Debug)]
struct Comparison {
    leader_epoch: i32,
    /// By broker, each with the epoch of the process that sent it.
    reports: BTreeMap<i32, (i64, LogReport)>,
    /// When a replica that should have every committed record first reported.
    holder_since: Option<Instant>,
}

type Reports = Vec<(i32, LogReport)>;

impl Comparisons {
    pub fn new(grace: Duration) -> Self {
        Self { grace, open: BTreeMap::new() }
    }

    pub fn note(&mut self, image: &Image, (node_id, broker_epoch): (i32, i64), report: LogReport) {
        let is_wanted =
            |about: &Partition| awaits_leader(about, report.leader_epoch) && about.replicas.contains(&node_id);
        if image.partition(report.id).is_some_and(is_wanted) {
            let new = || Comparison { leader_epoch: report.leader_epoch, reports: BTreeMap::new(), holder_since: None };
            let comparison = self.open.entry(report.id).or_insert_with(new);
            if comparison.leader_epoch != report.leader_epoch {
                *comparison = new();
            }
            comparison.reports.insert(node_id, (broker_epoch, report));
        }
    }

    /// Makes the elections that the reports so far allow. Replicas repeat their reports, so no deadline is needed.
    pub fn conclude(&mut self, draft: &mut Draft, is_alive: impl Fn(i32) -> bool, now: Instant) {
        self.open.retain(|&id, comparison| {
            let image = draft.image();
            let Some(about) = image.partition(id).filter(|about| awaits_leader(about, comparison.leader_epoch)) else {
                return false;
            };
            let reports = comparison.current_reports(image, about);
            if reports.iter().any(|(node_id, _)| about.eligible.contains(node_id)) {
                comparison.holder_since.get_or_insert(now);
            }
            let waited = comparison.holder_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since));
            let may_still_report =
                |node_id: i32| waited < self.grace * if is_alive(node_id) { RECOVERY_GRACES } else { 1 };
            let candidates = Candidates::new(image, about, reports);
            if let Some(leader) = candidates.clean_winner(may_still_report) {
                let (lacking, log_start_offset) = (candidates.lacking(), candidates.log_start_offset());
                draft.elect_most_complete(id, leader, &lacking, log_start_offset);
            } else if let Some(leader) = candidates.unclean_winner().filter(|_| draft.allows_unclean_election(id)) {
                draft.elect_uncleanly(id, leader);
            } else {
                return true;
            }
            false
        });
    }
}

fn awaits_leader(about: &Partition, leader_epoch: i32) -> bool {
    about.leader == NO_LEADER && about.leader_epoch == leader_epoch
}

impl Comparison {
    /// The reports of the replicas that could lead now. One from before the broker last registered does not count.
    fn current_reports(&self, image: &Image, about: &Partition) -> Reports {
        let current = about.replicas.iter().filter_map(|&node_id| {
            let (broker, &(epoch, mut report)) = (image.broker(node_id)?, self.reports.get(&node_id)?);
            if broker.disk_lost_in_epoch == epoch && report.trust == LogTrust::Restarted {
                report.trust = LogTrust::Suspect;
            }
            (broker.is_active() && broker.epoch == epoch).then_some((node_id, report))
        });
        current.collect()
    }
}

/// What the reports show of one partition. With no leader, its eligible replicas are the *holders*: those that should
/// have every committed record.
struct Candidates<'a> {
    image: &'a Image,
    about: &'a Partition,
    reports: Reports,
    /// The highest offset that any replica knows to be committed.
    committed: i64,
}

impl<'a> Candidates<'a> {
    fn new(image: &'a Image, about: &'a Partition, reports: Reports) -> Self {
        // What was committed before an unclean election may have been given up by it.
        let counts = |report: &&LogReport| !(0..about.unclean_epoch).contains(&report.last_epoch);
        let committed = reports.iter().map(|(_, report)| report).filter(counts).map(|it| it.high_watermark).max();
        Self { image, about, committed: committed.unwrap_or(0), reports }
    }

    fn is_holder(&self, node_id: i32) -> bool {
        self.about.eligible.contains(&node_id)
    }

    fn has_reported(&self, node_id: i32) -> bool {
        self.reports.iter().any(|(id, _)| *id == node_id)
    }

    fn silent(&self) -> impl Iterator<Item = i32> {
        self.about.replicas.iter().copied().filter(|&id| !self.has_reported(id))
    }

    fn is_active(&self, node_id: i32) -> bool {
        self.image.broker(node_id).is_some_and(|broker| broker.is_active())
    }

    fn can_lead(&self, report: &LogReport) -> bool {
        report.trust != LogTrust::Offline && report.log_end_offset >= self.committed
    }

    /// The holders whose reports show that they lack committed records after all.
    fn lacking(&self) -> Vec<i32> {
        let lacking = self.reports.iter().filter(|(id, report)| self.is_holder(*id) && !self.can_lead(report));
        lacking.map(|(id, _)| *id).collect()
    }

    /// Every holder has made each acknowledged DeleteRecords durable, so the lowest of their starts covers them all.
    fn log_start_offset(&self) -> i64 {
        let holders = self.reports.iter().filter(|(id, report)| self.is_holder(*id) && self.can_lead(report));
        holders.map(|(_, report)| report.log_start_offset).min().unwrap_or(0)
    }

    fn clean_winner(&self, may_still_report: impl Fn(i32) -> bool) -> Option<i32> {
        let holders = || self.reports.iter().filter(|(id, _)| self.is_holder(*id)).map(|(_, report)| report);
        let best_trust = holders().filter(|report| self.can_lead(report)).map(|report| report.trust).max();
        // A replica that has been in the ISR since it started has lost nothing, so do not wait for brokers that are
        // down.
        let is_awaited = |id| may_still_report(id) && (best_trust != Some(LogTrust::InSync) || self.is_active(id));
        if holders().next().is_none() || self.silent().any(is_awaited) {
            return None;
        }
        let mut needed = self.committed;
        match best_trust {
            Some(LogTrust::InSync | LogTrust::Restarted) => {}
            Some(_) if self.reports.len() > 1 => {}
            Some(_) => return None,
            None if self.silent().any(|id| self.is_holder(id)) => return None,
            // A replica that is not a holder may lead only if its log is as long as the holders' may have been.
            None => needed = holders().map(|report| report.log_end_offset).fold(needed, i64::max),
        }
        self.most_complete(|report| self.can_lead(report) && report.log_end_offset >= needed)
    }

    fn unclean_winner(&self) -> Option<i32> {
        let has_all_reports = !self.silent().any(|id| self.is_active(id));
        self.most_complete(|report| report.trust != LogTrust::Offline).filter(|_| has_all_reports)
    }

    /// A later epoch alone does not put a replica ahead of a holder: its records may never have been committed, while
    /// a leader that wrote nothing committed older ones in their place. Within one epoch, the longer log has more.
    fn most_complete(&self, is_fit: impl Fn(&LogReport) -> bool) -> Option<i32> {
        // `max_by_key` takes the last of equals, so reverse the order to favour the preferred replica.
        let fit = || self.reports.iter().rev().filter(|(_, report)| is_fit(report));
        let (_, best) = fit().max_by_key(|(id, it)| (self.is_holder(*id), it.last_epoch, it.log_end_offset))?;
        let same_epoch = fit().filter(|(_, report)| report.last_epoch == best.last_epoch);
        same_epoch.max_by_key(|(id, report)| (report.log_end_offset, self.is_holder(*id))).map(|(id, _)| *id)
    }
}
