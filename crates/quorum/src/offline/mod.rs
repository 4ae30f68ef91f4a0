//! Examines and repairs the control plane's files in a data directory that no broker is using.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use openraft::{EntryPayload, LogIdOptionExt, Membership};
use serde::de::DeserializeOwned;
use spool_metadata::Image;
use uuid::Uuid;

use super::types::{Member, RaftId};
use crate::storage::disk::{BlockingFiles, RealFiles};
use crate::storage::log_file;
use crate::storage::log_store::{self, Change};
use crate::storage::state_machine::{self, SnapshotFile};
use crate::storage::stored::{self, Lines};
use crate::storage::two_copies::{Copies, holds_one_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The file's other copy is sound.
    Copy,
    /// The log is truncated here, which loses the changes that follow.
    Truncate,
    /// Only a backup helps.
    None,
}

pub struct Flaw {
    pub path: PathBuf,
    pub position: usize,
    pub reason: String,
    pub remedy: Remedy,
}

/// The files of a node's directories, as far as they can be read.
#[derive(Default)]
pub struct Examination {
    pub flaws: Vec<Flaw>,
    /// `None` if no directory had the metadata.
    pub image: Option<Image>,
    /// The metadata log has had other members.
    pub is_shared: bool,
    /// The directory ids of the last voters that the log records. `directories` has this node's own.
    voters: BTreeSet<Uuid>,
    directories: BTreeSet<Uuid>,
    /// What each flawed file should hold.
    repaired: BTreeMap<PathBuf, Vec<u8>>,
}

/// A file's values: those before any line that is beyond repair, and those after it.
struct Values<T> {
    kept: Vec<T>,
    stranded: Vec<T>,
}

impl Examination {
    pub fn add(&mut self, directory: &Path) -> io::Result<()> {
        let (identity, metadata) = (directory.join("identity"), directory.join("metadata"));
        match self.read::<serde_json::Value>(&identity, "identity", holds_one_value, Remedy::None)? {
            Some(values) => {
                let id = |value: &serde_json::Value| value["directory_id"].as_str()?.parse::<Uuid>().ok();
                self.directories.extend(values.kept.first().and_then(id));
            }
            None => self.note(&identity, 0, "it is missing", Remedy::None),
        }
        if metadata.is_dir() { self.read_metadata(&metadata) } else { Ok(()) }
    }

    /// Whether no other node is known to be a voter.
    pub fn is_only_voter(&self) -> bool {
        self.voters.len() == 1 && (!self.is_shared || self.voters.is_subset(&self.directories))
    }

    pub fn needs(&self, remedy: Remedy) -> bool {
        self.flaws.iter().any(|flaw| flaw.remedy == remedy)
    }

    /// Replaces each flawed file in one step, and keeps the old one in `keep`.
    pub fn repair(&self, directory: &Path, keep: &Path) -> io::Result<()> {
        for (path, bytes) in &self.repaired {
            let Ok(relative) = path.strip_prefix(directory) else { continue };
            let kept = keep.join(relative);
            let parent = kept.parent().expect("it lies in `keep`");
            if path.exists() {
                stored::create_directory(parent)
                    .and_then(|()| fs::hard_link(path, &kept))
                    .and_then(|()| RealFiles.sync_parent(&kept))
                    .map_err(stored::naming(&kept))?;
            }
            stored::replace_bytes(&RealFiles, path, bytes)?;
        }
        let note = log_file::note_path(&directory.join("metadata/log"));
        if self.needs(Remedy::Truncate) && note.exists() {
            fs::remove_file(&note).and_then(|()| RealFiles.sync_parent(&note)).map_err(stored::naming(&note))?;
        }
        Ok(())
    }

    fn read_metadata(&mut self, directory: &Path) -> io::Result<()> {
        let (log_path, snapshot_path) = (directory.join("log"), directory.join("snapshot"));
        let snapshot = self.read::<SnapshotFile>(&snapshot_path, state_machine::KIND, holds_one_value, Remedy::None)?;
        let (mut image, mut version, mut applied) = (Image::default(), 0, 0);
        if let Some(SnapshotFile { applied: position, contents }) = snapshot.and_then(|mut all| all.kept.pop()) {
            self.note_members(position.last_membership.membership());
            (version, applied) = (contents.version, position.last_log_id.next_index());
            image = contents.records.into_iter().collect();
            // A broker that does not vote is dropped from the members while it is down, and keeps its copy of the log.
            self.is_shared |= image.brokers().any(|broker| !self.voters.contains(&broker.directory_id));
        }
        let is_sound = log_file::judge(&RealFiles, &log_path);
        let Some(Values { kept, stranded }) =
            self.read::<Vec<Change>>(&log_path, log_file::KIND, is_sound, Remedy::Truncate)?
        else {
            self.note(&log_path, 0, "it is missing", Remedy::None);
            return Ok(());
        };
        for change in kept.iter().chain(&stranded).flatten() {
            if let Change::Append(entry) = change
                && let EntryPayload::Membership(members) = &entry.payload
            {
                self.note_members(members);
            }
        }
        let mut log = log_store::Log::default();
        kept.into_iter().flatten().for_each(|change| log.apply(change));
        let is_unreadable = self.flaws.iter().any(|flaw| flaw.path == snapshot_path && flaw.remedy == Remedy::None);
        if log.purged.next_index() > applied && !is_unreadable {
            let reason = if snapshot_path.exists() { "it ends before the log starts" } else { "it is missing" };
            self.note(&snapshot_path, 0, reason, Remedy::None);
        }
        // A lone node commits everything in its log when it starts.
        let end = if self.is_shared { log.committed.next_index() } else { u64::MAX };
        if log.purged.next_index() <= applied {
            for (index, entry) in log.entries.split_off(&applied).into_iter().take_while(|(index, _)| *index < end) {
                if let EntryPayload::Normal(proposal) = entry.payload
                    && proposal.base == version
                {
                    proposal.records.into_iter().for_each(|record| image.apply(record));
                    version = index;
                }
            }
        }
        // Truncating to before the first registration would leave a log that does not know this directory, and so
        // cannot start.
        if image.brokers().next().is_none() && !self.is_shared {
            self.flaws
                .iter_mut()
                .filter(|flaw| flaw.remedy == Remedy::Truncate)
                .for_each(|flaw| flaw.remedy = Remedy::None);
        }
        self.image = Some(image);
        Ok(())
    }

    fn note_members(&mut self, members: &Membership<RaftId, Member>) {
        self.is_shared |= members.nodes().count() > 1;
        self.voters = members.voter_ids().filter_map(|id| Some(members.get_node(&id)?.directory_id)).collect();
    }

    /// `last_resort` is the remedy if neither copy is sound.
    fn read<T: DeserializeOwned>(
        &mut self,
        path: &Path,
        kind: &str,
        is_sound: impl Fn(&Lines) -> bool,
        last_resort: Remedy,
    ) -> io::Result<Option<Values<T>>> {
        let Some(copies) = Copies::read(&RealFiles, path, kind, is_sound)? else { return Ok(None) };
        let lines = Lines::of(&copies.best.bytes, kind);
        let (flawed, remedy) = match copies.check() {
            Ok(()) => (Vec::from_iter(copies.damaged()), Remedy::Copy),
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            // A log that is truncated before its first value would not open.
            Err(_) if lines.intact.is_empty() => (vec![&copies.best, &copies.other], Remedy::None),
            Err(_) => (vec![&copies.best, &copies.other], last_resort),
        };
        for copy in flawed {
            self.note(&copy.path, copy.intact_bytes, &copy.reason(), remedy);
            self.repaired.insert(copy.path.clone(), lines.whole.to_vec());
        }
        let parse = |json| stored::parse(json).map_err(stored::naming(path));
        let kept = lines.intact.iter().copied().map(parse).collect::<io::Result<_>>()?;
        Ok(Some(Values { kept, stranded: lines.stranded().map(parse).collect::<io::Result<_>>()? }))
    }

    fn note(&mut self, path: &Path, position: usize, reason: &str, remedy: Remedy) {
        self.flaws.push(Flaw { path: path.to_owned(), position, reason: reason.to_owned(), remedy });
    }
}
