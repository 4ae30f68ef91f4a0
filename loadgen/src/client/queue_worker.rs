//! A queue's worker: takes records in a share group, spends `--job` on each, and accepts them with its next fetch.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes};
use kafka_protocol::messages::ShareFetchResponse;
use kafka_protocol::messages::share_fetch_response::PartitionData;
use spool_client::{ClientError, Place, ShareSession, acquired_records};
use spool_protocol::codes::share::ACCEPT;
use spool_protocol::{decode_response, encode_request};
use uuid::Uuid;

use super::link::Link;
use super::{Client, Turn};
use crate::clock::{MILLISECOND, NEVER};
use crate::cluster::{CLIENT_ID, Routes};
use crate::measure::Ledger;
use crate::stage::{Assignment, Stage};

/// The first in which a response never has more records than were asked for.
const VERSION: i16 = 2;
const MAX_WAIT: Duration = Duration::from_millis(500);
const RETRY_PAUSE: u64 = 20 * MILLISECOND;

pub struct QueueWorker<'a> {
    desk: Desk<'a>,
    assignment: &'a Assignment,
    assignment_version: u64,
    /// By broker.
    fetchers: Vec<Fetcher>,
}

/// What a worker's fetchers share.
struct Desk<'a> {
    stage: &'a Stage<'a>,
    ledger: &'a Ledger,
    topic_ids: &'a [Uuid],
    /// It does one job at a time, whichever broker that came from.
    busy_until: u64,
}

struct Fetcher {
    link: Link,
    session: ShareSession,
    places: BTreeSet<Place>,
    outbox: Bytes,
    awaiting: bool,
    answered: bool,
    asked_at: u64,
    next_request_at: u64,
    /// The offsets that the next request accepts, and those that the request in flight does.
    held: Vec<(u32, Range<i64>)>,
    accepted: Vec<(u32, Range<i64>)>,
}

impl<'a> QueueWorker<'a> {
    pub fn new(stage: &'a Stage<'a>, ledger: &'a Ledger, assignment: &'a Assignment) -> Self {
        let (_, topic_ids) = assignment.share.get().expect("a queue's group is joined before its stage runs");
        Self {
            desk: Desk { stage, ledger, topic_ids, busy_until: 0 },
            assignment,
            assignment_version: 0,
            fetchers: Vec::new(),
        }
    }
}

impl Client for QueueWorker<'_> {
    fn take_turn(&mut self, turn: &mut Turn) -> anyhow::Result<u64> {
        if self.assignment.version() != self.assignment_version {
            self.reroute(&self.desk.stage.flow.router.routes());
        }
        let mut wake_at = NEVER;
        for fetcher in self.fetchers.iter_mut().filter(|fetcher| fetcher.is_in_use()) {
            match fetcher.take_turn(&mut self.desk, turn) {
                Ok(at) => wake_at = wake_at.min(at),
                Err(error) => {
                    fetcher.link.recover(error, self.desk.stage, turn.now)?;
                    fetcher.start_over();
                }
            }
        }
        Ok(wake_at)
    }

    fn link(&mut self, broker: usize) -> &mut Link {
        &mut self.fetchers[broker].link
    }

    fn reroute(&mut self, routes: &Routes) {
        let (Desk { stage, topic_ids, .. }, shared) = (&self.desk, self.assignment.share.get());
        for (broker, endpoint) in routes.brokers.iter().enumerate().skip(self.fetchers.len()) {
            let (link, session) = (
                Link::new(broker, endpoint, &stage.site.security),
                shared.expect("it was there at the start").0.clone(),
            );
            let (places, outbox, awaiting, answered, next_request_at, held, accepted) = Default::default();
            self.fetchers.push(Fetcher {
                link,
                session,
                places,
                outbox,
                awaiting,
                answered,
                asked_at: 0,
                next_request_at,
                held,
                accepted,
            });
        }
        self.assignment_version = self.assignment.version();
        self.fetchers.iter_mut().for_each(|fetcher| fetcher.places.clear());
        for partition in self.assignment.get() {
            let (topic, index) = stage.flow.topics.split(partition);
            self.fetchers[routes.leaders[partition as usize]].places.insert((topic_ids[topic], index));
        }
    }

    fn is_ready(&self) -> bool {
        self.fetchers.iter().filter(|fetcher| fetcher.is_in_use()).all(|fetcher| fetcher.answered)
    }
}

impl Fetcher {
    fn is_in_use(&self) -> bool {
        !self.places.is_empty() || self.awaiting || !self.held.is_empty()
    }

    fn start_over(&mut self) {
        self.session.start_over();
        (self.awaiting, self.outbox, self.held, self.accepted) = Default::default();
    }

    fn take_turn(&mut self, desk: &mut Desk, turn: &mut Turn) -> anyhow::Result<u64> {
        let (is_open, stage) = (self.link.open(turn)?, desk.stage);
        if is_open && let Some(frame) = self.link.read_frame(turn.now)? {
            self.accept(desk, turn, frame)?;
        }
        self.link.check_silence(self.awaiting, turn.now, stage.site.request_timeout())?;
        if self.link.is_overdue(turn.now, MAX_WAIT.as_micros() as u64) {
            stage.flow.router.report_silence();
        }
        // A broker answers a session without partitions at once, so asking again would spin.
        if is_open && !self.awaiting && self.is_in_use() {
            if turn.meter.now() < self.next_request_at {
                return Ok(self.next_request_at);
            }
            let wait = if self.answered { MAX_WAIT } else { Duration::ZERO };
            let request = self.session.fetch(&self.places, stage.workload.jobs_per_fetch.unwrap_or(1), wait);
            (self.outbox, self.awaiting) = (encode_request(0, CLIENT_ID, VERSION, &request)?, true);
            self.accepted = std::mem::take(&mut self.held);
            self.asked_at = turn.meter.now();
        }
        let written = self.link.write(&self.outbox, turn.now)?;
        self.outbox.advance(written);
        Ok(if is_open && self.link.is_readable() { turn.now } else { NEVER })
    }

    fn accept(&mut self, desk: &mut Desk, turn: &mut Turn, frame: Bytes) -> anyhow::Result<()> {
        let (_, response): (_, ShareFetchResponse) = decode_response(frame, VERSION)?;
        ensure!(std::mem::take(&mut self.awaiting), "a broker answered unasked");
        let (now, flow) = (turn.meter.now(), desk.stage.flow);
        (self.answered, self.next_request_at) = (true, now);
        if let Err(error) = ClientError::check(response.error_code, response.error_message.as_deref()) {
            ensure!(error.is_retriable(), "cannot fetch in a share group: {error}");
            self.start_over();
            self.next_request_at = now + RETRY_PAUSE;
        }
        for topic in &response.responses {
            let nth = desk
                .topic_ids
                .iter()
                .position(|id| *id == topic.topic_id)
                .context("a broker answered about another topic")?;
            let numbering = flow.topics.numbering(&flow.topics.names[nth])?;
            for data in &topic.partitions {
                let partition = numbering(data.partition_index)?;
                for (_, offsets) in
                    self.accepted.iter().filter(|it| it.0 == partition && data.acknowledge_error_code == 0)
                {
                    desk.ledger.confirm_jobs(partition, offsets.clone(), now);
                }
                if let Err(error) = ClientError::check(data.error_code, data.error_message.as_deref()) {
                    let message = format!("cannot fetch from {}: {error}", flow.topics.describe(partition));
                    ensure!(error.is_retriable(), message);
                    flow.router.report_error(message);
                    self.next_request_at = self.next_request_at.max(now + RETRY_PAUSE);
                }
                self.work(desk, turn, (topic.topic_id, partition), data, now)?;
            }
        }
        Ok(())
    }

    /// A record's latency runs until its job begins.
    fn work(
        &mut self,
        desk: &mut Desk,
        turn: &mut Turn,
        (topic_id, partition): (Uuid, u32),
        data: &PartitionData,
        now: u64,
    ) -> anyhow::Result<()> {
        let job_us = desk.stage.workload.job_us.unwrap_or(0);
        let read = acquired_records(data, turn.scratch, |record, _| {
            let begins_at = desk.busy_until.max(now);
            if let Some(stamp) = desk.ledger.take_job(partition, record, self.asked_at) {
                turn.meter.consumed(stamp.due, stamp.untimed, 1, begins_at);
            }
            desk.busy_until = begins_at + job_us;
            self.next_request_at = self.next_request_at.max(desk.busy_until);
        });
        read.with_context(|| {
            format!("the broker returned a damaged batch from {}", desk.stage.flow.topics.describe(partition))
        })?;
        for offsets in data.acquired_records.iter().map(|it| it.first_offset..it.last_offset + 1) {
            self.session.acknowledge((topic_id, data.partition_index), offsets.clone(), ACCEPT);
            self.held.push((partition, offsets));
        }
        Ok(())
    }
}
