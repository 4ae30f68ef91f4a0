//! The engine's syncs, told apart by what they are of.

mod awaited;
mod needed;

use crate::world::Op;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Journal,
    Segment,
    PartitionDirectory,
    TopicDirectory,
    TopicsDirectory,
    Everything,
    SlotCheckpoint,
    BaseCheckpoint,
    JournalDirectory,
    Root,
    AboveRoot,
}

fn target(op: Op, path: &str) -> Option<Target> {
    Some(match (op, &path.split('/').collect::<Vec<_>>()[..]) {
        (Op::SyncEverything, _) => Target::Everything,
        (Op::Sync, [_, "topics", ..]) => Target::Segment,
        (Op::Sync, [.., "base.draft"]) => Target::BaseCheckpoint,
        (Op::Sync, _) if path.ends_with(".draft") => Target::SlotCheckpoint,
        (Op::Sync, _) => Target::Journal,
        (Op::SyncDirectory, [".", ..]) => Target::AboveRoot,
        (Op::SyncDirectory, [_]) => Target::Root,
        (Op::SyncDirectory, [_, "journal"]) => Target::JournalDirectory,
        (Op::SyncDirectory, [_, _]) => Target::TopicsDirectory,
        (Op::SyncDirectory, [_, _, _]) => Target::TopicDirectory,
        (Op::SyncDirectory, _) => Target::PartitionDirectory,
        _ => return None,
    })
}
