//! The metadata quorum, as real processes form it, change it and lose it.

mod failover;
mod forming;
mod restored;
mod slow_disks;
mod voters;

use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use uuid::Uuid;

use crate::support::{Nodes, Requests, eventually, wait_until};

fn ids(states: &[ReplicaState]) -> Vec<i32> {
    states.iter().map(|state| state.replica_id.0).collect()
}

#[track_caller]
fn wait_for_members(nodes: &Nodes, voters: &[i32], observers: &[i32]) {
    wait_until(&format!("the voters are {voters:?} and the observers {observers:?}"), || {
        let quorum = nodes.describe_quorum();
        ids(&quorum.current_voters) == voters && ids(&quorum.observers) == observers
    });
}

/// The directory id with which the node votes, or else observes.
#[track_caller]
fn directory_of(nodes: &Nodes, id: i32) -> Uuid {
    eventually("the node is a member", || {
        let quorum = nodes.describe_quorum();
        let state = quorum.current_voters.iter().chain(&quorum.observers).find(|state| state.replica_id == id);
        state.map(|state| state.replica_directory_id)
    })
}

#[track_caller]
fn wait_for_topic(nodes: &Nodes, name: &str) {
    for id in nodes.brokers() {
        wait_until(&format!("broker {id} knows {name}"), || {
            nodes.connect(id).topic_names().iter().any(|known| known == name)
        });
    }
}

/// Shows that the quorum commits, and that every running broker follows it.
#[track_caller]
fn create_everywhere(nodes: &Nodes, name: &str) {
    nodes.controller();
    nodes.connect(*nodes.brokers().last().unwrap()).create_topic(name, 1);
    wait_for_topic(nodes, name);
}
