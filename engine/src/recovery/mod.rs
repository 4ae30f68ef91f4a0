//! Brings a data directory from whatever a stop or a crash left to a state that needs no journal.

mod replay;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use rustc_hash::FxHashMap;
use uuid::Uuid;

pub(crate) use self::replay::overlay;
use self::replay::{Found, Replay};
use crate::checkpoint::{Checkpoint, SavedLog};
use crate::config::StoreConfig;
use crate::disk::{Disk, OpenFile, sync_everything, sync_folder};
use crate::error::{IoContext, StorageError};
use crate::ids::PartitionId;
use crate::journal::{Mark, Owner, Reader};
use crate::layout::Layout;
use crate::log::LogState;

const CONCURRENT_LOGS: usize = 48;

/// Names one run of a directory, from one recovery to the next. Checkpoints and commits of other eras are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Era(pub(crate) u64);

impl Era {
    /// `random` must not be guessable, so that no producer can shape a record like a commit.
    pub fn new(random: u64) -> Self {
        Self(random)
    }
}

/// A log that is ready for a store.
#[derive(Debug)]
pub struct Recovered {
    pub(crate) state: LogState,
    pub(crate) saved: SavedLog,
    pub(crate) fault: Option<StorageError>,
}

impl Recovered {
    pub(crate) fn online(state: LogState) -> Self {
        Self { saved: SavedLog { state: state.encode(), stranded: Vec::new() }, state, fault: None }
    }

    pub fn id(&self) -> PartitionId {
        self.state.id
    }

    /// Why the log stays offline, if it does. Its files and its part of the journal are kept.
    pub fn fault(&self) -> Option<&StorageError> {
        self.fault.as_ref()
    }
}

pub struct Recovery<'a> {
    pub root: &'a Path,
    /// The era that begins, and how many stores it has.
    pub era: Era,
    pub slots: u32,
    pub now_ms: i64,
    pub config: &'a StoreConfig,
    /// Whether the topic's deletion was committed. Nothing else makes recovery delete a log.
    pub is_deleted: &'a dyn Fn(Uuid) -> bool,
}

/// Replays every journal of the last era, syncs the result and begins a new one. An interrupted recovery can be run
/// again. Trouble with one log takes only that log offline; an error here means that nothing can be served.
pub async fn recover<D: Disk>(disk: &D, recovery: Recovery<'_>) -> Result<Vec<Recovered>, StorageError> {
    let layout = &Layout { root: recovery.root.to_owned() };
    let journals = list(disk, &layout.journals()).await?;
    let mut found = BTreeMap::<PartitionId, Found>::new();
    for (path, bytes) in list(disk, &layout.topics()).await? {
        if let Some((id, file)) = layout.identify(&path) {
            found.entry(id).or_default().files.insert(file, bytes);
        }
    }
    let marks = load_checkpoints(disk, layout, &journals, &mut found).await?;
    note_attempt(disk, layout, &journals).await?;

    let replay = Replay::new(disk, layout, &recovery);
    let mut logs = Vec::new();
    // A log belongs to one journal per era, so memory holds one journal at a time.
    for (owner, mark) in marks {
        let mut entries = FxHashMap::<PartitionId, Vec<_>>::default();
        let file = OpenFile::open(disk, layout.journal(owner.slot)).await?;
        let mut journal = Reader::new(disk, &file, owner, mark);
        while journal.read_commit(|entry| entries.entry(entry.log).or_default().push(entry)).await? {}
        journal.check_end().await?;
        let journalled = entries.into_iter().map(|(id, entries)| {
            let mut log = found.remove(&id).unwrap_or_default();
            log.entries.extend(entries);
            (id, log)
        });
        logs.extend(replay_all(&replay, journalled.collect()).await?);
    }
    logs.extend(replay_all(&replay, found).await?);
    logs.sort_unstable_by_key(Recovered::id);
    replay.sync().await?;
    begin_era(disk, layout, &recovery, &logs, journals).await?;
    Ok(logs)
}

async fn list<D: Disk>(disk: &D, folder: &Path) -> Result<BTreeMap<PathBuf, u64>, StorageError> {
    disk.create_folders(folder).await.context("create", folder)?;
    Ok(disk.list(folder).await.context("list", folder)?.into_iter().collect())
}

/// A recovery that was killed may have erased things without syncing. The next would see nothing to erase, and a loss
/// of power would bring them back. So the base checkpoint's draft is made first, and tells of an unfinished attempt.
async fn note_attempt<D: Disk>(disk: &D, layout: &Layout, files: &BTreeMap<PathBuf, u64>) -> Result<(), StorageError> {
    let draft = Checkpoint::draft(&layout.base_checkpoint());
    if files.contains_key(&draft) {
        sync_everything(disk, &layout.root).await
    } else {
        OpenFile::create(disk, draft).await.map(drop)
    }
}

/// Notes each log's newest saved state in `found`, and returns where each journal starts.
async fn load_checkpoints<D: Disk>(
    disk: &D,
    layout: &Layout,
    files: &BTreeMap<PathBuf, u64>,
    found: &mut BTreeMap<PartitionId, Found>,
) -> Result<Vec<(Owner, Mark)>, StorageError> {
    let path = layout.base_checkpoint();
    let unused = found.is_empty() && (0..).map_while(|slot| files.get(&layout.journal(slot))).all(|&len| len == 0);
    if unused && !files.contains_key(&path) {
        return Ok(Vec::new());
    }
    let load = async |path: &Path| {
        let bytes = files.get(path).ok_or(ErrorKind::NotFound.into()).context("read", path)?;
        Checkpoint::load(disk, path, *bytes).await
    };
    // The last run may have died between renaming a checkpoint and syncing the folder. We are about to rely on it.
    sync_folder(disk, &layout.journals()).await?;
    let mut take = |logs: Vec<SavedLog>, path: &Path| {
        for SavedLog { state: encoded, stranded } in logs {
            let state = LogState::decode(&encoded).map_err(|error| StorageError::damaged(path, 0, error))?;
            let log = found.entry(state.id).or_default();
            (log.state, log.entries) = (Some(state), stranded);
        }
        Ok::<_, StorageError>(())
    };
    let base = load(&path).await?;
    take(base.logs, &path)?;
    let mut marks = Vec::new();
    for slot in 0..base.slots {
        let (path, mut mark) = (layout.checkpoint(slot), Mark::default());
        let checkpoint = load(&path).await?;
        if checkpoint.era == base.era {
            mark = checkpoint.mark;
            take(checkpoint.logs, &path)?;
        }
        marks.push((Owner { era: base.era, slot }, mark));
    }
    Ok(marks)
}

async fn replay_all<D: Disk>(
    replay: &Replay<'_, D>,
    logs: BTreeMap<PartitionId, Found>,
) -> Result<Vec<Recovered>, StorageError> {
    let logs = stream::iter(logs).map(|(id, found)| replay.log(id, found)).buffer_unordered(CONCURRENT_LOGS);
    logs.collect::<Vec<_>>().await.into_iter().filter_map(Result::transpose).collect()
}

/// Replacing the base checkpoint is the one step that retires the old journals and checkpoints.
async fn begin_era<D: Disk>(
    disk: &D,
    layout: &Layout,
    recovery: &Recovery<'_>,
    logs: &[Recovered],
    old_files: BTreeMap<PathBuf, u64>,
) -> Result<(), StorageError> {
    for slot in 0..recovery.slots {
        let (journal, checkpoint) = (layout.journal(slot), layout.checkpoint(slot));
        if !(old_files.contains_key(&journal) && old_files.contains_key(&checkpoint)) {
            OpenFile::create(disk, journal).await?.sync(disk).await?;
            // Every slot has a checkpoint from the start, so that a lost one cannot pass for one that was never
            // taken. Storing it also syncs the journal's name.
            let empty = Checkpoint { era: recovery.era, slots: 0, mark: Mark::default(), logs: Vec::new() };
            empty.store(disk, &checkpoint).await?;
        }
    }
    sync_folder(disk, &layout.root).await?;
    if !old_files.contains_key(&layout.base_checkpoint()) {
        for folder in layout.root.ancestors().skip(1) {
            // The directory may be new, and its parents too. One that we may not open is not of our making.
            if let Err(error) = sync_folder(disk, &Path::new(".").join(folder)).await {
                tracing::debug!("{error}");
            }
        }
    }
    let logs = logs.iter().map(|log| log.saved.clone()).collect();
    let base = Checkpoint { era: recovery.era, slots: recovery.slots, mark: Mark::default(), logs };
    base.store(disk, &layout.base_checkpoint()).await?;
    let spare = (recovery.slots..).take_while(|&slot| old_files.contains_key(&layout.journal(slot)));
    for path in spare.flat_map(|slot| [layout.checkpoint(slot), layout.journal(slot)]) {
        disk.remove(&path).await.context("remove", &path)?;
    }
    Ok(())
}
