//! A damaged journal or checkpoint takes offline the logs that it may have hit, and no others.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use spool_engine::{Offset, StorageError};

use crate::world::{Rig, batch, partition};

const LOGS: usize = 8;

/// Two slots. Logs 1, 2, 5 and 6 have the first.
fn two_slots(seed: u64) -> Rig {
    let mut rig = Rig::new(seed);
    (rig.slots, rig.replicas) = (2, (0..LOGS).map(partition).collect());
    rig.start().unwrap();
    rig
}

/// One commit of one block each.
fn write(rig: &Rig, logs: &[usize]) {
    logs.iter().for_each(|&number| drop(rig.commit(partition(number), batch(1, 100))));
}

fn offline(rig: &Rig) -> Vec<usize> {
    (0..LOGS).filter(|&number| rig.log(partition(number)).1.bounds().is_err()).collect()
}

/// They stay offline over crashes and checkpoints, and each comes back by a reset. Returns the position in `file` that
/// their error names.
#[track_caller]
fn assert_offline(mut rig: Rig, file: &str, expected: &[usize]) -> u64 {
    let damaged = rig.disk.contents(Path::new(file));
    for takes_checkpoint in [false, true, false] {
        rig.crash();
        assert_eq!(offline(&rig), expected);
        if takes_checkpoint {
            rig.checkpoint();
        }
    }
    let [copy] = &rig.disk.paths(".damaged")[..] else { panic!("not one copy was kept") };
    assert!(rig.disk.contents(copy).starts_with(&damaged));
    let fault = rig.log(partition(*expected.last().unwrap())).1.bounds().unwrap_err();
    let StorageError::Damaged { path, position, .. } = fault else { panic!("{fault}") };
    assert_eq!(path, Path::new(file));
    for &number in expected {
        let (store, log) = rig.log(partition(number));
        rig.scheduler.finish(store.reset(&log, Offset(0))).unwrap();
    }
    write(&rig, expected);
    rig.crash();
    assert!(expected.iter().all(|&number| rig.read_all(partition(number)).len() == 1));
    position
}

#[test]
fn a_damaged_commit_takes_offline_the_logs_that_may_have_been_in_it() {
    for position in [0, 20, 100] {
        let mut rig = two_slots(0);
        write(&rig, &[0, 3, 4, 7, 1, 2, 6, 2]);
        rig.lose_power();
        rig.disk.flip_bit(Path::new(Rig::JOURNAL), 2 * 4096 + position);
        // The commit was the only trace of 6, so it may have been of 5 too. A later one shows that 2 lacks nothing.
        assert_eq!(assert_offline(rig, Rig::JOURNAL, &[1, 5, 6]), 2 * 4096);
    }
}

#[test]
fn a_journal_that_ends_before_its_checkpoint_takes_its_logs_offline() {
    let mut rig = two_slots(0);
    write(&rig, &[0, 1, 2, 3, 4, 5, 6, 7]);
    rig.checkpoint();
    write(&rig, &[1]);
    rig.lose_power();
    rig.disk.cut_short(Path::new(Rig::JOURNAL), 5000);
    assert_offline(rig, Rig::JOURNAL, &[1, 2, 5, 6]);
}

#[test]
fn a_journal_that_is_shortened_anywhere_in_its_commits_takes_its_logs_offline() {
    // Between commits, within a header, and in the first and the second block of the last commit.
    for length in [0, 10, 4096, 4096 + 30, 2 * 4096, 2 * 4096 + 500, 3 * 4096, 3 * 4096 + 500] {
        let mut rig = two_slots(0);
        write(&rig, &[0, 3, 4, 7, 1, 2]);
        rig.commit(partition(6), batch(1, 5000));
        rig.lose_power();
        rig.disk.cut_short(Path::new(Rig::JOURNAL), length);
        assert_eq!(assert_offline(rig, Rig::JOURNAL, &[1, 2, 5, 6]), length as u64);
    }
}

#[test]
fn a_damaged_checkpoint_takes_its_slots_logs_offline_and_the_base_checkpoint_all() {
    for (file, expected) in [(Rig::CHECKPOINT, &[1, 2, 5, 6][..]), (Rig::BASE_CHECKPOINT, &[0, 1, 2, 3, 4, 5, 6, 7])] {
        for (position, is_cut) in [(0, true), (30, true), (0, false), (14, false), (16, false), (30, false)] {
            let mut rig = two_slots(0);
            write(&rig, &[0, 1, 2, 3, 4, 7]);
            rig.close();
            if is_cut {
                rig.disk.cut_short(Path::new(file), position)
            } else {
                rig.disk.flip_bit(Path::new(file), position)
            }
            assert_offline(rig, file, expected);
        }
    }
}

#[test]
fn no_log_that_is_served_after_damage_lacks_an_acknowledged_record() {
    let (mut spared, mut hit) = (0, 0);
    for seed in 0..250 {
        let (mut rig, mut random, mut stored) = (two_slots(seed), Rng::with_seed(seed), vec![Vec::new(); LOGS]);
        for mark in 0..random.u8(..60) {
            let (number, bytes) = (random.usize(..LOGS), if random.u8(..6) == 0 { 9000 } else { 100 });
            stored[number].push(rig.commit(partition(number), batch(mark, bytes)));
            match random.u8(..30) {
                0 => rig.crash(),
                1 => rig.checkpoint(),
                _ => {}
            }
        }
        // Damage to a journal's last commit looks like a torn write, so that one is of a log that is not checked.
        write(&rig, &[9]);
        rig.lose_power();
        let path = Path::new(
            random.choice([Rig::JOURNAL, Rig::JOURNAL, Rig::JOURNAL, Rig::CHECKPOINT, Rig::BASE_CHECKPOINT]).unwrap(),
        );
        let block = random.usize(..rig.disk.contents(path).len() / 4096) * 4096;
        match random.u8(..4) {
            0 => rig.disk.cut_short(path, block),
            1 => rig.disk.cut_short(path, block + random.usize(..4096)),
            _ => rig.disk.flip_bit(path, block + random.usize(12..52)),
        }
        while random.bool() {
            rig.scheduler.clone().run(random.u64(..200), Duration::from_secs(60), rig.boot()).transpose().unwrap();
            rig.lose_power();
        }
        rig.start().unwrap();
        let offline = offline(&rig);
        for number in (0..LOGS).filter(|number| !offline.contains(number)) {
            assert!(rig.read_all(partition(number)) == stored[number], "seed {seed}, log {number}");
        }
        if !offline.is_empty() {
            (hit, spared) = (hit + offline.len(), spared + LOGS - offline.len());
        }
    }
    assert!(hit > 200 && spared > 100, "{hit} logs were hit, and {spared} beside them spared");
}
