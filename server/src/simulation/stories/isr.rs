//! Followers that leave the ISR, and want to come back.

use super::*;

/// Broker 2 has left the ISR and caught up again. Its leader's request to take it back has yet to arrive.
fn with_a_held_proposal() -> Story {
    let mut story = Story::new(&[1, 2], 1);
    story.kill(2);
    story.hold_proposals(true);
    story.restart(2);
    story.until("it is proposed", has_held_proposal);
    story
}

/// KIP-497.
#[test]
fn the_watermark_waits_for_a_follower_until_its_removal_is_committed() {
    let mut story = Story::new(&[1, 2, 3], 1);
    story.hold_proposals(true);
    story.cut_off(3, 1);
    let write = story.write(1);
    story.run(LONG);
    assert!(has_held_proposal(&story) && story.answer(write).is_none());

    // No write or fetch need follow for the one that waits to complete.
    story.cut_off(2, 1);
    story.hold_proposals(false);
    story.run(MOMENT);
    assert_eq!((story.answer(write), &story.partition().isr[..]), (Some(Ok(Offset(1))), &[1, 2][..]));
    story.expect_recovery_with(2);
}

/// KIP-497.
#[test]
fn the_watermark_waits_for_a_follower_from_the_moment_that_it_is_proposed() {
    let mut story = with_a_held_proposal();
    story.cut_off(2, 1);
    let write = story.write(1);
    story.run(LONG);
    assert_eq!((story.answer(write), &story.partition().isr[..]), (None, &[1][..]));

    story.crash(1);
    story.hold_proposals(false);
    story.run(LONG);
    assert_eq!(story.partition().leader, 2);
    story.expect_recovery_with(1);
}

/// KIP-497.
#[test]
fn a_proposal_that_is_refused_holds_nothing_up_for_long() {
    let mut story = with_a_held_proposal();
    story.kill(2);
    let write = story.write(1);
    story.run(MOMENT);
    assert_eq!(story.answer(write), None);
    story.hold_proposals(false);
    story.run(LONG);
    assert_eq!((story.answer(write), &story.partition().isr[..]), (Some(Ok(Offset(1))), &[1][..]));
    story.expect_recovery_with(2);
}

/// KIP-841.
#[test]
fn a_fenced_or_stopping_follower_stays_out_of_the_isr_though_it_keeps_up() {
    for is_stopping in [false, true] {
        let mut story = Story::new(&[1, 2], 1);
        // It never hears that it may stop, or is never heard.
        if is_stopping {
            story.network().cut(QUORUM, 2);
            story.machine(2).ask_to_stop();
        } else {
            story.network().cut(2, QUORUM);
        }
        story.run(LONG);
        assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
        story.run(LONG / 2);
        assert_eq!((story.bounds(2).durable, &story.partition().isr[..]), (Offset(2), &[1][..]));
        story.expect_recovery_with(2);
    }
}

/// KIP-903.
#[test]
fn a_delayed_proposal_does_not_bring_in_a_broker_whose_disk_has_since_been_lost() {
    let mut story = with_a_held_proposal();
    story.lose_disk(2);
    story.cut_off(2, 1);
    story.restart(2);
    story.crash(1);
    story.hold_proposals(false);
    story.run(LONG);
    assert_eq!((story.partition().leader, story.bounds(2).log_end_offset), (NO_LEADER, Offset(0)));
    story.expect_recovery_with(1);
}

#[test]
fn a_damaged_log_is_emptied_and_copied_again_before_it_counts() {
    let mut story = Story::new(&[1, 2], 2);
    story.cut_off(1, 2);
    story.fail_log(1);
    story.run(LONG);
    assert_eq!((&story.partition().isr[..], story.bounds(1).log_end_offset), (&[2][..], Offset(0)));
    story.kill(2);
    assert_eq!(story.partition().leader, NO_LEADER);
    story.expect_recovery_with(1);
}

#[test]
fn below_the_minimum_isr_a_write_is_refused_and_nothing_commits() {
    let mut story = Story::new(&[1, 2, 3], 2);
    story.kill(3);
    assert_eq!(story.write_and_wait(1), Some(Ok(Offset(1))));
    story.cut_off(2, 1);
    let waiting = story.write(1);
    story.run(LONG);
    assert_eq!(story.answer(waiting), Some(Err(NotEnoughReplicasAfterAppend)));
    assert_eq!(story.write_and_wait(1), Some(Err(NotEnoughReplicas)));
    assert_eq!((story.bounds(1).high_watermark, story.bounds(1).log_end_offset), (Offset(2), Offset(3)));
    story.expect_recovery_with(3);
}

#[test]
fn writes_that_wait_for_a_dead_follower_complete_when_it_is_fenced() {
    let mut story = Story::new(&[1, 2], 1);
    story.crash(2);
    let writes = [(); 2].map(|()| {
        let write = story.write(1);
        story.run(MOMENT);
        write
    });
    assert_eq!(writes.map(|write| story.answer(write)), [None; 2]);
    story.run(LONG);
    assert_eq!(writes.map(|write| story.answer(write)), [1, 2].map(|offset| Some(Ok(Offset(offset)))));
    story.expect_recovery_with(3);
}
