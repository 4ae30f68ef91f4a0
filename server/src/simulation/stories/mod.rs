//! Known hazards of replication, one at a time. The ledger watches every step of these too.

mod isr;
mod leaders;
mod truncation;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;
use spool_engine::{Bounds, Offset, PartitionId};
use spool_metadata::controller::Request;
use spool_metadata::{NO_LEADER, Partition};

use super::network::{Address, Envelope, Fetched, Message};
use super::replica::Replica;
use super::world::World;

/// Enough for a few round trips, and far less than a session.
const MOMENT: Duration = Duration::from_millis(300);
/// More than a session, and than a follower may lag.
const LONG: Duration = Duration::from_secs(5);

/// Three brokers and one partition, which is led by its first replica and has one committed record.
struct Story {
    world: World,
    id: PartitionId,
}

/// A single try at writing one record.
#[derive(Clone, Copy)]
struct Write(usize);

impl Story {
    fn new(replicas: &[i32], min_isr: usize) -> Self {
        let mut world = World::new(0, 3, &["replica.lag.time.max.ms=3000", "auto.leader.rebalance.enable=false"]);
        let id = world.create(replicas, min_isr);
        let mut story = Self { world, id };
        story.run(MOMENT);
        assert_eq!(story.write_and_wait(replicas[0]), Some(Ok(Offset(0))));
        story
    }

    fn partition(&self) -> &Partition {
        self.about(self.id)
    }

    fn replica(&self, node_id: i32) -> &Replica {
        &self.nodes[node_id as usize - 1].replicas[&self.id]
    }

    fn bounds(&self, node_id: i32) -> Bounds {
        self.replica(node_id).log.bounds()
    }

    fn write(&mut self, node_id: i32) -> Write {
        let producer = self.world.add_producer(self.id, 1);
        (producer.retries, producer.broker) = (false, node_id);
        Write(producer.id)
    }

    fn answer(&self, write: Write) -> Option<Result<Offset, ResponseError>> {
        let producer = &self.producers[write.0];
        producer.is_done().then_some(Ok(producer.offset)).or(producer.last_error.map(Err))
    }

    fn write_and_wait(&mut self, node_id: i32) -> Option<Result<Offset, ResponseError>> {
        let write = self.write(node_id);
        self.run(MOMENT);
        self.answer(write)
    }

    /// The controller learns of it at once.
    fn kill(&mut self, node_id: i32) {
        self.crash(node_id, false);
        self.report_closed_port(node_id);
        self.run(MOMENT);
    }

    /// Returns once it is unfenced and knows it.
    fn restart(&mut self, node_id: i32) {
        let old = self.image().broker(node_id).map(|broker| broker.epoch);
        self.start(node_id);
        self.until("it serves", |world| {
            let own_view = world.nodes[node_id as usize - 1].view().and_then(|view| view.image.broker(node_id));
            own_view.is_some_and(|broker| Some(broker.epoch) > old && broker.is_active())
        });
    }

    /// Stops a follower's fetches from reaching a leader, and lets those under way finish.
    fn cut_off(&mut self, follower: i32, leader: i32) {
        self.net.cuts.push((Address::Broker(follower), Address::Broker(leader)));
        self.run(MOMENT);
    }

    fn hold_proposals(&mut self) {
        self.net.hold(|envelope| matches!(envelope.message, Message::Ask(_, Request::AlterIsr { .. })));
    }

    #[track_caller]
    fn expect_recovery_with(mut self, records: usize) {
        self.world.expect_recovery(&[self.id]);
        assert_eq!(self.ledger.committed(self.id).len(), records);
    }
}

impl Deref for Story {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Story {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}
