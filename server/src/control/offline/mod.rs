//! Examines and repairs the control plane's files in a data directory that no broker is using.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use openraft::{EntryPayload, LogIdOptionExt, Membership};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::disk::RealDisk;
use super::flipped_bit::flip_back;
use super::log_store::{self, Change};
use super::state_machine::{self, SnapshotFile};
use super::types::{Member, RaftId};
use super::{log_file, stored};
use crate::metadata::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// One bit is wrong, and the checksum says which.
    FlipBack,
    /// The log ends here, without the changes that follow.
    Cut,
    /// Only a backup helps.
    None,
}

pub struct Flaw {
    pub path: PathBuf,
    pub position: usize,
    pub reason: &'static str,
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
    /// The directories of the last voters that the log tells of, and this node's.
    voters: BTreeSet<Uuid>,
    directories: BTreeSet<Uuid>,
    /// What each flawed file should hold.
    mended: BTreeMap<PathBuf, Vec<u8>>,
}

/// A file's values: those before any line that is beyond repair, and those after it.
struct Values<T> {
    kept: Vec<T>,
    cut: Vec<T>,
}

impl Examination {
    pub fn add(&mut self, directory: &Path) -> io::Result<()> {
        let (identity, metadata) = (directory.join("identity"), directory.join("metadata"));
        match self.read::<serde_json::Value>(&identity, "identity", Remedy::None)? {
            Some(values) => {
                let id = |value: &serde_json::Value| value["directory_id"].as_str()?.parse::<Uuid>().ok();
                self.directories.extend(values.kept.first().and_then(id));
            }
            None => self.note(&identity, 0, "it is missing", Remedy::None),
        }
        if metadata.is_dir() { self.read_metadata(&metadata) } else { Ok(()) }
    }

    /// Whether no other node is known to have a say in the metadata.
    pub fn is_only_voter(&self) -> bool {
        self.voters.len() == 1 && (!self.is_shared || self.voters.is_subset(&self.directories))
    }

    pub fn needs(&self, remedy: Remedy) -> bool {
        self.flaws.iter().any(|flaw| flaw.remedy == remedy)
    }

    /// Replaces each flawed file in one step, and keeps the old one in `keep`.
    pub fn repair(&self, directory: &Path, keep: &Path) -> io::Result<()> {
        for (path, bytes) in &self.mended {
            let Ok(relative) = path.strip_prefix(directory) else { continue };
            let kept = keep.join(relative);
            let folder = kept.parent().expect("it lies in `keep`");
            stored::create_directory(folder)
                .and_then(|()| fs::hard_link(path, &kept))
                .and_then(|()| fs::File::open(folder)?.sync_all())
                .map_err(stored::naming(&kept))?;
            if log_file::has_lost_its_end(&RealDisk, path, bytes) {
                let note = log_file::note_path(path);
                fs::remove_file(&note).map_err(stored::naming(&note))?;
            }
            stored::replace_bytes(&RealDisk, path, bytes)?;
        }
        Ok(())
    }

    fn read_metadata(&mut self, folder: &Path) -> io::Result<()> {
        let (log_path, snapshot_path) = (folder.join("log"), folder.join("snapshot"));
        let snapshot = self.read::<SnapshotFile>(&snapshot_path, state_machine::KIND, Remedy::None)?;
        let (mut image, mut version, mut applied) = (Image::default(), 0, 0);
        if let Some(SnapshotFile { applied: position, contents }) = snapshot.and_then(|mut all| all.kept.pop()) {
            self.note_members(position.last_membership.membership());
            (version, applied) = (contents.version, position.last_log_id.next_index());
            image = contents.records.into_iter().collect();
            // A broker that does not vote is dropped from the members while it is down, and keeps its copy of the log.
            self.is_shared |= image.brokers().any(|broker| !self.voters.contains(&broker.directory_id));
        }
        let Some(Values { kept, cut }) = self.read::<Vec<Change>>(&log_path, log_file::KIND, Remedy::Cut)? else {
            self.note(&log_path, 0, "it is missing", Remedy::None);
            return Ok(());
        };
        for change in kept.iter().chain(&cut).flatten() {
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
        // A node alone commits at its start whatever it has appended.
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
        // Before its first registration, the log does not know the directory, and the start would refuse that.
        if image.brokers().next().is_none() && !self.is_shared {
            self.flaws.iter_mut().filter(|flaw| flaw.remedy == Remedy::Cut).for_each(|flaw| flaw.remedy = Remedy::None);
        }
        self.image = Some(image);
        Ok(())
    }

    fn note_members(&mut self, members: &Membership<RaftId, Member>) {
        self.is_shared |= members.nodes().count() > 1;
        self.voters = members.voter_ids().filter_map(|id| Some(members.get_node(&id)?.directory_id)).collect();
    }

    /// `last_resort` is the remedy for more than a flipped bit.
    fn read<T: DeserializeOwned>(
        &mut self,
        path: &Path,
        kind: &str,
        last_resort: Remedy,
    ) -> io::Result<Option<Values<T>>> {
        let Some(mut bytes) = stored::read_bytes(&RealDisk, path)? else { return Ok(None) };
        let (flaws, mut values) = (self.flaws.len(), Values { kept: Vec::new(), cut: Vec::new() });
        for place in flip_back(&mut bytes, kind) {
            self.note(path, place, "a bit is flipped", Remedy::FlipBack);
        }
        let heading = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        match stored::check_heading(heading, kind) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Err(stored::naming(path)(error)),
            Err(_) => {
                self.note(path, 0, "it does not start with its heading", Remedy::None);
                return Ok(Some(values));
            }
            Ok(()) => {}
        }
        let (mut position, mut cut_at) = (heading.len(), None);
        for line in bytes[position..].split_inclusive(|&byte| byte == b'\n') {
            if line != b"\n" {
                let value =
                    stored::checked_json(line).map(stored::parse::<T>).transpose().map_err(stored::naming(path))?;
                if value.is_none() {
                    // A log that is cut before its first value does not open.
                    let remedy = if values.kept.is_empty() { Remedy::None } else { last_resort };
                    self.note(path, position, "a line is cut short or fails its checksum", remedy);
                    cut_at.get_or_insert(position);
                }
                (if cut_at.is_some() { &mut values.cut } else { &mut values.kept }).extend(value);
            }
            position += line.len();
        }
        if values.kept.is_empty() && cut_at.is_none() {
            self.note(path, position, "it holds nothing but its heading", Remedy::None);
        } else if cut_at.is_none() && log_file::has_lost_its_end(&RealDisk, path, &bytes) {
            self.note(path, position, "it has lost its end", last_resort);
        }
        if self.flaws.len() > flaws {
            bytes.truncate(cut_at.unwrap_or(position));
            self.mended.insert(path.to_owned(), bytes);
        }
        Ok(Some(values))
    }

    fn note(&mut self, path: &Path, position: usize, reason: &'static str, remedy: Remedy) {
        self.flaws.push(Flaw { path: path.to_owned(), position, reason, remedy });
    }
}
