//! Writes damaged segments anew without their bad bytes, and a base checkpoint that needs nothing else in `journal/`.
//!
//! Storing that checkpoint commits the repair atomically. Until then the new files are strays, and the repair can be
//! run again. A rerun that has no checkpoint trusts the files, so each new segment must appear complete and in order.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::logs::StoredLog;
use super::scan::Part;
use super::{Cost, Damage, Inspection, Verdict, list};
use crate::checkpoint::Checkpoint;
use crate::disk::sync_file_systems;
use crate::error::{IoContext, StorageError};
use crate::ids::{Era, PartitionId, Position, SegmentName};
use crate::index::GapChecksum;
use crate::layout::{Layout, LogFile};
use crate::log::{LogState, Placement, SEGMENT_HEADER_BYTES, SavedLog, Segment, segment_header};

/// An index interval that yields no entries. Repair writes no index, and later reads rebuild it.
const NO_INDEX: u64 = u64::MAX;

impl Verdict {
    /// Repairs the directory. Every damaged file, and all of `journal/`, is first saved below `keep`.
    pub fn repair(self, keep: &Path, era: Era, now_ms: i64) -> Result<(), StorageError> {
        let damaged: BTreeSet<PathBuf> = self.damage().map(|damage| damage.path.clone()).collect();
        let Self { inspection: Inspection { layout, logs, format, .. }, findings } = self;
        let directories = layout.directories(logs.keys().copied());
        let sync_everything = || sync_file_systems(&directories).context("sync the file systems of", &layout.root);
        let base = layout.base_checkpoint();
        let mut replaced = damaged;
        replaced.extend(list(&layout.journals())?);
        for (&id, log) in logs.iter().filter(|(_, log)| log.is_rebuilt) {
            // Keep the segments left out of the chain too, since the chain is only a guess.
            let chain: BTreeSet<_> = log.parts().iter().map(|part| part.name).collect();
            let strays =
                log.files.iter().filter(|file| matches!(file, LogFile::Segment(name) if !chain.contains(name)));
            replaced.extend(strays.map(|file| layout.file(id, *file)));
        }
        replaced.retain(|path| path.is_file());
        for path in &replaced {
            let kept = keep.join(path.strip_prefix(&layout.root).expect("it was found there"));
            create_parent(&kept)?;
            match fs::hard_link(path, &kept) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => fs::copy(path, &kept).map(drop),
                linked => linked,
            }
            .context("keep", path)?;
        }

        let mut saved = Vec::new();
        for (id, log) in logs {
            let damage = &findings[&id].segments;
            saved.push(match log.is_rebuilt || !damage.is_empty() {
                true => {
                    SavedLog { state: repair(&layout, id, log, damage, now_ms)?.encode(format), stranded: Vec::new() }
                }
                false => SavedLog {
                    state: log.state.unwrap_or_else(|| LogState::new(id)).encode(format),
                    stranded: log.entries,
                },
            });
        }
        let (draft, checkpoint) = (base.with_extension("new"), Checkpoint::base(format, era, 0, saved));
        create_parent(&draft)?;
        fs::write(&draft, checkpoint.encode()).context("write", &draft)?;
        sync_everything()?;
        fs::rename(&draft, &base).context("replace", &base)?;
        sync_everything()?;
        for path in replaced.iter().filter(|path| ![&base, &draft].contains(path)) {
            fs::remove_file(path).context("remove", path)?;
        }
        sync_everything()
    }
}

/// Leaves all of the log in sealed segments. Where records are lost it has a gap, as after a compaction.
fn repair(
    layout: &Layout,
    id: PartitionId,
    log: StoredLog,
    damage: &[Damage],
    now_ms: i64,
) -> Result<LogState, StorageError> {
    let parts = log.parts();
    let names = log.files.iter().map(|(LogFile::Segment(name) | LogFile::Index(name))| name);
    let generations = names.chain(log.entries.iter().map(|entry| &entry.segment)).map(|name| name.generation);
    let generation = generations.chain(log.state.as_ref().map(|state| state.generation)).max().unwrap_or(0) + 1;
    let last_known_end = log.state.as_ref().map(|state| state.end).filter(|_| parts.is_empty());
    let last_known_end = last_known_end.max(log.receipt().map(|(_, receipt)| receipt.end));
    let mut state = log.state.filter(|_| !log.is_rebuilt).unwrap_or_else(|| LogState::new(id));
    let mut checkpointed = std::mem::take(&mut state.segments).into_iter();
    for part in &parts {
        let (path, old) = (layout.segment(id, part.name), checkpointed.next());
        let is_damaged = damage.iter().any(|damage| damage.path == path);
        if part.is_sealed && !is_damaged {
            state.segments.extend(old);
            continue;
        }
        let name = if is_damaged { SegmentName { generation, ..part.name } } else { part.name };
        let new_path = layout.segment(id, name);
        create_parent(&new_path)?;
        let mut out = is_damaged.then(|| begin_segment(&new_path, id, name)).transpose().context("write", &new_path)?;
        let mut segment = Segment::new(name, Position::default());
        segment.gaps = GapChecksum::UNKNOWN;
        state.segments.push(segment);
        part.scan(id, &path, |_, batch| {
            let (header, end) = (batch.header(), state.end);
            match Placement::of(&header) {
                place if place.base >= end => state.apply(batch, place, now_ms, NO_INDEX),
                _ => state.active_mut().push(&header, end..end, now_ms, NO_INDEX),
            }
            out.as_mut().map_or(Ok(()), |out| out.write_all(batch.bytes())).context("write", &new_path)
        })?;
        let written = out.map_or_else(|| write_entries(&path, id, part), |out| finish_segment(out, &new_path));
        written.context("write", &new_path)?;
        state.segments.pop_if(|segment| segment.len == 0);
    }

    // Offsets that were given out once are not given out again, as far as they are known.
    state.end = parts.last().map(|part| part.name.base).into_iter().chain(last_known_end).fold(state.end, Ord::max);
    state.generation = generation + 1;
    let active = SegmentName { base: state.end, generation: state.generation };
    state.segments.push(Segment::new(active, Position::default()));
    state.start = state.start.max(state.segments[0].name.base);
    (state.committed, state.cleaned) = (state.committed.max(state.start), state.cleaned.max(state.start));
    state.transactions.forget_aborts(|marker| {
        damage.iter().any(|damage| match &damage.cost {
            Cost::Offsets(lost) => lost.contains(&marker),
            Cost::OffsetsFrom(first) => marker >= *first,
            Cost::Nothing | Cost::Commits | Cost::Checkpoint => false,
        })
    });
    Ok(state)
}

fn begin_segment(path: &Path, id: PartitionId, name: SegmentName) -> io::Result<BufWriter<File>> {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path.with_extension("new"))?);
    out.write_all(&segment_header(id, name))?;
    Ok(out)
}

fn finish_segment(out: BufWriter<File>, path: &Path) -> io::Result<()> {
    out.into_inner()?.sync_data()?;
    fs::rename(path.with_extension("new"), path)?;
    sync_name(path)
}

fn sync_name(path: &Path) -> io::Result<()> {
    File::open(path.parent().expect("it lies in the data directory"))?.sync_all()
}

/// Writes the journal's entries into their segment, as recovery would have.
fn write_entries(path: &Path, id: PartitionId, part: &Part) -> io::Result<()> {
    if part.entries.is_empty() {
        return Ok(());
    }
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at(&segment_header(id, part.name), 0)?;
    part.entries.iter().try_for_each(|entry| file.write_all_at(&entry.bytes, SEGMENT_HEADER_BYTES + entry.at))?;
    sync_name(path)
}

fn create_parent(path: &Path) -> Result<(), StorageError> {
    let directory = path.parent().expect("it lies in the data directory");
    fs::create_dir_all(directory).context("create", directory)
}
