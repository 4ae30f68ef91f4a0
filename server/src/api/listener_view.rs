//! The brokers as the clients of one listener see them.

use std::sync::Arc;

use kafka_protocol::messages::BrokerId;
use spool_metadata::{Broker, Endpoint, Image, Partition};

use super::Context;

pub struct ListenerView<'a> {
    pub image: Arc<Image>,
    listener: &'a str,
    own_id: i32,
}

impl<'a> ListenerView<'a> {
    pub fn of(cx: &'a Context) -> Self {
        Self { image: cx.image(), listener: &cx.listener().name, own_id: cx.settings().node_id }
    }

    /// The brokers that have this listener, including fenced ones.
    pub fn registered(&self) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.image.brokers().filter_map(|broker| Some((broker, broker.endpoint(self.listener)?)))
    }

    pub fn serving(&self) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.registered().filter(|(broker, _)| !broker.fenced)
    }

    /// `None` if the broker is unknown, is fenced or lacks the listener.
    pub fn endpoint(&self, node_id: i32) -> Option<&Endpoint> {
        self.image.broker(node_id).filter(|broker| !broker.fenced)?.endpoint(self.listener)
    }

    /// -1 unless clients can reach the leader.
    pub fn leader(&self, partition: &Partition) -> BrokerId {
        BrokerId(self.endpoint(partition.leader).map_or(-1, |_| partition.leader))
    }

    pub fn offline(&self, partition: &Partition) -> Vec<BrokerId> {
        partition.replicas.iter().copied().filter(|&id| self.endpoint(id).is_none()).map(BrokerId).collect()
    }

    /// Where clients are to send admin requests, which any broker takes. As in Kafka, it need not be a controller.
    pub fn controller(&self) -> BrokerId {
        let best = self.serving().min_by_key(|(broker, _)| (broker.stopping, broker.id != self.own_id));
        BrokerId(best.map_or(-1, |(broker, _)| broker.id))
    }
}
