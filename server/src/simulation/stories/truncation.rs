//! Logs that have gone different ways.

use spool_metadata::Election;

use super::*;

/// KIP-101.
#[test]
fn a_follower_that_restarts_with_an_old_watermark_keeps_its_records() {
    let mut story = Story::new(&[1, 2], 2);
    let write = story.write(1);
    let answer = story.writes[write.0].clone();
    story.until("it is acknowledged", |_| answer.get() == Some(Ok(Offset(1))));
    story.kill(2);
    story.cut_off(2, 1);
    story.restart(2);
    assert_eq!((story.bounds(2).high_watermark, story.bounds(2).durable), (Offset(1), Offset(2)));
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
            .quorum
            .change(|draft| draft.reassign(id, vec![next, leader], true).and(draft.elect(id, Election::Preferred)))
            .unwrap();
        story.run(MOMENT);
    }
    assert_eq!(story.write_and_wait(1), None);
    let epochs = |story: &Story, node_id| {
        Vec::from_iter(
            (0..story.bounds(node_id).log_end_offset.0)
                .filter_map(|it| story.replica(node_id).log.epoch_at(Offset(it))),
        )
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
    story.machine(1).volume.disk.inject(Effect::Hold, |op, _| op == Op::Write);
    assert_eq!(story.write_and_wait(1), None);
    assert_eq!((story.bounds(1).durable, story.bounds(2).durable), (Offset(1), Offset(2)));
    story.kill(2);
    // A loss of power would leave it to chance whether the held write lands.
    let without_held_write = story.machine(1).volume.snapshot();
    story.machine(1).replace_volume(without_held_write);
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
    story.network().cut(QUORUM, 2);
    story.quorum.change(|draft| draft.reassign(id, vec![1, 2], true)).unwrap();
    story.run(MOMENT);
    let write = story.write(1);
    story.run(MOMENT);
    assert_eq!((story.answer(write), story.bounds(2).log_end_offset), (None, Offset(1)));

    let told = story.fetch(1, FetchPartition::default().with_current_leader_epoch(story.replica(2).leader_epoch));
    assert_eq!(told.error_code, FencedLeaderEpoch.code());
    story.expect_recovery_with(2);
}

/// KIP-320.
#[test]
fn a_consumer_past_the_truncation_of_an_unclean_election_is_told_where_the_logs_part() {
    let mut story = Story::new(&[1, 2], 1);
    let id = story.id;
    story.kill(2);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
    let (position, last_epoch) = (story.bounds(1).high_watermark, story.replica(1).log.last_epoch().unwrap());
    story.kill(1);
    story.restart(2);
    story.run(LONG);
    assert_eq!(story.partition().leader, NO_LEADER);

    story.quorum.change(|draft| draft.elect(id, Election::Unclean)).unwrap();
    story.clients.ledger.borrow_mut().committed.remove(&(TOPIC, 1));
    story.run(MOMENT);
    assert_eq!([story.write_and_wait(2), story.write_and_wait(2)], [1, 2].map(|offset| Some(Ok(Offset(offset)))));
    let position = FetchPartition::default().with_fetch_offset(position.0).with_last_fetched_epoch(last_epoch);
    let told = story.fetch(2, position).diverging_epoch;
    assert_eq!((told.epoch, told.end_offset), (0, 1));
    story.expect_recovery_with(3);
}

#[test]
fn a_follower_that_truncates_learns_of_a_deletion_though_nothing_more_is_written() {
    let mut story = Story::new(&[1, 2], 1);
    story.cut_off(2, 1);
    assert_eq!(story.write_and_wait(1), None);
    story.kill(1);
    story.network().heal(2, 1);
    story.clients.ledger.borrow_mut().positions.insert(Writer::Idempotent(0), 1);
    assert_eq!(story.scheduler.finish(story.clients.client(&story).delete_records(TOPIC)), Ok(()));

    story.restart(1);
    story.expect_recovery_with(0);
}

#[test]
fn a_follower_forgets_producers_whose_uncommitted_batches_lie_in_what_the_leader_has_deleted() {
    for uncommitted in [2, 3] {
        let mut story = Story::new(&[1, 2], 1);
        story.cut_off(2, 1);
        (0..uncommitted).for_each(|_| assert_eq!(story.write_and_wait(1), None));
        story.kill(1);
        story.network().heal(2, 1);
        assert_eq!([story.write_and_wait(2), story.write_and_wait(2)], [1, 2].map(|offset| Some(Ok(Offset(offset)))));
        story.clients.ledger.borrow_mut().positions.insert(Writer::Idempotent(0), 3);
        let mut client = story.clients.client(&story);
        assert_eq!(story.scheduler.finish(client.retry(async |client| client.delete_records(TOPIC).await)), Ok(()));
        assert_eq!(story.replica(2).log.end_of_epoch(0), None);

        story.restart(1);
        story.run(LONG);
        assert_eq!(story.partition().isr.len(), 2);
        assert!((1..=uncommitted).all(|producer_id| story.replica(1).log.producer(producer_id).is_none()));
        story.expect_recovery_with(0);
    }
}
