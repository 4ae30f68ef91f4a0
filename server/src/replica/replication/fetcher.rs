//! Copies to this shard the partitions that one other broker leads.
//!
//! A fetch also reports what is durable here. So the next fetch waits for the journal commit, which covers all the
//! partitions of a response at once. Whatever the leader appends meanwhile makes the next commit larger.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::fetch_response::PartitionData;
use spool_engine::{Offset, PartitionId};
use spool_runtime::unix_ms;

use super::rebuild::{Lane, Pacer, Received};
use super::session::{Followed, FollowerSession};
use super::{Mismatch, Truncation, truncation_for};
use crate::replica::{HangUp, Peer, Replica, Replicas};

/// The first version that carries the follower's broker epoch.
pub(super) const FETCH_VERSION: i16 = 15;
/// How long to wait for a response, on top of the fetch's own maximum wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Partitions are often created in bursts. For this long after one is added, fetches use a short wait, so that the next
/// partition can join the session. Ending a long wait would mean replacing the fetcher.
const ALERT_FOR: Duration = Duration::from_secs(1);
const ALERT_WAIT: Duration = Duration::from_millis(10);

/// Fetches from one leader. It follows each partition in one leader epoch only.
pub(super) struct Fetcher {
    leader: i32,
    lane: Lane,
    broker_epoch: i64,
    followed: RefCell<Followed>,
    /// Partitions that were added or dropped since the last request, or have a new log start offset to report.
    amended: RefCell<Vec<PartitionId>>,
    /// Partitions whose new log start offset is waiting for a checkpoint.
    saving: RefCell<BTreeSet<PartitionId>>,
    /// How many partitions were dropped. Each still takes a slot in the leader's fetch session.
    dropped: Cell<usize>,
    alert_until: Cell<Instant>,
    stopped: Cell<bool>,
    connection: RefCell<Option<HangUp>>,
}

/// What is left to do for a partition after its part of a response.
enum Next {
    Nothing,
    Commit(Offset),
    /// Truncate, then append these batches, if any.
    Truncation(Truncation, Bytes),
}

impl Fetcher {
    pub fn start(
        replicas: &Rc<Replicas>,
        (leader, lane): (i32, Lane),
        broker_epoch: i64,
        followed: Followed,
    ) -> Rc<Self> {
        let fetcher = Rc::new(Self {
            leader,
            lane,
            broker_epoch,
            followed: RefCell::new(followed),
            amended: RefCell::default(),
            saving: RefCell::default(),
            dropped: Cell::new(0),
            alert_until: Cell::new(spool_runtime::now() + ALERT_FOR),
            stopped: Cell::new(false),
            connection: RefCell::default(),
        });
        spool_runtime::spawn(fetcher.clone().run(replicas.clone()));
        fetcher
    }

    pub fn follows(&self, wanted: &Followed) -> bool {
        let key = |(id, partition): (&PartitionId, &Replica)| (*id, partition.leader_epoch);
        self.followed.borrow().iter().map(key).eq(wanted.iter().map(key))
    }

    /// Adds a partition, unless it is already followed in another epoch or the current fetch may be in a long wait.
    pub fn try_add(&self, partition: &Replica) -> bool {
        let (id, now, mut followed) = (partition.log.id(), spool_runtime::now(), self.followed.borrow_mut());
        let can_add = now < self.alert_until.get() && !followed.contains_key(&id);
        if can_add {
            followed.insert(id, partition.clone());
            self.amended.borrow_mut().push(id);
            self.alert_until.set(now + ALERT_FOR);
        }
        can_add
    }

    /// Lets go of a deleted partition, unless most of the leader's session would then be unused.
    pub fn try_drop(&self, partition: &Replica) -> bool {
        let (id, mut followed) = (partition.log.id(), self.followed.borrow_mut());
        let can_drop = self.dropped.get() + 1 < followed.len();
        if can_drop {
            followed.remove(&id);
            self.amended.borrow_mut().push(id);
            self.dropped.update(|count| count + 1);
        }
        can_drop
    }

    /// From now on the fetcher appends nothing and begins no truncation.
    pub fn stop(&self) {
        self.stopped.set(true);
        self.connection.take();
    }

    async fn run(self: Rc<Self>, replicas: Rc<Replicas>) {
        // What an earlier fetcher has appended must be durable before a fetch can name its partition.
        let inherited = Vec::from_iter(self.followed.borrow().values().filter_map(|partition| {
            let bounds = partition.bounds().ok().filter(|bounds| bounds.durable < bounds.log_end_offset)?;
            Some((partition.clone(), bounds.log_end_offset))
        }));
        spool_runtime::timeout(
            FIRST_PAUSE,
            join_all(inherited.iter().map(|(it, end)| it.store.durable(&it.log, *end))),
        )
        .await;
        drop(inherited);
        let mut pause = FIRST_PAUSE;
        loop {
            let Err(error) = self.follow(&replicas, &mut pause).await else { return };
            self.connection.take();
            if self.stopped.get() {
                return;
            }
            // Warn only after many retries: a leader that has died is replaced sooner than that.
            if pause < LONGEST_PAUSE && 2 * pause >= LONGEST_PAUSE {
                tracing::warn!("cannot fetch from broker {}: {error:#}", self.leader);
            }
            spool_runtime::sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// Returns `Ok` only once the fetcher is stopped.
    async fn follow(self: &Rc<Self>, replicas: &Rc<Replicas>, pause: &mut Duration) -> Result<()> {
        let mut peer = Peer::connect(replicas, self.leader).await?;
        self.connection.replace(Some(peer.hang_up()));
        let (mut session, settings) = (FollowerSession::default(), &replicas.settings);
        let replica =
            ReplicaState::default().with_replica_id(settings.node_id.into()).with_replica_epoch(self.broker_epoch);
        let mut pacer = Pacer::of(self.lane);
        while !self.stopped.get() {
            if let Some(pause) = pacer.as_ref().and_then(|pacer| pacer.pause(replicas)) {
                spool_runtime::sleep(pause).await;
                continue;
            }
            let now = spool_runtime::now();
            let request = session.request(replicas, &self.followed.borrow(), self.amended.take(), now);
            let wait = session.patience(settings.cluster.replica_fetch_wait_max, now);
            let wait = if now < self.alert_until.get() { wait.min(ALERT_WAIT) } else { wait };
            let max_bytes = settings.memory.response_bytes;
            let (wait, max_bytes) = pacer.as_ref().map_or((wait, max_bytes), |it| it.limit(replicas, wait, max_bytes));
            let Some(request) = request else {
                spool_runtime::sleep(wait.max(FIRST_PAUSE)).await;
                continue;
            };
            let request = request
                .with_replica_state(replica.clone())
                .with_max_wait_ms(wait.as_millis().try_into().unwrap_or(i32::MAX))
                .with_min_bytes(settings.cluster.replica_fetch_min_bytes)
                .with_max_bytes(max_bytes as i32);
            let response = peer.send(FETCH_VERSION, &request, wait + ANSWER_TIMEOUT).await?;
            if let Some(error) = ResponseError::try_from_code(response.error_code) {
                bail!("it refuses the fetch: {error}");
            }
            *pause = FIRST_PAUSE;
            session.on_response(response.session_id);
            let parts = response.responses.into_iter().flat_map(|topic| {
                topic
                    .partitions
                    .into_iter()
                    .map(move |data| (PartitionId { topic: topic.topic_id, partition: data.partition_index }, data))
            });
            match &mut pacer {
                None => self.take_response(replicas, parts, &mut session).await,
                Some(pacer) => self.take_paced(replicas, parts.collect(), &mut session, pacer).await,
            }
        }
        self.connection.take();
        Ok(())
    }

    /// Gives up the replicas that catch up with this response, since the leader is about to wait for them.
    async fn take_paced(
        self: &Rc<Self>,
        replicas: &Rc<Replicas>,
        parts: Vec<(PartitionId, PartitionData)>,
        session: &mut FollowerSession,
        pacer: &mut Pacer,
    ) {
        let received =
            Vec::from_iter(parts.iter().filter_map(|(id, data)| Received::of(self.followed.borrow().get(id)?, data)));
        let steps = pacer.begin_writing(replicas, &received).await;
        self.take_response(replicas, parts.into_iter(), session).await;
        drop(steps);
        let (caught_up, hosted) = (pacer.end_writing(received), replicas.hosted());
        if caught_up.is_empty() || self.stopped.get() {
            return;
        }
        for partition in caught_up {
            let id = partition.log.id();
            let Some(topic) = hosted.topic(id.topic) else { continue };
            partition.note_caught_up_in(topic.about(&partition).partition_epoch);
            self.followed.borrow_mut().remove(&id);
            self.amended.borrow_mut().push(id);
        }
        replicas.replication.on_caught_up(replicas);
    }

    async fn take_response(
        self: &Rc<Self>,
        replicas: &Rc<Replicas>,
        parts: impl Iterator<Item = (PartitionId, PartitionData)>,
        session: &mut FollowerSession,
    ) {
        let (mut commits, mut truncations, mut failures, now_ms) = (Vec::new(), Vec::new(), Vec::new(), unix_ms());
        for (id, data) in parts.take_while(|_| !self.stopped.get()) {
            let Some(partition) = self.followed.borrow().get(&id).cloned() else { continue };
            let has_old_start = partition.reported_start() < Offset(data.log_start_offset);
            let next = take(replicas, &partition, data, now_ms);
            if has_old_start && matches!(next, Ok(Next::Nothing | Next::Commit(_))) {
                self.report_start_once_saved(&partition);
            }
            match next {
                Ok(Next::Nothing) => session.note_answered(id),
                Ok(Next::Commit(end)) => commits.push((partition, end)),
                Ok(Next::Truncation(truncation, batches)) => {
                    let truncation = super::history::truncate(replicas, &partition, self.leader, truncation);
                    truncations
                        .push(async move { (id, self.after_truncation(&partition, truncation.await, &batches).await) });
                }
                Err(error) => failures.push((id, error)),
            }
        }
        for (id, outcome) in join_all(truncations).await {
            outcome.map_or_else(|error| failures.push((id, error)), |()| session.note_moved(id));
        }
        for (partition, end) in commits {
            match partition.store.durable(&partition.log, end).await {
                Ok(()) => session.note_moved(partition.log.id()),
                Err(error) => failures.push((partition.log.id(), error.into())),
            }
        }
        for (id, error) in failures {
            if session.rest(id, spool_runtime::now()) {
                tracing::warn!("cannot copy partition {id} from broker {}: {error:#}", self.leader);
            }
        }
    }

    /// Reports the log start offset once it is durable, which DeleteRecords waits for. Fetching continues meanwhile.
    fn report_start_once_saved(self: &Rc<Self>, partition: &Replica) {
        let (this, partition, id) = (self.clone(), partition.clone(), partition.log.id());
        if self.saving.borrow_mut().insert(id) {
            spool_runtime::spawn(async move {
                let is_unsaved = || partition.log.bounds().is_ok_and(|it| partition.log.durable_start() < it.start);
                while is_unsaved() && partition.store.checkpoint().await.is_ok() {}
                this.saving.borrow_mut().remove(&id);
                this.amended.borrow_mut().push(id);
            });
        }
    }

    async fn after_truncation(&self, partition: &Replica, truncation: Result<()>, batches: &[u8]) -> Result<()> {
        truncation?;
        if !self.stopped.get() && self.followed.borrow().contains_key(&partition.log.id()) {
            let end = append(partition, batches, unix_ms())?;
            partition.store.durable(&partition.log, end).await?;
        }
        Ok(())
    }
}

fn take(replicas: &Replicas, partition: &Replica, data: PartitionData, now_ms: i64) -> Result<Next> {
    ensure!(!partition.is_truncating(), "it is being truncated");
    let (log, bounds, leader_start) = (&partition.log, partition.log.bounds()?, Offset(data.log_start_offset));
    let diverging = &data.diverging_epoch;
    let mismatch = match ResponseError::try_from_code(data.error_code) {
        Some(ResponseError::OffsetOutOfRange) if leader_start >= Offset(0) => {
            Some(Mismatch::OutOfRange { start: leader_start })
        }
        Some(error) => bail!("the leader answers {error}"),
        None => (diverging.end_offset >= 0)
            .then_some(Mismatch::Diverges { epoch: diverging.epoch, end: Offset(diverging.end_offset) }),
    };
    if let Some(mismatch) = mismatch {
        let truncation = truncation_for(mismatch, leader_start, &bounds, |epoch| log.end_of_epoch(epoch));
        if mismatch.drops_committed(truncation, &bounds) {
            check_loss_is_allowed(
                replicas,
                partition,
                truncation.offset()..bounds.high_watermark,
                Offset(data.high_watermark),
            )?;
        } else {
            tracing::info!("partition {} differs from its leader's: {truncation:?}", log.id());
        }
        return Ok(Next::Truncation(truncation, Bytes::new()));
    }
    let batches = data.records.unwrap_or_default();
    // The leader's log start offset may lie within a batch, so an empty log restarts at the batch's base offset.
    if bounds.start == bounds.log_end_offset
        && let Some(Ok(first)) = spool_records::batches(&batches).next()
        && first.header().base_offset() < bounds.start.0
    {
        return Ok(Next::Truncation(Truncation::Reset(Offset(first.header().base_offset())), batches.clone()));
    }
    let end = append(partition, &batches, now_ms)?;
    log.limit_commits(Some(Offset(data.high_watermark).min(end)));
    let start = leader_start.min(log.bounds()?.high_watermark);
    if start > bounds.start {
        partition.store.advance_start(log, start)?;
    }
    Ok(if end > bounds.durable { Next::Commit(end) } else { Next::Nothing })
}

/// Only an unclean election may truncate committed records. Any other leader that lacks them has lost data, and is
/// reported so that it is replaced. If it has already committed other records at those offsets, both logs are kept for
/// an operator to choose between.
fn check_loss_is_allowed(
    replicas: &Replicas,
    partition: &Replica,
    lost: Range<Offset>,
    committed: Offset,
) -> Result<()> {
    let (id, image, last_epoch) = (partition.log.id(), replicas.image(), partition.log.last_epoch().unwrap_or(-1));
    let lost_text = format!("the committed offsets {} to {}", lost.start, lost.end.0 - 1);
    if image.may_lose_committed(id, last_epoch, &replicas.settings) {
        tracing::warn!("partition {id} gives up {lost_text}, which its leader lacks after an unclean election");
        return Ok(());
    }
    ensure!(
        committed <= lost.start,
        "the leader has committed other records at {lost_text}. This replica keeps its own, and stays out of the ISR. \
         To give them up, set unclean.leader.election.enable=true on the topic for a moment"
    );
    replicas.replication.lacking_leaders.put(id, partition.leader_epoch);
    bail!("the leader lacks {lost_text}")
}

/// Returns the new log end offset.
fn append(partition: &Replica, batches: &[u8], now_ms: i64) -> Result<Offset> {
    for batch in spool_records::batches(batches) {
        let batch = batch?;
        batch.check_crc()?;
        partition.store.append_copy(&partition.log, &batch, now_ms)?;
    }
    Ok(partition.log.bounds()?.log_end_offset)
}
