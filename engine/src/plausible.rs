//! Refuses stored values that pass their checksum and that no run can have written. Believed, they
//! would overflow a sum or keep a reader going in circles.

use bytes::{Buf, TryGetError};
use spool_records::MAX_OFFSET;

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

pub(crate) fn take_offset(input: &mut impl Buf) -> Result<Offset, TryGetError> {
    match input.try_get_i64()? {
        offset @ 0..=MAX_OFFSET => Ok(Offset(offset)),
        offset => Err(TryGetError { requested: offset as usize, available: MAX_OFFSET as usize }),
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
