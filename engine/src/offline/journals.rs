//! Reads all that is intact in `journal/`, and reports what is damaged.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::logs::StoredLog;
use super::{Cost, Damage, list, unless_missing};
use crate::checkpoint::Checkpoint;
use crate::error::StorageError;
use crate::ids::PartitionId;
use crate::journal::{MARGIN_BYTES, Mark, Owner};
use crate::layout::Layout;
use crate::log::{LogState, Lost, SavedLog, SuspectedDamage};
use crate::recovery::salvage;

type Logs = BTreeMap<PartitionId, StoredLog>;

/// Gives each log its newest checkpointed state and the journal entries after that. Also returns the format in use.
pub(super) fn read(layout: &Layout, logs: &mut Logs) -> Result<(Vec<Damage>, u32), StorageError> {
    let (files, mut damage) = (list(&layout.journals())?, Vec::new());
    let has_slot = |slot: &u32| files.contains(&layout.journal(*slot)) || files.contains(&layout.checkpoint(*slot));
    let (slots_found, path) = ((0..).take_while(has_slot).count() as u32, layout.base_checkpoint());
    let is_empty = |slot| fs::metadata(layout.journal(slot)).is_ok_and(|about| about.len() <= MARGIN_BYTES);
    if logs.is_empty() && !files.contains(&path) && (0..slots_found).all(is_empty) {
        return Ok((damage, 1));
    }
    let base = load(&path, &mut damage)?;
    let (era, slots) = base.as_ref().map_or((None, slots_found), |base| (Some(base.era), base.slots));
    let mut checkpoints = Vec::new();
    for slot in 0..slots {
        checkpoints.push(load(&layout.checkpoint(slot), &mut damage)?);
    }
    let format = checkpoints.iter().flatten().chain(&base).map(|checkpoint| checkpoint.format).max().unwrap_or(1);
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
            let found = salvage(&path, &bytes.into(), owner, mark)?;
            damage.extend(found.flaws.into_iter().map(|(at, reason)| Damage::new(&path, at, reason, Cost::Commits)));
            found.entries.into_iter().for_each(|entry| logs.entry(entry.log).or_default().entries.push(entry));
        }
    }
    logs.values_mut().for_each(|log| log.is_rebuilt = !is_whole && !log.is_state_current);
    damage.extend(clear_suspected_damage(layout, logs));
    let has_receipts = logs.values().flat_map(|log| &log.entries).any(|entry| entry.receipt.is_some());
    Ok((damage, if has_receipts { format.max(2) } else { format }))
}

/// Treats the damage that an earlier start found as if it had been found now.
fn clear_suspected_damage(layout: &Layout, logs: &mut Logs) -> Vec<Damage> {
    let mut damage = Vec::new();
    logs.retain(|&id, log| {
        let Some(state) = &mut log.state else { return true };
        let is_presumed = state.is_presumed() && log.files.is_empty() && log.entries.is_empty();
        if let Some(suspected_damage) = state.suspected_damage.take() {
            log.is_rebuilt |= suspected_damage.lost != Lost::Commits;
            let cost = if suspected_damage.lost == Lost::Commits { Cost::Commits } else { Cost::Checkpoint };
            let found =
                Damage::new(&suspected_damage.path(layout), suspected_damage.position, SuspectedDamage::REASON, cost);
            damage.push(Damage { partition: Some(id), ..found });
        }
        !is_presumed
    });
    damage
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
