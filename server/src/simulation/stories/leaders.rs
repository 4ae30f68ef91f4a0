//! Leaders that die, stall or lose their disks.

use spool_metadata::Election;

use super::*;

/// KIP-966.
#[test]
fn nobody_truncates_to_a_last_leader_that_comes_back_empty() {
    let mut story = Story::new(&[1, 2, 3], 2);
    story.kill(3);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
    story.kill(2);
    story.lose_disk(1);
    story.restart(1);
    story.restart(3);
    story.run(LONG);
    assert_eq!((story.partition().leader, story.bounds(3).durable), (NO_LEADER, Offset(1)));
    story.restart(2);
    story.run(MOMENT);
    assert_eq!(story.partition().leader, 2);
    story.expect_recovery_with(2);
}

/// KIP-207.
#[test]
fn a_new_leader_reports_no_latest_offset_until_its_watermark_reaches_its_own_epoch() {
    let mut story = Story::new(&[1, 2, 3], 1);
    story.cut_off(3, 1);
    let write = story.write(1);
    story.run(MOMENT);
    // Broker 2 has the record, and never hears that it is committed.
    story.network().cut(1, 2);
    story.network().heal(3, 1);
    story.run(MOMENT);
    assert_eq!((story.answer(write), story.latest_offset(1)), (Some(Ok(Offset(1))), Ok(Offset(2))));
    story.cut_off(3, 2);
    story.kill(1);
    assert_eq!(
        (story.partition().leader, story.bounds(2).high_watermark, story.latest_offset(2)),
        (2, Offset(1), Err(OffsetNotAvailable))
    );
    story.heal();
    story.run(LONG);
    assert_eq!(story.latest_offset(2), Ok(Offset(2)));
    story.expect_recovery_with(2);
}

#[test]
fn a_leader_paused_beyond_its_session_acknowledges_nothing_and_then_serves_again() {
    let mut story = Story::new(&[1, 2], 1);
    story.scheduler.pause(1);
    story.network().cut(QUORUM, 1);
    let stale = story.write(1);
    story.run(LONG - 2 * MOMENT);
    assert_eq!(story.write_and_wait(2), Some(Ok(Offset(1))));

    // It still takes itself for the leader, and tries to shrink the ISR to itself.
    story.scheduler.resume(1);
    story.run(LONG);
    assert_eq!((story.bounds(1).log_end_offset, story.answer(stale)), (Offset(2), None));
    assert_eq!((story.partition().leader, &story.partition().isr[..]), (2, &[2][..]));
    story.heal();
    story.run(LONG);
    assert_eq!(story.answer(stale), Some(Err(NotLeaderOrFollower)));
    story.expect_recovery_with(2);
}

#[test]
fn a_write_of_unknown_outcome_is_to_be_retried_and_is_then_there_once() {
    let mut story = Story::new(&[1, 2, 3], 1);
    story.cut_off(3, 1);
    let write = story.write(1);
    story.run(MOMENT);
    story.quorum.report_closed_port(1);
    story.run(MOMENT);
    assert!(story.answer(write).unwrap().unwrap_err().is_retriable());
    assert_eq!((story.partition().leader, story.bounds(2).durable), (2, Offset(2)));

    story.try_again(write, 2);
    story.run(LONG);
    assert_eq!(story.answer(write), Some(Ok(Offset(1))));
    story.expect_recovery_with(2);
}

#[test]
fn without_a_quorum_writes_go_on_for_as_long_as_the_isr_is_whole() {
    let mut story = Story::new(&[1, 2], 1);
    story.quorum.set_has_leader(false);
    story.run(LONG);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
    story.crash(2);
    let write = story.write(1);
    story.run(LONG);
    assert_eq!(story.answer(write), None);
    story.expect_recovery_with(3);
}

#[test]
fn a_cancelled_move_does_not_leave_the_records_with_one_log_that_has_failed() {
    let mut story = Story::new(&[1, 2], 2);
    let id = story.id;
    story.kill(2);
    story.quorum.change(|draft| draft.reassign(id, vec![3, 2], true)).unwrap();
    story.until("the new replica is in sync", |cluster| cluster.about(id).isr.contains(&3));
    story.run(MOMENT);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));

    // The controller does not know of this yet.
    story.fail_log(1);
    let cancelled = story.quorum.change(|draft| draft.cancel_reassignment(id));
    story.expect_recovery_with(2);
    assert_eq!(cancelled.unwrap_err().error, InvalidReplicaAssignment);
}

#[test]
fn a_leader_whose_uncommitted_records_are_damaged_gives_way_to_a_shorter_log() {
    let mut story = Story::new(&[1, 2], 2);
    story.cut_off(2, 1);
    let write = story.write(1);
    story.run(MOMENT);
    story.machine(1).ask_to_stop();
    story.crash(2);
    story.run(3 * LONG);
    assert_ne!(story.answer(write), Some(Ok(Offset(1))));
    let disk = story.machine(1).volume.disk.clone();
    let segment = disk.paths(".log").remove(0);
    disk.flip_bit(&segment, disk.contents(&segment).iter().rposition(|&byte| byte == b'I').unwrap());
    story.expect_recovery_with(1);
}

#[test]
fn a_deposed_leader_does_not_tell_a_producer_that_its_batch_is_out_of_order() {
    let mut story = Story::new(&[1, 2], 1);
    story.network().cut(1, QUORUM);
    story.network().cut(QUORUM, 1);
    story.run(LONG);
    let write = |node_id, base_sequence| {
        let record = Record { key: "key".into(), value: Some(Writer::Idempotent(0).value(base_sequence as u32)) };
        let producer = BatchProducer { id: 0, epoch: 0, base_sequence };
        story.scheduler.finish(story.clients.client(&story).write(node_id, TOPIC, &record, producer))
    };
    assert_eq!([write(2, 1), write(1, 2), write(2, 2)], [Ok(1), Err(NotLeaderOrFollower), Ok(2)]);
    assert_eq!(write(2, 4), Err(OutOfOrderSequenceNumber));
    story.expect_recovery_with(3);
}

#[test]
fn a_replica_that_is_elected_for_its_longer_log_does_not_bring_back_deleted_records() {
    let mut story = Story::new(&[1, 2], 1);
    story.cut_off(2, 1);
    assert_eq!(story.write_and_wait(1), None);
    story.kill(1);
    story.clients.ledger.borrow_mut().positions.insert(Writer::Idempotent(0), 1);
    assert_eq!(story.scheduler.finish(story.clients.client(&story).delete_records(TOPIC)), Ok(()));
    story.kill(2);
    story.restart(1);
    story.restart(2);
    story.run(MOMENT);
    assert_eq!((story.partition().leader, story.bounds(1).start), (1, Offset(1)));
    story.expect_recovery_with(1);
}

#[test]
fn a_leader_that_moves_away_during_a_disk_read_sends_its_readers_on_and_resets_nobody() {
    for searches_by_time in [false, true] {
        let mut story = Story::new(&[1, 2], 1);
        let (id, answer) = (story.id, Rc::new(Cell::new(None)));
        // After a restart the record is only on the disk.
        story.kill(1);
        story.restart(1);
        story.run(LONG);
        story.quorum.change(|draft| draft.elect(id, Election::Preferred)).unwrap();
        story.run(MOMENT);
        story.machine(1).volume.disk.inject(Effect::Hold, |op, _| op == Op::Read);
        let answered = answer.clone();
        story.clients.spawn(&story, async move |client| {
            client.timeout = 10 * LONG;
            let code = if searches_by_time {
                client.list_offset(1, TOPIC, 0).await.err().map_or(0, |error| error.code())
            } else {
                let response = client.send(1, 12, &fetch_request(TOPIC, FetchPartition::default())).await;
                response.unwrap().responses[0].partitions[0].error_code
            };
            answered.set(Some(code));
        });
        story.run(MOMENT);
        story.quorum.change(|draft| draft.reassign(id, vec![2], true)).unwrap();
        story.run(MOMENT);
        assert_eq!(answer.get(), None);
        story.heal();
        story.run(MOMENT);
        assert_eq!(answer.get(), Some(NotLeaderOrFollower.code()));
        story.expect_recovery_with(1);
    }
}
