//! A voter comes back with an older copy of its disk.

use super::{create_everywhere, wait_for_topic};
use crate::support::{DEFAULTS, Nodes};

/// Only node 2 still has the topic `later`, which it committed together with node 1.
fn with_one_full_copy(knows_of_later_run: bool) -> Nodes {
    let mut nodes = Nodes::start(3, DEFAULTS);
    nodes.stop(1);
    nodes.take_snapshot(1);
    if knows_of_later_run {
        nodes.start_all();
        nodes.stop(3);
    } else {
        nodes.stop(3);
        nodes.restart(1);
    }
    create_everywhere(&nodes, "later");
    [1, 2].into_iter().for_each(|id| nodes.kill(id));
    nodes.restore_snapshot(1);
    nodes
}

#[test]
fn a_follower_that_has_gone_back_gets_the_log_again() {
    let mut nodes = Nodes::start(3, DEFAULTS);
    let follower = nodes.controller() % 3 + 1;
    nodes.stop(follower);
    nodes.take_snapshot(follower);
    nodes.start_all();
    create_everywhere(&nodes, "later");
    nodes.kill(follower);
    nodes.restore_snapshot(follower);
    nodes.start_all();
    wait_for_topic(&nodes, "later");
}

#[test]
fn of_voters_that_start_together_one_with_all_committed_entries_leads() {
    let mut nodes = with_one_full_copy(false);
    nodes.start_all();
    wait_for_topic(&nodes, "later");
}

#[test]
fn a_voter_that_is_known_to_have_gone_back_makes_no_majority() {
    let mut nodes = with_one_full_copy(true);
    [1, 3].into_iter().for_each(|id| nodes.launch(id));
    nodes.process(3).wait_for_log("node 1 was restored from an older copy");
    nodes.start_all();
    wait_for_topic(&nodes, "later");
}
