//! Takes every intact commit from a journal, also those after one that is lost.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use crate::disk::{BLOCK_BYTES, align_up};
use crate::error::StorageError;
use crate::journal::{Entry, MARGIN_BYTES, Mark, Owner};

pub(crate) const CUT_SHORT: &str = "it has been shortened";

/// Whether a journal file is too short, given that it is read from `mark` and its last commit ends at `reach`.
pub(super) fn is_truncated(file_bytes: u64, mark: Mark, reach: u64) -> bool {
    file_bytes < mark.position.max(reach) + MARGIN_BYTES
}

#[derive(Default)]
pub(crate) struct Salvage {
    /// In the order of their commits.
    pub entries: Vec<Entry>,
    /// No commit is lost after the entry at this index, so the entries from here on show their logs' true ends.
    pub unbroken_from: usize,
    /// Positions, with what is wrong there.
    pub flaws: Vec<(u64, String)>,
}

/// Without a mark, takes every commit of the owner's that the ring still holds, and cannot tell what is missing.
pub(crate) fn salvage(path: &Path, bytes: &Bytes, owner: Owner, mark: Option<Mark>) -> Result<Salvage, StorageError> {
    let (mut commits, mut position, file_bytes) = (BTreeMap::new(), 0, bytes.len() as u64);
    while position < file_bytes {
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
    let (mut found, mut next) = (Salvage::default(), mark.unwrap_or_default());
    for (sequence, (position, end, entries)) in commits.split_off(&next.sequence) {
        if sequence > next.sequence {
            found.flaws.push((next.position, next.describe_loss()));
        }
        if entries.is_none() {
            found.flaws.push((position, format!("commit {sequence} is cut short or fails its checksum")));
        }
        if sequence > next.sequence || entries.is_none() {
            found.unbroken_from = found.entries.len();
        }
        found.entries.extend(entries.into_iter().flatten());
        next = Mark { sequence: sequence.saturating_add(1), position: end };
    }
    let is_short = mark.is_some_and(|mark| is_truncated(file_bytes, mark, next.position));
    found.flaws.extend(is_short.then(|| (file_bytes, CUT_SHORT.to_owned())));
    if mark.is_none() {
        found.flaws.clear();
    }
    if mark.is_none() || is_short {
        found.unbroken_from = found.entries.len();
    }
    Ok(found)
}
