//! A sync that is held back holds back whatever depends on it.

use std::time::Duration;

use super::{Target, target};
use crate::world::{Effect, Rig, batch, partition, placed};

#[test]
fn nothing_is_acknowledged_or_readable_while_its_sync_is_held_back() {
    use Target::*;
    for (held, bytes) in
        [(Journal, 10), (Segment, 9000), (PartitionDirectory, 9000), (TopicDirectory, 9000), (TopicsDirectory, 9000)]
    {
        let rig = Rig::started(0);
        let (store, log) = rig.log(partition(0));
        rig.disk.inject(Effect::Hold, move |op, path| target(op, path) == Some(held));
        let first = rig.append(partition(0), &batch(1, bytes)).unwrap();
        rig.scheduler.pass(Duration::from_millis(50));
        // A later, small batch must not slip past the gap through the journal.
        let second = rig.append(partition(0), &batch(2, 10)).unwrap();
        let early = rig.scheduler.run(u64::MAX, Duration::from_secs(120), store.durable(&log, first.end));
        assert!(early.is_none() && rig.read_all(partition(0)).is_empty(), "the sync of {held:?} was not awaited");
        rig.disk.heal(Effect::Hold);
        rig.scheduler.finish(store.durable(&log, second.end)).unwrap();
        assert_eq!(rig.read_all(partition(0)).len(), 2);
    }
}

#[test]
fn the_journal_is_not_reused_while_a_checkpoint_is_held_back() {
    for held in [Target::Segment, Target::PartitionDirectory, Target::SlotCheckpoint, Target::JournalDirectory] {
        let mut rig = Rig::started(0);
        let ((store, log), mut stored) = (rig.log(partition(0)), Vec::new());
        rig.disk.inject(Effect::Hold, move |op, path| target(op, path) == Some(held));
        for mark in 0..100 {
            let appended = rig.append(partition(0), &batch(mark, 10)).unwrap();
            if rig.scheduler.run(u64::MAX, Duration::from_secs(60), store.durable(&log, appended.end)).is_none() {
                break;
            }
            stored.push(placed(batch(mark, 10), appended.base, 0));
        }
        assert!((10..32).contains(&stored.len()), "{} commits fitted 32 blocks", stored.len());
        rig.disk.heal(Effect::Hold);
        rig.crash();
        assert!(rig.read_all(partition(0)).starts_with(&stored));
    }
}
