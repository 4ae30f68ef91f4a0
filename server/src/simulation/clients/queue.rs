//! A queue's worker, which accepts, releases, rejects and forgets records.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, ShareGroupHeartbeatRequest};
use spool_client::{ShareSession, acquired_records};
use spool_protocol::codes::coordinator::GROUP_KEY;
use spool_protocol::codes::share::{ACCEPT, REJECT, RELEASE};
use spool_protocol::text;
use spool_records::batches;
use uuid::Uuid;

use super::{Client, Outcome, check, fetch_request};
use crate::simulation::ledger::Topic;

pub const QUEUE: &str = "workers";
pub const DEAD_LETTERS: Topic = "dlq.workers";
pub const QUEUE_SETTINGS: &[(&str, &str)] = &[
    ("share.auto.offset.reset", "earliest"),
    ("share.isolation.level", "read_committed"),
    ("share.record.lock.duration.ms", "1000"),
    ("errors.deadletterqueue.topic.name", DEAD_LETTERS),
];

struct Worker {
    topic: (Topic, Uuid),
    session: ShareSession,
    /// The offsets that the next request accepts.
    accepting: Vec<i64>,
}

impl Client {
    pub async fn work(&mut self, topic: (Topic, Uuid), name: &str) {
        let mut worker = self.join_queue(topic, name).await;
        while !self.pause(300).await {
            self.take_jobs(&mut worker, false).await;
        }
    }

    /// Accepts every record until the group has no lag in the topic.
    pub async fn drain(&mut self, topic: (Topic, Uuid)) {
        let (mut worker, deadline) =
            (self.join_queue(topic, "last").await, spool_runtime::now() + Duration::from_secs(120));
        while self.retry(async |client| client.queue_lag(topic.0).await).await != Ok(Some(0)) {
            assert!(spool_runtime::now() < deadline, "the queue on {} is stuck", topic.0);
            self.take_jobs(&mut worker, true).await;
        }
    }

    /// The topic and the offset that each names.
    pub async fn dead_letters(&mut self) -> BTreeSet<(String, i64)> {
        let (mut letters, mut offset) = (BTreeSet::new(), 0);
        loop {
            let fetch = async |client: &mut Self| {
                let request = fetch_request(DEAD_LETTERS, FetchPartition::default().with_fetch_offset(offset));
                let broker = client.leader(DEAD_LETTERS).await?.broker;
                // A new leader answers this only once its high watermark is up to date.
                let end = client.list_offset(broker, DEAD_LETTERS, -1).await?;
                let data = client.send(broker, 12, &request).await?.responses.remove(0).partitions.remove(0);
                check(data.error_code).map(|()| (data.records.unwrap_or_default(), end))
            };
            let (log, end) = self.retry(fetch).await.expect("the dead letters");
            for batch in batches(&log).flatten() {
                for record in batch.records(&mut Vec::new(), usize::MAX).map(Result::unwrap) {
                    let values =
                        Vec::from_iter(record.headers.iter().map(|it| str::from_utf8(it.value.unwrap()).unwrap()));
                    letters.insert((values[0].to_owned(), values[2].parse().unwrap()));
                }
                offset = batch.header().next_offset();
            }
            if offset >= end {
                return letters;
            }
        }
    }

    async fn join_queue(&mut self, topic: (Topic, Uuid), name: &str) -> Worker {
        let request = ShareGroupHeartbeatRequest::default().with_group_id(text(QUEUE)).with_member_id(text(name));
        let request = request.with_subscribed_topic_names(Some(vec![text(topic.0)]));
        let join = async |client: &mut Self| {
            let coordinator = client.coordinator(GROUP_KEY, QUEUE).await?;
            check(client.send(coordinator, 1, &request).await?.error_code)
        };
        self.retry(join).await.expect("a member may join");
        Worker { topic, session: ShareSession::new(QUEUE, name), accepting: Vec::new() }
    }

    async fn take_jobs(&mut self, worker: &mut Worker, accepts_all: bool) {
        if self.try_take_jobs(worker, accepts_all).await.is_err() {
            worker.session.start_over();
            worker.accepting.clear();
            self.back_off().await;
        }
    }

    async fn try_take_jobs(&mut self, worker: &mut Worker, accepts_all: bool) -> Outcome<()> {
        let ((topic, id), accepting) = (worker.topic, std::mem::take(&mut worker.accepting));
        let leader = self.leader(topic).await?;
        let broker = leader.broker;
        let deletion = self.ledger().deletions.get(topic).copied().unwrap_or_default();
        let request = worker.session.fetch(&[(id, 0)].into(), fastrand::i32(1..30), Duration::from_millis(200));
        // What is confirmed while the request is on its way may rightly be in the response.
        let confirmed = BTreeSet::from_iter(
            self.ledger().accepted.iter().filter(|(_, is_confirmed)| **is_confirmed).map(|(at, _)| *at),
        );
        accepting.iter().for_each(|&offset| _ = self.ledger().accepted.entry((topic, offset)).or_default());
        let response = self.send(broker, 2, &request).await?;
        check(response.error_code)?;
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let mut ledger = self.ledger();
            ledger.accepted.extend(
                accepting.iter().filter(|_| data.acknowledge_error_code == 0).map(|&offset| ((topic, offset), true)),
            );
            check(data.error_code)?;
            let read = acquired_records(data, &mut Vec::new(), |record, _| {
                assert!(
                    !confirmed.contains(&(topic, record.offset)),
                    "broker {broker} delivers offset {} of {topic} again",
                    record.offset
                );
                let is_deleted = record.offset < deletion.acknowledged && leader.epoch >= deletion.leader_epoch;
                assert!(!is_deleted, "broker {broker} delivers the deleted offset {} of {topic}", record.offset);
                let stored = crate::simulation::ledger::Record::of(record);
                ledger.note_committed(topic, record.offset, &stored);
                ledger.read.extend(stored.value);
                let kinds = [Some(ACCEPT), Some(ACCEPT), Some(ACCEPT), Some(RELEASE), Some(REJECT), None];
                if let Some(kind) = kinds[if accepts_all { 0 } else { fastrand::usize(..kinds.len()) }] {
                    worker.session.acknowledge((id, 0), record.offset..record.offset + 1, kind);
                    worker.accepting.extend((kind == ACCEPT).then_some(record.offset));
                }
            });
            read.expect("a broker delivers only sound batches");
        }
        Ok(())
    }

    async fn queue_lag(&mut self, topic: Topic) -> Outcome<Option<i64>> {
        let asked = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(QUEUE)).with_topics(None);
        let coordinator = self.coordinator(GROUP_KEY, QUEUE).await?;
        let group = self
            .send(coordinator, 1, &DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]))
            .await?
            .groups
            .remove(0);
        check(group.error_code)
            .map(|()| group.topics.iter().find(|it| it.topic_name.as_str() == topic).map(|it| it.partitions[0].lag))
    }
}
