//! Takes from `journal/` all that is intact, where recovery would stop at the first damage.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bytes::Bytes;

use super::logs::StoredLog;
use super::{Cost, Damage, list, unless_missing};
use crate::checkpoint::{Checkpoint, SavedLog};
use crate::disk::{BLOCK_BYTES, align_up};
use crate::error::StorageError;
use crate::ids::PartitionId;
use crate::journal::{Entry, Mark, Owner};
use crate::layout::Layout;
use crate::log::LogState;

type Logs = BTreeMap<PartitionId, StoredLog>;

/// Gives each log its newest checkpointed state and the journal entries after that.
pub(super) fn read(layout: &Layout, logs: &mut Logs) -> Result<Vec<Damage>, StorageError> {
    let (files, mut damage) = (list(&layout.journals())?, Vec::new());
    let has_slot = |slot: &u32| files.contains(&layout.journal(*slot)) || files.contains(&layout.checkpoint(*slot));
    let (slots_found, path) = ((0..).take_while(has_slot).count() as u32, layout.base_checkpoint());
    let is_empty = |slot| fs::metadata(layout.journal(slot)).is_ok_and(|about| about.len() == 0);
    if logs.is_empty() && !files.contains(&path) && (0..slots_found).all(is_empty) {
        return Ok(damage);
    }
    let base = load(&path, &mut damage)?;
    let (era, slots) = base.as_ref().map_or((None, slots_found), |base| (Some(base.era), base.slots));
    let mut checkpoints = Vec::new();
    for slot in 0..slots {
        checkpoints.push(load(&layout.checkpoint(slot), &mut damage)?);
    }
    // A lost checkpoint may have had a newer state of any log that no other slot lists.
    let is_whole = damage.is_empty();
    take(base.map(|base| base.logs).unwrap_or_default(), is_whole, &path, logs)?;
    for (slot, checkpoint) in (0..).zip(checkpoints) {
        let mut mark = checkpoint.as_ref().and(era).map(|_| Mark::default());
        if let Some(checkpoint) = checkpoint.filter(|checkpoint| era.is_none_or(|era| era == checkpoint.era)) {
            mark = era.map(|_| checkpoint.mark);
            take(checkpoint.logs, era.is_some(), &layout.checkpoint(slot), logs)?;
        }
        let path = layout.journal(slot);
        let Some(bytes) = unless_missing(fs::read(&path), &path)? else {
            damage.push(Damage::new(&path, 0, "it is missing", Cost::Commits));
            continue;
        };
        let owner = era.map(|era| Owner { era, slot }).or_else(|| Owner::of_first_commit(&bytes));
        if let Some(owner) = owner {
            salvage(&path, bytes.into(), owner, mark, logs, &mut damage)?;
        }
    }
    logs.values_mut().for_each(|log| log.is_rebuilt = !is_whole && !log.is_state_current);
    Ok(damage)
}

fn load(path: &Path, damage: &mut Vec<Damage>) -> Result<Option<Checkpoint>, StorageError> {
    let bytes = unless_missing(fs::read(path), path)?;
    let (position, reason) = match bytes.map(|bytes| Checkpoint::parse(bytes.into(), path)) {
        None => (0, "it is missing".to_owned()),
        Some(Err(StorageError::Damaged { position, reason, .. })) => (position, reason),
        Some(other) => return other.map(Some),
    };
    damage.push(Damage::new(path, position, reason, Cost::Checkpoint));
    Ok(None)
}

fn take(saved: Vec<SavedLog>, is_current: bool, path: &Path, logs: &mut Logs) -> Result<(), StorageError> {
    for SavedLog { state, stranded } in saved {
        let state = LogState::decode(&state).map_err(|error| StorageError::damaged(path, 0, error))?;
        let log = logs.entry(state.id).or_default();
        (log.state, log.is_state_current) = (Some(state), is_current);
        log.entries.splice(..log.stranded, stranded.iter().cloned());
        log.stranded = stranded.len();
    }
    Ok(())
}

/// Without a mark, takes every commit of the owner's that the ring still holds.
fn salvage(
    path: &Path,
    bytes: Bytes,
    owner: Owner,
    mark: Option<Mark>,
    logs: &mut Logs,
    damage: &mut Vec<Damage>,
) -> Result<(), StorageError> {
    let (mut commits, mut position) = (BTreeMap::new(), 0);
    while position < bytes.len() as u64 {
        let (rest, mut step) = (bytes.slice(position as usize..), BLOCK_BYTES);
        if let Some((sequence, len)) = owner.recognise(&rest) {
            let entries = Entry::all_in(rest, len, path)?;
            step = entries.as_ref().map_or(step, |_| align_up(len));
            if entries.is_some() || !commits.contains_key(&sequence) {
                commits.insert(sequence, (position, position + align_up(len), entries));
            }
        }
        position += step;
    }
    let mut next = mark.unwrap_or_default();
    if (bytes.len() as u64) < next.position {
        damage.push(Damage::new(path, bytes.len() as u64, "it ends before its checkpoint's place", Cost::Commits));
    }
    for (sequence, (position, end, entries)) in commits.split_off(&next.sequence) {
        if mark.is_some() && sequence > next.sequence {
            let reason = format!("commit {} is unreadable, though later ones were made", next.sequence);
            damage.push(Damage::new(path, next.position, reason, Cost::Commits));
        }
        if mark.is_some() && entries.is_none() {
            let reason = format!("commit {sequence} is cut short or fails its checksum");
            damage.push(Damage::new(path, position, reason, Cost::Commits));
        }
        entries.into_iter().flatten().for_each(|entry| logs.entry(entry.log).or_default().entries.push(entry));
        next = Mark { sequence: sequence.saturating_add(1), position: end };
    }
    Ok(())
}
