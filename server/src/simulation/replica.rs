//! One partition on one broker. It does with `replication`'s decisions what `broker::Partition`, the fetch handler and
//! the fetcher do, so a change to their order of steps belongs here too.

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use spool_engine::{Offset, PartitionId};
use spool_metadata::{Image, IsrChange, LogReport, LogTrust, NO_LEADER, Partition};

use super::log::{Entry, Log, Record};
use super::network::{Address, Fetch, Fetched, Message, Network, Ticket};
use crate::replica::replication::{Cut, Leader, Progress, cut_for, mismatch};

const FETCH_TIMEOUT: Duration = Duration::from_millis(300);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const ENTRIES_PER_FETCH: usize = 8;

/// A write that waits for the watermark.
struct Waiting {
    record: Record,
    offset: Offset,
    leader_epoch: i32,
    deadline: Instant,
}

pub struct Replica {
    id: PartitionId,
    node_id: i32,
    pub log: Log,
    /// As this broker last heard.
    pub about: Partition,
    min_isr: usize,
    pub leader: Option<Leader>,
    /// A cut takes until the disk next does something.
    cutting: Option<Cut>,
    fetching: Option<(Ticket, Instant)>,
    waiting: Vec<Waiting>,
    /// How often its leaders have had it drop records.
    pub cuts: usize,
}

impl Replica {
    pub fn new(id: PartitionId, node_id: i32, log: Log) -> Self {
        let (about, (leader, cutting, fetching, waiting)) =
            (Partition::new(Vec::new(), Vec::new()), Default::default());
        Self { id, node_id, log, about, min_isr: 1, leader, cutting, fetching, waiting, cuts: 0 }
    }

    pub fn on_metadata(&mut self, about: &Partition, min_isr: usize, now: Instant) {
        if about.leader_epoch != self.about.leader_epoch || !about.replicas.contains(&self.node_id) {
            self.fetching = None;
        }
        (self.about, self.min_isr) = (about.clone(), min_isr);
        self.assume_role(now);
    }

    fn assume_role(&mut self, now: Instant) {
        let (about, held) = (&self.about, self.log.bounds().start..self.log.bounds().appended);
        let leads = about.leader == self.node_id && self.cutting.is_none();
        match &mut self.leader {
            Some(leader) if leads && leader.epoch() == about.leader_epoch => {
                leader.on_metadata(about, self.min_isr, now)
            }
            role => *role = leads.then(|| Leader::new(self.id, about, self.min_isr, held, now)),
        }
        self.log.limit_commits(self.leader.as_ref().map_or(Some(Offset(0)), Leader::commit_limit));
    }

    fn lead<T>(&mut self, event: impl FnOnce(&mut Leader, &mut Log) -> T) -> Result<T, ResponseError> {
        let leader = self.leader.as_mut().ok_or(ResponseError::NotLeaderOrFollower)?;
        if self.log.failed {
            return Err(ResponseError::KafkaStorageError);
        }
        let outcome = event(leader, &mut self.log);
        self.log.limit_commits(leader.commit_limit());
        Ok(outcome)
    }

    /// The disk finishes what it was asked to do.
    pub fn on_disk_turn(&mut self, now: Instant) {
        if let Some(cut) = self.cutting.take() {
            self.log.cut(cut);
            self.assume_role(now);
        } else if !self.log.failed {
            self.log.sync();
        }
    }

    /// An error means that nothing was appended.
    pub fn write(&mut self, record: Record, now: Instant) -> Result<(), ResponseError> {
        let leader_epoch = self.about.leader_epoch;
        let offset = self.lead(|leader, log| match leader.has_enough_in_sync() {
            true => log.append_once(Entry { leader_epoch, record }).ok_or(ResponseError::OutOfOrderSequenceNumber),
            false => Err(ResponseError::NotEnoughReplicas),
        })??;
        self.waiting.push(Waiting { record, offset, leader_epoch, deadline: now + WRITE_TIMEOUT });
        Ok(())
    }

    pub fn answer_writes(&mut self, net: &mut Network) {
        let bounds = self.log.bounds();
        self.waiting.retain(|write| {
            let outcome = match self.leader.as_ref().filter(|leader| leader.epoch() == write.leader_epoch) {
                None => Err(ResponseError::NotLeaderOrFollower),
                Some(_) if write.offset < bounds.end => Ok(write.offset),
                Some(leader) if !leader.has_enough_in_sync() => Err(ResponseError::NotEnoughReplicasAfterAppend),
                Some(_) if write.deadline <= net.now => Err(ResponseError::RequestTimedOut),
                Some(_) => return true,
            };
            let producer = Address::Producer(write.record.producer);
            net.send(Address::Broker(self.node_id), producer, Message::Produced(self.id, write.record, outcome));
            false
        });
    }

    pub fn review(&mut self, image: &Image, max_lag: Duration, now: Instant) -> Option<IsrChange> {
        self.lead(|leader, log| leader.review(&log.bounds(), image, max_lag, now)).ok()?
    }

    pub fn log_report(&self) -> Option<LogReport> {
        let (about, bounds) = (&self.about, self.log.bounds());
        let is_due = about.leader == NO_LEADER && about.replicas.contains(&self.node_id) && self.cutting.is_none();
        is_due.then(|| LogReport {
            id: self.id,
            leader_epoch: about.leader_epoch,
            last_epoch: self.log.last_epoch(),
            log_end_offset: bounds.appended.0,
            high_watermark: bounds.end.0,
            trust: if self.log.failed { LogTrust::Offline } else { LogTrust::Restarted },
        })
    }

    /// The offset that ListOffsets gives as the latest.
    pub fn latest_offset(&self) -> Option<Offset> {
        let bounds = self.log.bounds();
        self.leader.as_ref().filter(|leader| leader.has_reached_own_epoch(&bounds)).map(|_| bounds.end)
    }

    pub fn serve_fetch(&mut self, fetch: Fetch, image: &Image, now: Instant) -> Result<Fetched, ResponseError> {
        match fetch.leader_epoch.cmp(&self.about.leader_epoch) {
            Ordering::Less => return Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => return Err(ResponseError::UnknownLeaderEpoch),
            Ordering::Equal => {}
        }
        self.lead(|leader, log| {
            let (offset, bounds) = (fetch.progress.end, log.bounds());
            if let Some(found) = mismatch(offset, fetch.last_epoch, &bounds, |epoch| log.end_of_epoch(epoch)) {
                return Ok(Fetched::Mismatch(found));
            }
            if !leader.on_fetch(fetch.progress, &bounds, image, now) {
                return Err(ResponseError::NotLeaderOrFollower);
            }
            log.limit_commits(leader.commit_limit());
            let entries = log.from(offset).iter().take(ENTRIES_PER_FETCH).copied().collect();
            Ok(Fetched::Entries { entries, start: bounds.start, watermark: log.bounds().end })
        })?
    }

    /// Fetches from the leader, or empties a log that has moved away.
    pub fn follow(&mut self, broker_epoch: i64, net: &mut Network) {
        let bounds = self.log.bounds();
        if !self.about.replicas.contains(&self.node_id) {
            if bounds.appended > Offset(0) || self.log.failed {
                self.cutting.get_or_insert(Cut::Reset(Offset(0)));
            }
            return;
        }
        let is_ready = bounds.durable == bounds.appended && self.cutting.is_none() && !self.log.failed;
        let is_waiting = self.fetching.is_some_and(|(_, deadline)| net.now < deadline);
        if is_ready && !is_waiting && ![self.node_id, NO_LEADER].contains(&self.about.leader) {
            let progress = Progress {
                follower: self.node_id,
                broker_epoch,
                start: bounds.start,
                end: bounds.durable,
                has_room: true,
            };
            let fetch = Fetch { leader_epoch: self.about.leader_epoch, last_epoch: self.log.last_epoch(), progress };
            let (ticket, leader) = (net.ticket(), Address::Broker(self.about.leader));
            self.fetching = Some((ticket, net.now + FETCH_TIMEOUT));
            net.send(Address::Broker(self.node_id), leader, Message::Fetch(ticket, self.id, fetch));
        }
    }

    pub fn on_fetched(&mut self, ticket: Ticket, fetched: Result<Fetched, ResponseError>) {
        if self.fetching.take_if(|(awaited, _)| *awaited == ticket).is_none() || self.log.failed {
            return;
        }
        match fetched {
            Ok(Fetched::Mismatch(found)) => {
                self.cutting = Some(cut_for(found, &self.log.bounds(), |epoch| self.log.end_of_epoch(epoch)));
                self.cuts += 1;
            }
            Ok(Fetched::Entries { entries, start, watermark }) => {
                self.log.append_copies(&entries);
                self.log.limit_commits(Some(watermark.min(self.log.bounds().appended)));
                self.log.advance_start(start);
            }
            Err(_) => {}
        }
    }

    /// Once the controller has taken the report of a failed log, and this broker has the metadata that followed.
    pub fn on_failure_reported(&mut self) {
        let Partition { leader, isr, eligible, .. } = &self.about;
        if self.log.failed && *leader != NO_LEADER && !isr.contains(&self.node_id) && !eligible.contains(&self.node_id)
        {
            self.cutting.get_or_insert(Cut::Reset(Offset(0)));
            self.fetching = None;
        }
    }
}
