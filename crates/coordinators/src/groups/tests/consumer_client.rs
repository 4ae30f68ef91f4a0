//! A well-behaved client of the consumer protocol.

use super::*;

#[derive(Clone)]
pub struct Consumer {
    /// What it sends each time. The epoch is kept up to date.
    pub request: ConsumerGroupHeartbeatRequest,
    /// What it reads.
    pub owned: BTreeSet<(Uuid, i32)>,
}

impl Consumer {
    pub fn new(member_id: &str, topics: &[&str]) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(member_id))
            .with_rebalance_timeout_ms(REBALANCE_SECONDS as i32 * 1000)
            .with_subscribed_topic_names(Some(topics.iter().map(|name| text(name)).collect()));
        Self { request, owned: BTreeSet::new() }
    }

    pub fn with_instance(mut self, instance_id: &str) -> Self {
        self.request.instance_id = Some(text(instance_id));
        self
    }

    /// Sends a heartbeat, and does not act on the reply.
    pub fn send(&self, world: &mut World) -> Result<ConsumerGroupHeartbeatResponse, ResponseError> {
        let owned = self.owned.iter().map(|&(id, partition)| {
            consumer_group_heartbeat_request::TopicPartitions::default()
                .with_topic_id(id)
                .with_partitions(vec![partition])
        });
        world.beat(&self.request.clone().with_topic_partitions(Some(owned.collect()))).map_err(|refusal| refusal.error)
    }

    pub fn beat(&mut self, world: &mut World) -> Result<(), ResponseError> {
        let response = self.send(world)?;
        self.request.member_epoch = response.member_epoch;
        let topics = response.assignment.expect("a full request is told the assignment").topic_partitions;
        self.owned = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&p| (topic.topic_id, p))).collect();
        Ok(())
    }

    pub fn leave(&mut self, world: &mut World, epoch: i32) -> Result<(), ResponseError> {
        self.owned.clear();
        self.request.member_epoch = epoch;
        self.send(world).map(drop)
    }

    pub fn partitions(&self) -> Vec<i32> {
        self.owned.iter().map(|&(_, partition)| partition).collect()
    }
}

/// Four rounds are enough: join, be told to let go, confirm it, and pick up what others let go.
pub fn settle(world: &mut World, consumers: &mut [Consumer]) {
    for _ in 0..4 {
        consumers.iter_mut().for_each(|consumer| consumer.beat(world).unwrap());
    }
    assert_eq!(world.state(), "Stable");
}
