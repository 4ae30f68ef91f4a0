//! An idempotent producer of one partition, which sends each record until it is acknowledged.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use spool_engine::{Offset, PartitionId};

use super::log::Record;
use super::network::{Address, Message, Network};
use super::node::Node;

const IN_FLIGHT: u64 = 3;
const PATIENCE: Duration = Duration::from_millis(400);

pub struct Producer {
    pub id: usize,
    pub partition: PartitionId,
    /// It writes the sequence numbers below this.
    pub goal: u64,
    pub acknowledged: u64,
    /// Of the last record that was acknowledged.
    pub offset: Offset,
    pub last_error: Option<ResponseError>,
    /// Without it, each record is sent once, to the broker that it was first given.
    pub retries: bool,
    pub broker: i32,
    sent: u64,
    retry_at: Instant,
}

impl Producer {
    pub fn new(id: usize, partition: PartitionId, goal: u64, now: Instant) -> Self {
        let (acknowledged, offset, last_error, sent) = Default::default();
        Self { id, partition, goal, acknowledged, offset, last_error, retries: true, broker: 1, sent, retry_at: now }
    }

    pub fn is_done(&self) -> bool {
        self.acknowledged >= self.goal
    }

    pub fn tick(&mut self, net: &mut Network, nodes: &[Node]) {
        if self.retries && self.retry_at <= net.now {
            // Any broker may be asked for the leader, however old its metadata.
            let view = nodes[net.rng.usize(..nodes.len())].view();
            let known = view.and_then(|view| view.image.leader_of(view.image.partition(self.partition)?));
            self.broker = known.map_or(self.broker, |leader| leader.id);
            (self.sent, self.retry_at) = (self.acknowledged, net.now + PATIENCE);
        }
        if self.sent < self.goal.min(self.acknowledged + IN_FLIGHT) {
            let message = Message::Produce(self.partition, Record { producer: self.id, sequence: self.sent });
            net.send(Address::Producer(self.id), Address::Broker(self.broker), message);
            self.sent += 1;
        }
    }

    pub fn on_answer(&mut self, record: Record, outcome: Result<Offset, ResponseError>, now: Instant) {
        match outcome {
            Ok(offset) if record.sequence >= self.acknowledged => {
                (self.acknowledged, self.offset, self.retry_at) = (record.sequence + 1, offset, now + PATIENCE);
                self.sent = self.sent.max(self.acknowledged);
            }
            Ok(_) => {}
            Err(error) => self.last_error = Some(error),
        }
    }
}
