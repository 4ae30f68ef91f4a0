//! How a follower's log is brought in line with its leader's, by leader epoch (KIP-101, KIP-279). No I/O.

use spool_engine::{Bounds, Offset};

/// The latest epoch with records that is not after a given one, and the offset at which it ends.
pub type EpochEnd = Option<(i32, Offset)>;

/// Why a fetch does not continue the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The leader's log has `epoch` up to `end`, and nothing of the fetcher's later epochs.
    Diverges { epoch: i32, end: Offset },
    /// The leader's log begins at `start`, and cannot continue the fetcher's from that offset.
    OutOfRange { start: Offset },
}

/// What a follower does to its log before it fetches again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truncation {
    To(Offset),
    /// Empties the log, which begins again at this offset.
    Reset(Offset),
}

impl Mismatch {
    /// Whether `truncation` would drop records that the follower knows to be committed and that the leader lacks. An
    /// out-of-range follower drops only what the leader has deleted too.
    pub fn drops_committed(self, truncation: Truncation, log: &Bounds) -> bool {
        matches!(self, Self::Diverges { .. }) && truncation.offset().max(log.start) < log.high_watermark
    }
}

impl Truncation {
    /// The log end offset after the truncation.
    pub fn offset(self) -> Offset {
        let (Self::To(offset) | Self::Reset(offset)) = self;
        offset
    }
}

/// The leader's check of a fetch from `offset`, whose sender's last record has `last_epoch`, or -1 if it has none.
pub fn mismatch(
    offset: Offset,
    last_epoch: i32,
    log: &Bounds,
    end_of_epoch: impl FnOnce(i32) -> EpochEnd,
) -> Option<Mismatch> {
    if last_epoch >= 0 && offset >= log.start {
        // Nothing shows where a forgotten epoch ended, so not even a log that ends at the start is known to agree.
        let Some((epoch, end)) = end_of_epoch(last_epoch) else {
            return Some(Mismatch::Diverges { epoch: last_epoch, end: log.start });
        };
        if epoch < last_epoch || end < offset {
            return Some(Mismatch::Diverges { epoch, end });
        }
    }
    (offset < log.start || offset > log.log_end_offset).then_some(Mismatch::OutOfRange { start: log.start })
}

/// How the follower truncates after a mismatch. It may take several rounds, each of which drops at least one epoch.
pub fn truncation_for(
    mismatch: Mismatch,
    leader_start: Offset,
    log: &Bounds,
    end_of_epoch: impl FnOnce(i32) -> EpochEnd,
) -> Truncation {
    match mismatch {
        Mismatch::OutOfRange { start } => Truncation::Reset(start),
        Mismatch::Diverges { epoch, end } => {
            let common = end_of_epoch(epoch).map_or(Offset(0), |(_, own_end)| own_end.min(end));
            // The logs may have parted anywhere in what the leader has deleted. A truncation would keep the state of
            // producers from there, and later take a batch that was never committed for one that is stored.
            if common != leader_start && (log.start..log.log_end_offset).contains(&common) {
                Truncation::To(common)
            } else {
                Truncation::Reset(common)
            }
        }
    }
}
