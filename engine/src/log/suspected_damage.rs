//! Marks a log that may lack acknowledged records, because a file in `journal/` was damaged.

use std::path::PathBuf;

use bytes::{Buf, BufMut, TryGetError};

use crate::error::StorageError;
use crate::layout::Layout;

/// Which file was damaged. Later variants lose more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lost {
    Commits = 1,
    SlotCheckpoint = 2,
    BaseCheckpoint = 3,
}

/// Stored in the log's state. The log stays offline until a reset or a repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SuspectedDamage {
    pub lost: Lost,
    pub slot: u32,
    pub position: u64,
}

impl SuspectedDamage {
    pub const REASON: &str = "a start found it so, and took the partition offline";

    pub fn path(self, layout: &Layout) -> PathBuf {
        match self.lost {
            Lost::Commits => layout.journal(self.slot),
            Lost::SlotCheckpoint => layout.checkpoint(self.slot),
            Lost::BaseCheckpoint => layout.base_checkpoint(),
        }
    }

    pub fn fault(self, layout: &Layout) -> StorageError {
        StorageError::damaged(&self.path(layout), self.position, "the partition may lack acknowledged records")
    }

    pub fn encode(self, out: &mut impl BufMut) {
        out.put_u8(self.lost as u8);
        out.put_u32(self.slot);
        out.put_u64(self.position);
    }

    pub fn decode(input: &mut impl Buf) -> Result<Self, TryGetError> {
        let lost = match input.try_get_u8()? {
            1 => Lost::Commits,
            2 => Lost::SlotCheckpoint,
            _ => Lost::BaseCheckpoint,
        };
        Ok(Self { lost, slot: input.try_get_u32()?, position: input.try_get_u64()? })
    }
}
