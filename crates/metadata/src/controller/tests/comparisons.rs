//! Who leads a partition that has lost its leader and its whole ISR.

use super::*;
use crate::cluster::LogTrust::{self, InSync, Offline, Restarted, Suspect};
use crate::cluster::{FeatureLevel, LogReport};

/// The epoch of the last record, the log end offset and the high watermark.
type Log = (i32, i64, i64);

impl Cluster {
    /// Brokers 1, 2 and 3 have died in that order. With a minimum of 2, the last two are eligible.
    fn after_outage(configs: &[(&str, &str)]) -> Self {
        let mut cluster = Self::at_level_two();
        cluster.create_chat(&[1, 2, 3], configs);
        [1, 2, 3].into_iter().for_each(|node_id| cluster.kill(node_id));
        cluster
    }

    pub(super) fn at_level_two() -> Self {
        let mut cluster = Self::of(5, &[]);
        cluster.change(|draft| draft.set_level(FeatureLevel::V2));
        cluster
    }

    /// Starts the broker unless it runs, and returns the leader after its report.
    fn report(&mut self, node_id: i32, (last_epoch, log_end_offset, high_watermark): Log, trust: LogTrust) -> i32 {
        if !self.running.contains(&node_id) {
            self.start(node_id);
        }
        let leader_epoch = self.chat().leader_epoch;
        let reports = vec![LogReport {
            id: CHAT,
            leader_epoch,
            last_epoch,
            log_start_offset: 0,
            log_end_offset,
            high_watermark,
            trust,
        }];
        self.ask(Request::ReportLogs { node_id, epoch: self.epoch(node_id), reports }).unwrap();
        self.chat().leader
    }
}

#[test]
fn the_longest_log_leads_once_all_have_reported() {
    for longest in [1, 2, 3] {
        let mut cluster = Cluster::after_outage(MIN_TWO);
        let log = |node_id| (0, if node_id == longest { 60 } else { 30 }, 30);
        let leaders = [3, 2, 1].map(|node_id| cluster.report(node_id, log(node_id), Restarted));
        assert_eq!(leaders, [NO_LEADER, NO_LEADER, longest]);
        assert_eq!(cluster.chat().unclean_epoch, 0);
    }
}

#[test]
fn a_replica_that_is_down_is_awaited_for_a_session_and_one_that_is_recovering_for_longer() {
    for (is_recovering, sessions) in [(false, 1), (true, 10)] {
        let mut cluster = Cluster::after_outage(MIN_TWO);
        if is_recovering {
            cluster.start(3);
        }
        cluster.report(2, (0, 30, 30), Restarted);
        cluster.pass(sessions * SESSION - BEAT);
        assert_eq!(cluster.report(2, (0, 30, 30), Restarted), NO_LEADER);
        cluster.pass(BEAT);
        assert_eq!(cluster.report(2, (0, 30, 30), Restarted), 2);
    }
}

#[test]
fn a_replica_that_has_run_throughout_takes_over_at_once() {
    let mut cluster = Cluster::at_level_two();
    cluster.create_chat(&[1, 2, 3], MIN_TWO);
    cluster.kill(3);
    cluster.propose(&[1]).unwrap();
    cluster.kill(1);
    assert_eq!(cluster.report(2, (0, 30, 20), InSync), 2);
}

#[test]
fn a_log_that_dropped_bytes_does_not_lead_until_it_has_been_compared() {
    let mut cluster = Cluster::after_outage(MIN_TWO);
    cluster.report(3, (0, 29, 20), Suspect);
    cluster.pass(20 * SESSION);
    assert_eq!(cluster.report(3, (0, 29, 20), Suspect), NO_LEADER);
    assert_eq!(cluster.report(1, (0, 30, 20), Restarted), 1);
}

#[test]
fn a_holder_that_lacks_what_another_knows_to_be_committed_waits_for_the_other_holders() {
    let mut cluster = Cluster::after_outage(MIN_TWO);
    cluster.report(3, (0, 30, 30), Restarted);
    cluster.report(1, (1, 50, 50), Restarted);
    cluster.pass(20 * SESSION);
    assert_eq!(cluster.report(1, (1, 50, 50), Restarted), NO_LEADER);
    cluster.report(2, (1, 60, 55), Restarted);
    assert_eq!(cluster.state(), (2, vec![2], vec![]));
}

#[test]
fn a_later_epoch_that_was_never_committed_does_not_outrank_a_holder() {
    let mut cluster = Cluster::after_outage(MIN_TWO);
    cluster.report(1, (2, 11, 10), Restarted);
    cluster.report(3, (1, 11, 10), Restarted);
    assert_eq!(cluster.report(2, (1, 11, 10), Restarted), 2);
}

#[test]
fn another_replica_stands_in_for_an_offline_holder_only_if_it_reaches_as_far() {
    for (log_end_offset, leader) in [(60, 1), (59, NO_LEADER)] {
        let mut cluster = Cluster::after_outage(&[]);
        cluster.report(3, (0, 60, 0), Offline);
        cluster.report(2, (0, 30, 30), Restarted);
        assert_eq!(cluster.report(1, (0, log_end_offset, 30), Restarted), leader);
    }
}

#[test]
fn a_report_of_an_earlier_process_counts_for_nothing() {
    let mut cluster = Cluster::after_outage(MIN_TWO);
    cluster.report(3, (0, 60, 30), Restarted);
    cluster.start(3);
    cluster.report(1, (0, 30, 30), Restarted);
    assert_eq!(cluster.report(2, (0, 40, 30), Restarted), NO_LEADER);
    assert_eq!(cluster.report(3, (0, 35, 30), Restarted), 2);
}

#[test]
fn an_unclean_election_takes_the_most_complete_log_and_leaves_its_mark() {
    let mut cluster = Cluster::after_outage(&[("unclean.leader.election.enable", "true")]);
    cluster.start(2);
    assert_eq!(cluster.report(1, (0, 10, 10), Restarted), NO_LEADER);
    assert_eq!(cluster.report(2, (1, 20, 20), Restarted), 2);
    assert_eq!(cluster.chat().unclean_epoch, cluster.chat().leader_epoch);
}

#[test]
fn a_restored_node_stops_counting_unless_no_other_does() {
    let mut cluster = Cluster::after_outage(MIN_TWO);
    for (node_id, eligible) in [(3, [2]), (2, [2])] {
        let earlier = cluster.epoch(node_id) - 1;
        cluster.start_as(node_id, |process| process.last_broker_epoch = Some(earlier));
        assert_eq!(cluster.chat().eligible, eligible);
    }
    cluster.report(2, (0, 30, 30), Restarted);
    cluster.pass(20 * SESSION);
    assert_eq!(cluster.report(2, (0, 30, 30), Restarted), NO_LEADER);
}

#[test]
fn a_sick_replica_leaves_the_isr_in_a_new_leader_epoch_unless_it_is_the_last() {
    let mut cluster = Cluster::at_level_two();
    cluster.create_chat(&[1, 2, 3], MIN_TWO);
    let steps = [(1, (2, vec![2, 3], vec![]), 1), (3, (2, vec![2], vec![3]), 2), (2, (2, vec![2], vec![3]), 2)];
    for (node_id, state, leader_epoch) in steps {
        let (epoch, partitions) = (cluster.epoch(node_id), vec![(CHAT.topic, 0)]);
        cluster.ask(Request::ReplicasSick { node_id, epoch, partitions }).unwrap();
        assert_eq!((cluster.state(), cluster.chat().leader_epoch), (state, leader_epoch));
    }
}
