//! Logs that have gone different ways.

use spool_metadata::Election;

use super::*;
use crate::replica::replication::{Mismatch, mismatch};

/// KIP-101.
#[test]
fn a_follower_that_restarts_with_an_old_watermark_keeps_its_records() {
    let mut story = Story::new(&[1, 2], 2);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
    story.kill(2);
    story.cut_off(2, 1);
    story.restart(2);
    assert_eq!((story.bounds(2).end, story.bounds(2).durable), (Offset(0), Offset(2)));
    story.kill(1);
    story.run(LONG);
    assert_eq!((story.partition().leader, story.bounds(2).durable), (2, Offset(2)));
    story.expect_recovery_with(2);
}

/// KIP-279.
#[test]
fn logs_end_identical_when_a_followers_last_epoch_never_existed_on_the_leader() {
    let mut story = Story::new(&[1, 2], 1);
    let id = story.id;
    story.cut_off(2, 1);
    story.cut_off(1, 2);
    for (leader, next) in [(1, 2), (2, 1)] {
        assert_eq!(story.write_and_wait(leader), None);
        story
            .change(|draft| draft.reassign(id, vec![next, leader], true).and(draft.elect(id, Election::Preferred)))
            .unwrap();
        story.run(MOMENT);
    }
    assert_eq!(story.write_and_wait(1), None);
    let epochs = |story: &Story, node_id| {
        Vec::from_iter(story.replica(node_id).log.from(Offset(0)).iter().map(|it| it.leader_epoch))
    };
    assert_eq!([epochs(&story, 1), epochs(&story, 2)], [vec![0, 0, 2], vec![0, 1]]);
    story.heal();
    story.run(LONG);
    assert_eq!(epochs(&story, 2), [0, 0, 2]);
    story.expect_recovery_with(3);
}

#[test]
fn what_a_follower_fetched_before_the_leader_synced_it_is_not_mistaken_for_later_records() {
    let mut story = Story::new(&[1, 2], 1);
    story.node(1).disk_speed = 0;
    assert_eq!(story.write_and_wait(1), None);
    assert_eq!((story.bounds(1).durable, story.bounds(2).durable), (Offset(1), Offset(2)));
    story.kill(2);
    story.crash(1, false);
    story.node(1).disk_speed = 1000;
    story.restart(1);
    story.run(LONG);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
    story.expect_recovery_with(2);
}

/// KIP-320.
#[test]
fn a_fetch_from_an_earlier_leader_epoch_counts_for_nothing() {
    let mut story = Story::new(&[1, 2, 3], 1);
    let id = story.id;
    story.net.cuts.push((Address::Quorum, Address::Broker(2)));
    story.change(|draft| draft.reassign(id, vec![1, 2], true)).unwrap();
    story.run(MOMENT);
    let write = story.write(1);
    story.run(MOMENT);
    assert_eq!((story.answer(write), story.bounds(2).appended), (None, Offset(1)));

    story.net.hold(|envelope| matches!(envelope.message, Message::Fetched(_, _, Err(FencedLeaderEpoch))));
    story.until("the follower is told", |world| world.net.held() > 0);
    story.expect_recovery_with(2);
}

/// KIP-320.
#[test]
fn a_consumer_past_the_truncation_of_an_unclean_election_is_told_where_the_logs_part() {
    let mut story = Story::new(&[1, 2], 1);
    let id = story.id;
    story.kill(2);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
    let (position, last_epoch) = (story.bounds(1).end, story.replica(1).log.last_epoch());
    story.kill(1);
    story.restart(2);
    story.run(LONG);
    assert_eq!(story.partition().leader, NO_LEADER);

    story.change(|draft| draft.elect(id, Election::Unclean)).unwrap();
    story.ledger.forget_from(id, Offset(1));
    story.run(MOMENT);
    assert_eq!([story.write_and_wait(2), story.write_and_wait(2)], [1, 2].map(|offset| Some(Ok(Offset(offset)))));
    let told = mismatch(position, last_epoch, &story.bounds(2), |epoch| story.replica(2).log.end_of_epoch(epoch));
    assert_eq!(told, Some(Mismatch::Diverges { epoch: 0, end: Offset(1) }));
    story.expect_recovery_with(3);
}
