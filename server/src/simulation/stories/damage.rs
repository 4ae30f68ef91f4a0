//! Damage in records that another replica has deleted.

use super::*;
use crate::replica::replication::Repair;

/// Covers the scrub's wait after a start.
const SCRUBBED: Duration = Duration::from_secs(15);

/// Broker 1 alone has deleted the first two of three records, and follows broker 2, which holds all three.
fn after_unacknowledged_deletion(replicas: &[i32]) -> Story {
    let mut story = Story::with(replicas, &["spool.scrub.interval.ms=1000"], &[("min.insync.replicas", "1")]);
    assert_eq!([story.write_and_wait(1), story.write_and_wait(1)], [1, 2].map(|offset| Some(Ok(Offset(offset)))));
    replicas[1..].iter().for_each(|&follower| story.cut_off(follower as Host, 1));
    story.clients.ledger.borrow_mut().positions.insert(Writer::Idempotent(0), 2);
    assert!(story.scheduler.finish(story.clients.client(&story).delete_records(TOPIC)).is_err());
    story.kill(1);
    replicas[1..].iter().for_each(|&follower| story.network().heal(follower as Host, 1));
    story.restart(1);
    story.run(LONG);
    assert_eq!((story.partition().leader, story.partition().isr.len()), (2, replicas.len()));
    assert_eq!([1, 2].map(|node_id| story.bounds(node_id).start), [Offset(2), Offset(0)]);
    story
}

fn damage_first_record(story: &mut Story, node_id: i32) {
    story.scheduler.finish(story.replica(node_id).store.checkpoint()).unwrap();
    let disk = story.machine(node_id).volume.disk.clone();
    let segment = &disk.paths(".log")[0];
    let first_key = disk.contents(segment).windows(3).position(|bytes| bytes == b"key").unwrap();
    disk.rot(segment, first_key, 0);
    story.run(SCRUBBED);
}

#[test]
fn damaged_records_that_the_other_replicas_have_deleted_are_deleted_too() {
    let mut story = after_unacknowledged_deletion(&[1, 2]);
    damage_first_record(&mut story, 2);
    assert_eq!((story.bounds(2).start, story.replica(2).log.damaged_range()), (Offset(1), None));
    story.expect_recovery_with(1);
}

#[test]
fn damaged_records_are_not_deleted_while_an_absent_replica_may_have_them() {
    let mut story = after_unacknowledged_deletion(&[1, 2, 3]);
    story.kill(3);
    damage_first_record(&mut story, 2);
    assert_eq!(story.replica(2).repair(), Repair::Waiting);

    story.restart(3);
    story.run(LONG);
    assert_eq!((story.bounds(2).start, story.replica(2).log.damaged_range()), (Offset(0), None));
    story.expect_recovery_with(1);
}
