//! Reads the last era's checkpoints and journals, and works out which logs any damage to them may have hit.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::replay::Found;
use super::salvage::{CUT_SHORT, is_truncated, salvage};
use super::set_aside;
use crate::checkpoint::Checkpoint;
use crate::disk::{Disk, OpenFile, sync_directory};
use crate::error::{IoContext, StorageError};
use crate::ids::{Era, PartitionId};
use crate::journal::{Entry, MARGIN_BYTES, MAX_COMMIT_BYTES, Mark, Owner, Reader};
use crate::layout::Layout;
use crate::log::suspected_damage::{Lost, SuspectedDamage};
use crate::log::{LogState, SavedLog};

pub(super) type Logs = BTreeMap<PartitionId, Found>;

#[derive(Default)]
struct Slot {
    /// Where replay of the slot's journal starts. `None` if the checkpoint that records this is damaged.
    mark: Option<Mark>,
    /// The slot took a checkpoint in this era, which lists all the logs that the slot was given at startup.
    has_listed: bool,
    suspected_damage: Option<SuspectedDamage>,
}

/// A missing file is an error that stops the start, not suspected damage, since the file may yet be put back.
pub(super) struct Survey<'a, D: Disk> {
    disk: &'a D,
    layout: &'a Layout,
    /// The files in `journal/`, with their sizes.
    files: &'a BTreeMap<PathBuf, u64>,
    /// The logs that have not been replayed yet.
    logs: Logs,
    era: Option<Era>,
    base_damage: Option<SuspectedDamage>,
    slots: Vec<Slot>,
}

impl<'a, D: Disk> Survey<'a, D> {
    /// Gives each log its newest saved state.
    pub async fn begin(
        disk: &'a D,
        layout: &'a Layout,
        files: &'a BTreeMap<PathBuf, u64>,
        logs: Logs,
    ) -> Result<Self, StorageError> {
        let mut survey = Self { disk, layout, files, logs, era: None, base_damage: None, slots: Vec::new() };
        let (path, journals) = (layout.base_checkpoint(), (0..).map_while(|slot| files.get(&layout.journal(slot))));
        if survey.logs.is_empty() && journals.clone().all(|&len| len <= MARGIN_BYTES) && !files.contains_key(&path) {
            return Ok(survey);
        }
        // The last run may have died between renaming a checkpoint and syncing the directory, so sync it first.
        sync_directory(disk, &layout.journals()).await?;
        let mut slots = journals.count() as u32;
        match survey.load(&path).await {
            Ok(base) => {
                (survey.era, slots) = (Some(base.era), base.slots);
                survey.take(base.logs, None, &path)?;
            }
            Err(error) => survey.base_damage = Some(suspected_damage(error, Lost::BaseCheckpoint, 0)?),
        }
        for number in 0..slots {
            let (path, mut slot) = (layout.checkpoint(number), Slot::default());
            match survey.load(&path).await {
                Ok(checkpoint) if survey.era.is_none_or(|era| era == checkpoint.era) => {
                    (slot.mark, slot.has_listed) = (survey.era.and(Some(checkpoint.mark)), !checkpoint.logs.is_empty());
                    survey.take(checkpoint.logs, Some(number), &path)?;
                }
                Ok(_of_an_earlier_era) => slot.mark = Some(Mark::default()),
                Err(error) => slot.suspected_damage = Some(suspected_damage(error, Lost::SlotCheckpoint, number)?),
            }
            survey.slots.push(slot);
        }
        Ok(survey)
    }

    pub fn slots(&self) -> u32 {
        self.slots.len() as u32
    }

    pub fn suspected_damages(&self) -> Vec<SuspectedDamage> {
        self.slots.iter().filter_map(|slot| slot.suspected_damage).chain(self.base_damage).collect()
    }

    /// Reads a slot's journal, and returns the logs whose true end it shows.
    pub async fn read_journal(&mut self, slot: u32, next: Era) -> Result<Logs, StorageError> {
        let (path, mark) = (self.layout.journal(slot), self.slots[slot as usize].mark);
        let owner = self.era.map(|era| Owner { era, slot });
        if let Some((owner, mark)) = owner.zip(mark) {
            match self.read_commits(&path, owner, mark).await {
                Ok((entries, None)) => return Ok(self.add_entries(slot, entries, 0)),
                Ok((entries, Some(torn))) => {
                    let copy = set_aside::name_for(&path, next, "torn");
                    tracing::warn!("the journal's last commit is not whole, and is set aside in {}", copy.display());
                    set_aside::copy(self.disk, &path, torn, &copy).await?;
                    let mut logs = self.add_entries(slot, entries, 0);
                    let unplaced = self.logs.values_mut().filter(|log| log.slot.is_none_or(|own| own == slot));
                    logs.values_mut().chain(unplaced).for_each(|log| log.is_suspect = true);
                    return Ok(logs);
                }
                Err(error) => {
                    self.slots[slot as usize].suspected_damage = Some(suspected_damage(error, Lost::Commits, slot)?)
                }
            }
        }
        let bytes = self.read_whole(&path).await?;
        let Some(owner) = owner.or_else(|| Owner::of_first_commit(&bytes)) else { return Ok(Logs::new()) };
        let found = salvage(&path, &bytes, owner, mark)?;
        Ok(self.add_entries(slot, found.entries, found.unbroken_from))
    }

    /// Returns the remaining logs, marking suspected damage on each that is not known to lie in an intact slot. A lost
    /// file may have been a log's only trace, so this includes any of the `replicas` that were not `replayed`.
    pub fn finish(mut self, replicas: &dyn Fn() -> Vec<PartitionId>, replayed: impl Fn(PartitionId) -> bool) -> Logs {
        if self.suspected_damages().is_empty() {
            return self.logs;
        }
        for id in replicas().into_iter().filter(|&id| !replayed(id)) {
            self.logs.entry(id).or_default();
        }
        for (&id, log) in &mut self.logs {
            let may_hold = |number: u32, slot: &Slot| match log.slot {
                Some(own) => own == number,
                None => !(slot.has_listed && log.state.is_some()),
            };
            let suspected_damages =
                (0..).zip(&self.slots).filter_map(|(nth, slot)| slot.suspected_damage.filter(|_| may_hold(nth, slot)));
            if let Some(worst) = suspected_damages.chain(self.base_damage).max() {
                let state = log.state.get_or_insert_with(|| LogState::new(id));
                state.suspected_damage = state.suspected_damage.max(Some(worst));
            }
        }
        self.logs
    }

    /// Copies the damaged files, which the next era will overwrite. A failure to copy does not stop the start.
    pub async fn keep_damaged(&self, next: Era) {
        for path in self.suspected_damages().into_iter().map(|suspected_damage| suspected_damage.path(self.layout)) {
            let copy = set_aside::name_for(&path, next, "damaged");
            if let Err(error) = set_aside::copy(self.disk, &path, 0..self.size(&path).unwrap_or(0), &copy).await {
                tracing::warn!("no copy of the damaged file is kept: {error}");
                self.disk.remove(&copy).await.ok();
            }
        }
    }

    fn size(&self, path: &Path) -> Result<u64, StorageError> {
        self.files.get(path).copied().ok_or(ErrorKind::NotFound.into()).context("read", path)
    }

    async fn read_whole(&self, path: &Path) -> Result<Bytes, StorageError> {
        let (size, file) = (self.size(path)?, OpenFile::open(self.disk, path.to_owned()).await?);
        let mut bytes = Vec::with_capacity(size as usize);
        for start in (0..size).step_by(MAX_COMMIT_BYTES as usize) {
            bytes.extend(file.read(self.disk, start..size.min(start + MAX_COMMIT_BYTES)).await?);
        }
        Ok(bytes.into())
    }

    async fn load(&self, path: &Path) -> Result<Checkpoint, StorageError> {
        Checkpoint::parse(self.read_whole(path).await?, path)
    }

    fn take(&mut self, saved: Vec<SavedLog>, slot: Option<u32>, path: &Path) -> Result<(), StorageError> {
        for SavedLog { state, stranded } in saved {
            let state = LogState::decode(&state).map_err(|error| StorageError::damaged(path, 0, error))?;
            let log = self.logs.entry(state.id).or_default();
            (log.state, log.entries, log.slot) = (Some(state), stranded, slot);
        }
        Ok(())
    }

    /// Returns the journal's entries, and the byte range of its last commit if that is torn.
    async fn read_commits(
        &self,
        path: &Path,
        owner: Owner,
        mark: Mark,
    ) -> Result<(Vec<Entry>, Option<Range<u64>>), StorageError> {
        let size = self.size(path)?;
        let (file, mut entries) = (OpenFile::open(self.disk, path.to_owned()).await?, Vec::new());
        let mut journal = Reader::new(self.disk, &file, owner, mark);
        while journal.read_commit(|entry| entries.push(entry)).await? {}
        if is_truncated(size, mark, journal.reach().await?) {
            return Err(StorageError::damaged(path, size, CUT_SHORT));
        }
        let torn = journal.torn_commit().await?;
        journal.check_end().await.map(|()| (entries, torn))
    }

    /// An entry starts where its log's durable bytes ended. So replay notices anything that is missing before it.
    fn add_entries(&mut self, slot: u32, entries: Vec<Entry>, unbroken_from: usize) -> Logs {
        let mut known = Logs::new();
        for (nth, entry) in entries.into_iter().enumerate() {
            let log = match nth < unbroken_from {
                true => self.logs.entry(entry.log).or_default(),
                false => known.entry(entry.log).or_insert_with(|| self.logs.remove(&entry.log).unwrap_or_default()),
            };
            log.slot = Some(slot);
            log.entries.push(entry);
        }
        known
    }
}

/// Turns a `Damaged` error into suspected damage. Any other error may be temporary, and so stops the start.
fn suspected_damage(error: StorageError, lost: Lost, slot: u32) -> Result<SuspectedDamage, StorageError> {
    let StorageError::Damaged { position, .. } = error else { return Err(error) };
    tracing::error!("{error}");
    Ok(SuspectedDamage { lost, slot, position })
}
