//! Works out which segments make up a log, with or without its checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::scan::Part;
use super::{Cost, Damage};
use crate::disk::BLOCK_BYTES;
use crate::error::{IoContext, StorageError};
use crate::ids::{Offset, PartitionId, SegmentName};
use crate::index;
use crate::journal::Entry;
use crate::layout::{Layout, LogFile};
use crate::log::LogState;

/// Everything that the directory holds of one log.
#[derive(Default)]
pub(super) struct StoredLog {
    pub state: Option<LogState>,
    pub is_state_current: bool,
    /// Its checkpoint may be lost, so its files must say what it holds.
    pub is_rebuilt: bool,
    pub entries: Vec<Entry>,
    /// How many of the first entries came from a checkpoint.
    pub stranded: usize,
    pub files: BTreeSet<LogFile>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub segments: Vec<Damage>,
    pub indexes: Vec<Damage>,
    pub intact_batches: u64,
}

impl StoredLog {
    /// Its segments, oldest first.
    pub fn parts(&self) -> Vec<Part> {
        let mut entries = BTreeMap::<SegmentName, Vec<Entry>>::new();
        self.entries.iter().for_each(|entry| entries.entry(entry.segment).or_default().push(entry.clone()));
        let files = self.files.iter().filter_map(|file| match file {
            LogFile::Segment(name) => Some(*name),
            LogFile::Index(_) => None,
        });
        let (mut parts, mut files): (Vec<Part>, BTreeSet<_>) = (Vec::new(), files.collect());
        if self.is_rebuilt {
            parts.extend(likely_chain(files, entries.keys().copied()).into_iter().map(Part::new));
        } else {
            let (segments, end) = self.state.as_ref().map_or((&[][..], Offset(0)), |it| (&it.segments[..], it.end));
            let active = segments.last().map_or(SegmentName { base: end, generation: 0 }, |segment| segment.name);
            for (nth, segment) in segments.iter().enumerate() {
                let is_sealed = nth + 1 < segments.len();
                parts.push(Part { known_len: segment.len, is_sealed, ..Part::new(segment.name) });
            }
            if segments.is_empty() {
                parts.push(Part::new(active));
            }
            parts.last_mut().expect("a log has a segment").known_end = Some(end);
            files.extend(entries.keys());
            files.retain(|name| name.generation == active.generation && name.base > active.base);
            parts.extend(files.into_iter().map(Part::new));
        }
        let mut next = None;
        for part in parts.iter_mut().rev() {
            part.next = next.replace(part.name.base);
            part.may_end_early = self.is_rebuilt;
            part.entries = entries.remove(&part.name).filter(|_| !part.is_sealed).unwrap_or_default();
            part.entries.sort_by_key(|entry| entry.at);
        }
        parts
    }

    pub fn verify(&self, layout: &Layout, id: PartitionId) -> Result<Findings, StorageError> {
        let mut found = Findings::default();
        for part in self.parts() {
            found.segments.extend(part.scan(id, &layout.segment(id, part.name), |_, _| {
                found.intact_batches += 1;
                Ok::<_, StorageError>(())
            })?);
            if self.files.contains(&LogFile::Index(part.name)) {
                let path = layout.index(id, part.name);
                let bytes = fs::read(&path).context("read", &path)?;
                for (position, block) in (0..).step_by(BLOCK_BYTES as usize).zip(bytes.chunks(BLOCK_BYTES as usize)) {
                    if index::decode(block, &path)?.is_empty() {
                        let reason = "a block is cut short or fails its checksum";
                        let damage = Damage::new(&path, position, reason, Cost::Nothing);
                        found.indexes.push(Damage { partition: Some(id), ..damage });
                    }
                }
            }
        }
        Ok(found)
    }
}

/// A file that is no part of its log is soon removed, so the files are believed. Of two with one base, the later is
/// taken for the unfinished output of a compaction. The journal adds the segments that have no file yet, but for those
/// that a truncation has dropped.
fn likely_chain(files: BTreeSet<SegmentName>, journalled: impl Iterator<Item = SegmentName>) -> Vec<SegmentName> {
    let mut chain = Vec::from_iter(files);
    chain.dedup_by_key(|name| name.base);
    let last = chain.last().map(|name| name.base);
    let newer: Vec<_> = journalled.filter(|name| Some(name.base) > last).collect();
    let is_dropped =
        |old: &SegmentName| newer.iter().any(|new| new.generation > old.generation && new.base <= old.base);
    chain.extend(newer.iter().filter(|name| !is_dropped(name)));
    chain
}
