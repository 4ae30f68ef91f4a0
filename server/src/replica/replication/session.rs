//! A follower's side of a fetch session (KIP-227): after the first request, it names only the partitions that moved.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use spool_engine::{DiskHealth, PartitionId};

use crate::replica::{Replica, Replicas};

const PARTITION_BYTES: i32 = 4 << 20;
/// The first backoff after a partition's error. It is short: usually one broker just got new metadata a moment later.
const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(1);

pub(super) type Followed = BTreeMap<PartitionId, Replica>;

#[derive(Default)]
pub(super) struct FollowerSession {
    /// The session id, or zero until the leader grants one. Until then, each request names every partition.
    id: i32,
    epoch: i32,
    moved: Vec<PartitionId>,
    forgotten: Vec<PartitionId>,
    /// Partitions that are left out after an error, which the leader would otherwise repeat without pause.
    resting_until: BTreeMap<PartitionId, Instant>,
    last_rest: BTreeMap<PartitionId, Duration>,
}

impl FollowerSession {
    /// The next request must give this partition's new position.
    pub fn note_moved(&mut self, id: PartitionId) {
        self.moved.push(id);
        self.note_answered(id);
    }

    pub fn note_answered(&mut self, id: PartitionId) {
        self.last_rest.remove(&id);
    }

    /// Backs a partition off after an error. Returns whether its backoff has just reached the maximum.
    pub fn rest(&mut self, id: PartitionId, now: Instant) -> bool {
        let last = self.last_rest.get(&id).copied();
        let rest = last.map_or(FIRST_REST, |last| (2 * last).min(LONGEST_REST));
        self.last_rest.insert(id, rest);
        self.resting_until.insert(id, now + rest);
        self.forgotten.push(id);
        rest == LONGEST_REST && last != Some(rest)
    }

    /// How long the next request may wait for records.
    pub fn patience(&self, most: Duration, now: Instant) -> Duration {
        self.resting_until.values().map(|until| until.saturating_duration_since(now)).fold(most, Duration::min)
    }

    pub fn on_response(&mut self, session_id: i32) {
        self.epoch = if session_id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        self.id = session_id;
    }

    /// The next request, or `None` if all partitions are backing off. Every log must be durable to its end. The
    /// `amended` partitions have joined or left `followed` since the last request.
    pub fn request(
        &mut self,
        replicas: &Replicas,
        followed: &Followed,
        amended: Vec<PartitionId>,
        now: Instant,
    ) -> Option<FetchRequest> {
        let (mut named, dropped): (Vec<_>, Vec<_>) = amended.into_iter().partition(|id| followed.contains_key(id));
        for id in &dropped {
            self.resting_until.remove(id);
            self.last_rest.remove(id);
        }
        named.extend(self.moved.drain(..).filter(|id| dropped.is_empty() || followed.contains_key(id)));
        self.resting_until.retain(|id, until| {
            named.extend((*until <= now).then_some(*id));
            *until > now
        });
        if self.id == 0 {
            named = followed.keys().copied().collect();
        }
        named.retain(|id| !self.resting_until.contains_key(id));
        named.sort_unstable();
        named.dedup();

        let mut topics: Vec<FetchTopic> = Vec::new();
        for id in named {
            let Some(position) =
                position(&followed[&id], replicas.replication.disks.health_of(replicas, &followed[&id]))
            else {
                self.rest(id, now);
                continue;
            };
            if topics.last().is_none_or(|topic| topic.topic_id != id.topic) {
                topics.push(FetchTopic::default().with_topic_id(id.topic));
            }
            topics.last_mut().expect("just pushed").partitions.push(position);
        }
        if self.resting_until.len() == followed.len() {
            self.on_response(0);
            self.forgotten.clear();
            return None;
        }
        let resting = self.forgotten.drain(..).filter(|id| self.resting_until.contains_key(id));
        let forgotten = resting.chain(dropped).filter(|_| self.id != 0);
        let forgotten =
            forgotten.map(|id| ForgottenTopic::default().with_topic_id(id.topic).with_partitions(vec![id.partition]));
        let request = FetchRequest::default().with_forgotten_topics_data(forgotten.collect()).with_topics(topics);
        Some(request.with_session_id(self.id).with_session_epoch(self.epoch))
    }
}

/// A partition's fetch position, or `None` if its log cannot be appended to yet. A full disk requests no bytes.
fn position(partition: &Replica, disk: DiskHealth) -> Option<FetchPartition> {
    let bounds = partition.log.bounds().ok().filter(|bounds| bounds.durable == bounds.log_end_offset)?;
    (!partition.is_truncating() && !partition.has_failed() && disk != DiskHealth::Stalled).then(|| {
        FetchPartition::default()
            .with_partition(partition.log.id().partition)
            .with_current_leader_epoch(partition.leader_epoch)
            .with_fetch_offset(bounds.durable.0)
            .with_last_fetched_epoch(partition.log.last_epoch().unwrap_or(-1))
            .with_log_start_offset(partition.report_start().0)
            .with_partition_max_bytes(if disk == DiskHealth::Full { 0 } else { PARTITION_BYTES })
    })
}
