//! Refuses stored values that pass their checksum, or have none, and that no run can have written. Believed, they
//! would overflow a sum or keep a reader going in circles.

use bytes::{Buf, TryGetError};
use spool_records::{Batch, BatchError, MAX_OFFSET};

use crate::checkpoint::Checkpoint;
use crate::ids::Offset;
use crate::log::LogState;

/// Far beyond any segment or journal.
const MAX_FILE_BYTES: u64 = 1 << 40;
/// More than a machine can give cores to one process.
const MAX_SLOTS: u32 = 4096;

/// Takes a file's size, or a place in it.
pub(crate) fn take_size(input: &mut impl Buf) -> Result<u64, TryGetError> {
    match input.try_get_u64()? {
        bytes @ ..=MAX_FILE_BYTES => Ok(bytes),
        bytes => Err(TryGetError { requested: bytes as usize, available: MAX_FILE_BYTES as usize }),
    }
}

pub(crate) fn checkpoint(checkpoint: Checkpoint) -> Result<Checkpoint, &'static str> {
    let mut states = checkpoint.logs.iter().filter_map(|log| LogState::decode(&log.state).ok());
    if checkpoint.slots > MAX_SLOTS || checkpoint.mark.position > MAX_FILE_BYTES {
        Err("it names a journal that cannot exist")
    } else if !states.all(|state| is_in_order(&state)) {
        Err("a partition's offsets contradict each other")
    } else {
        Ok(checkpoint)
    }
}

fn is_in_order(state: &LogState) -> bool {
    let (all, active) = (Offset(0)..=state.end, state.active());
    state.end.0 <= MAX_OFFSET
        && all.contains(&state.start)
        && state.segments.is_sorted_by(|earlier, later| earlier.name.base < later.name.base)
        && state.segments.iter().all(|segment| all.contains(&segment.name.base))
        && (active.len == 0 || active.name.base < state.end)
}

/// Checks the batches of a read from `offset`, one after the other. No checksum covers a batch's own offset.
pub(crate) fn rising_from(offset: Offset) -> impl FnMut(Batch<'_>) -> Result<(), BatchError> {
    let mut end = 0;
    move |batch| {
        batch.check_crc()?;
        let header = batch.header();
        let follows = header.base_offset() >= end && header.next_offset() > offset.0;
        end = header.next_offset();
        if follows { Ok(()) } else { Err(BatchError::InvalidRecords("its offset does not fit its place")) }
    }
}
