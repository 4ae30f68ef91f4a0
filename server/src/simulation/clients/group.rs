//! A member of a consumer group, which commits ever higher offsets.

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, OffsetCommitRequest, OffsetFetchRequest};
use spool_protocol::codes::coordinator::GROUP_KEY;
use spool_protocol::text;

use super::{Client, Outcome, check};
use crate::simulation::ledger::Topic;

pub const GROUP: &str = "readers";

impl Client {
    /// Each member has a topic of its own.
    pub async fn take_part(&mut self, topic: Topic) {
        let mut epoch = 0;
        for offset in 1.. {
            let is_last = self.pause(800).await;
            let Ok(current) = self.retry(async |client| client.heartbeat(topic, epoch).await).await else {
                epoch = 0;
                continue;
            };
            epoch = current;
            if self.retry(async |client| client.commit(topic, epoch, offset).await).await.is_ok() {
                self.ledger().offsets.insert(topic, offset);
                if is_last {
                    return;
                }
            }
        }
    }

    /// Waits until no transaction has an offset pending.
    pub async fn committed_offset(&mut self, group: &str, topic: Topic) -> i64 {
        let topics = vec![OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(vec![0])];
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(topics));
        let request = request.with_require_stable(true);
        let fetch = async |client: &mut Self| {
            let coordinator = client.coordinator(GROUP_KEY, group).await?;
            let response = client.send(coordinator, 7, &request).await?;
            check(response.error_code)?;
            let partition = &response.topics[0].partitions[0];
            check(partition.error_code).map(|()| partition.committed_offset)
        };
        self.retry(fetch).await.expect("the group's offsets")
    }

    async fn heartbeat(&mut self, topic: Topic, epoch: i32) -> Outcome<i32> {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(topic))
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(10_000)
            .with_subscribed_topic_names(Some(vec![text(topic)]))
            .with_topic_partitions((epoch == 0).then(Vec::new));
        let coordinator = self.coordinator(GROUP_KEY, GROUP).await?;
        let response = self.send(coordinator, 1, &request).await?;
        check(response.error_code).map(|()| response.member_epoch)
    }

    async fn commit(&mut self, topic: Topic, epoch: i32, offset: i64) -> Outcome<()> {
        let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let request = OffsetCommitRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(topic))
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(vec![OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions)]);
        let coordinator = self.coordinator(GROUP_KEY, GROUP).await?;
        check(self.send(coordinator, 9, &request).await?.topics[0].partitions[0].error_code)
    }
}
