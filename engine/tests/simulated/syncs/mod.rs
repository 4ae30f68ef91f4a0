//! The engine's syncs, told apart by what they are of.

mod awaited;
mod needed;

use crate::world::Op;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Journal,
    Segment,
    PartitionFolder,
    TopicFolder,
    TopicsFolder,
    Everything,
    SlotCheckpoint,
    BaseCheckpoint,
    JournalFolder,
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
        (Op::SyncFolder, [".", ..]) => Target::AboveRoot,
        (Op::SyncFolder, [_]) => Target::Root,
        (Op::SyncFolder, [_, "journal"]) => Target::JournalFolder,
        (Op::SyncFolder, [_, _]) => Target::TopicsFolder,
        (Op::SyncFolder, [_, _, _]) => Target::TopicFolder,
        (Op::SyncFolder, _) => Target::PartitionFolder,
        _ => return None,
    })
}
