//! Moving partitions and removing brokers, as far as one broker can show them.

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::*;

use super::{Probe, TIMEOUT_MS};

pub fn alter_partition_reassignments(probe: &mut Probe) {
    let (topic, missing) = (probe.topic("a", 1, &[]).name, probe.name("missing"));
    let own = probe.send(0, DescribeClusterRequest::default()).brokers[0].broker_id;
    let moving = |name: &TopicName, partition_index, replicas| {
        let partitions = vec![make!(ReassignablePartition { partition_index, replicas })];
        let topics = vec![make!(ReassignableTopic { name: name.clone(), partitions })];
        make!(AlterPartitionReassignmentsRequest { topics, timeout_ms: TIMEOUT_MS })
    };
    probe.ask("where it is", moving(&topic, 0, Some(vec![own])));
    probe.ask("nothing to cancel", moving(&topic, 0, None));
    probe.ask("unknown broker", moving(&topic, 0, Some(vec![BrokerId(77)])));
    probe.ask("a broker twice", moving(&topic, 0, Some(vec![own, own])));
    probe.ask("no broker", moving(&topic, 0, Some(Vec::new())));
    probe.ask("missing partition", moving(&topic, 7, Some(vec![own])));
    probe.ask("missing topic", moving(&missing, 0, Some(vec![own])));
    if probe.version >= 1 {
        probe.ask("same factor", moving(&topic, 0, Some(vec![own])).with_allow_replication_factor_change(false));
    }
}

pub fn list_partition_reassignments(probe: &mut Probe) {
    probe.ask("all", make!(ListPartitionReassignmentsRequest { topics: None }));
    let topic = make!(ListPartitionReassignmentsTopics { name: probe.name("missing"), partition_indexes: vec![0] });
    probe.ask("missing topic", make!(ListPartitionReassignmentsRequest { topics: Some(vec![topic]) }));
}

pub fn unregister_broker(probe: &mut Probe) {
    probe.ask("unknown broker", make!(UnregisterBrokerRequest { broker_id: BrokerId(77) }));
}
