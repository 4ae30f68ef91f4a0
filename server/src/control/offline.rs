//! Examines and repairs the control plane's files in a data directory that no broker is using.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use openraft::{EntryPayload, LogIdOptionExt};
use serde::de::DeserializeOwned;

use super::log_store::{self, Change};
use super::state_machine::{self, SnapshotFile};
use super::stored;
use crate::metadata::Image;

/// The reflected polynomial of CRC-32C.
const POLYNOMIAL: u32 = 0x82f6_3b78;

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
        if self.read::<serde_json::Value>(&identity, "identity", Remedy::None)?.is_none() {
            self.note(&identity, 0, "it is missing", Remedy::None);
        }
        if metadata.is_dir() { self.read_metadata(&metadata) } else { Ok(()) }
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
            stored::replace_bytes(path, bytes)?;
        }
        Ok(())
    }

    fn read_metadata(&mut self, folder: &Path) -> io::Result<()> {
        let (log_path, snapshot_path) = (folder.join("log"), folder.join("snapshot"));
        let snapshot = self.read::<SnapshotFile>(&snapshot_path, state_machine::KIND, Remedy::None)?;
        let (mut image, mut version, mut applied) = (Image::default(), 0, 0);
        if let Some(SnapshotFile { applied: position, contents }) = snapshot.and_then(|mut all| all.kept.pop()) {
            self.is_shared |= position.last_membership.nodes().count() > 1;
            (version, applied) = (contents.version, position.last_log_id.next_index());
            image = contents.records.into_iter().collect();
        }
        let Some(Values { kept, cut }) = self.read::<Vec<Change>>(&log_path, log_store::KIND, Remedy::Cut)? else {
            self.note(&log_path, 0, "it is missing", Remedy::None);
            return Ok(());
        };
        self.is_shared |= kept.iter().chain(&cut).flatten().any(|change| {
            let Change::Append(entry) = change else { return false };
            matches!(&entry.payload, EntryPayload::Membership(members) if members.nodes().count() > 1)
        });
        let mut log = log_store::Log::default();
        kept.into_iter().flatten().for_each(|change| log.apply(change));
        if log.purged.next_index() > applied && !snapshot_path.exists() {
            self.note(&snapshot_path, 0, "it is missing", Remedy::None);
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

    /// `last_resort` is the remedy for more than a flipped bit.
    fn read<T: DeserializeOwned>(
        &mut self,
        path: &Path,
        kind: &str,
        last_resort: Remedy,
    ) -> io::Result<Option<Values<T>>> {
        let mut bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(stored::naming(path))?,
        };
        let (flaws, mut values) = (self.flaws.len(), Values { kept: Vec::new(), cut: Vec::new() });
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
        for line in bytes[position..].split_inclusive_mut(|&byte| byte == b'\n') {
            let parse = |line: &[u8]| serde_json::from_str::<T>(stored::checked_json(line)?).ok();
            if line != b"\n" {
                let value = parse(line).or_else(|| {
                    let flipped = flip_back(line)?;
                    let value = parse(line)?;
                    self.note(path, position + flipped, "a bit is flipped", Remedy::FlipBack);
                    Some(value)
                });
                if value.is_none() {
                    self.note(path, position, "a line is cut short or fails its checksum", last_resort);
                    cut_at.get_or_insert(position);
                }
                (if cut_at.is_some() { &mut values.cut } else { &mut values.kept }).extend(value);
            }
            position += line.len();
        }
        if values.kept.is_empty() && cut_at.is_none() {
            self.note(path, position, "it holds nothing but its heading", Remedy::None);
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

/// Flips the one bit of a line's JSON that makes its checksum match, if there is one, and returns its byte's place.
///
/// A CRC is linear, so a flipped bit changes it by an amount that depends only on the bit's distance from the end.
fn flip_back(line: &mut [u8]) -> Option<usize> {
    let (prefix, rest) = line.split_at_mut_checked(9)?;
    let expected = u32::from_str_radix(str::from_utf8(&prefix[..8]).ok()?, 16).ok()?;
    let json = rest.split_last_mut()?.1;
    let (difference, mut change) = (crc32c::crc32c(json) ^ expected, 1_u32);
    let bit = (0..json.len() * 8).rev().find(|_| {
        change = (change >> 1) ^ if change & 1 == 1 { POLYNOMIAL } else { 0 };
        change == difference
    })?;
    json[bit / 8] ^= 1 << (bit % 8);
    Some(prefix.len() + bit / 8)
}
