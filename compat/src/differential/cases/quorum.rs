//! The metadata quorum. Its ids, offsets and times differ between any two clusters, so only its outline is compared.

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::*;
use spool_protocol::text;

use super::{Probe, TIMEOUT_MS};

pub fn describe_quorum(probe: &mut Probe) {
    let about = |name, partition_index| {
        let partitions = vec![make!(PartitionData { partition_index })];
        make!(DescribeQuorumRequest { topics: vec![make!(TopicData { topic_name: text(name), partitions })] })
    };
    probe.ask("another topic", about("other", 0));
    probe.ask("another partition", about("__cluster_metadata", 1));
    let quorum = probe.send(probe.version, about("__cluster_metadata", 0)).topics.remove(0).partitions.remove(0);
    let is_leader: Vec<bool> = quorum.current_voters.iter().map(|voter| voter.replica_id == quorum.leader_id).collect();
    probe.note("a quorum of one", &(quorum.error_code, is_leader, quorum.observers.len()));
}

pub fn add_raft_voter(probe: &mut Probe) {
    let request = make!(AddRaftVoterRequest { cluster_id: Some(text("other")), voter_id: 77, timeout_ms: TIMEOUT_MS });
    probe.ask("another cluster", request);
}

pub fn remove_raft_voter(probe: &mut Probe) {
    probe.ask("another cluster", make!(RemoveRaftVoterRequest { cluster_id: Some(text("other")), voter_id: 77 }));
}
