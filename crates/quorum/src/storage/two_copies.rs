//! Keeps each file of the control plane twice, so that damage to one copy costs nothing.
//!
//! A change is durable in the primary copy before it is made to the second, and in both before anything acts on it. So
//! either copy alone holds all that was acknowledged.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::BlockingFiles;
use super::stored::{self, Lines};

/// The paths of the primary copy and the second copy.
pub(crate) fn both(path: &Path) -> [PathBuf; 2] {
    [path.to_owned(), path.with_extension("spare")]
}

pub fn exists(path: &Path) -> bool {
    both(path).iter().any(|copy| copy.exists())
}

/// Reads a file that `replace` wrote, and repairs either copy from the other.
pub fn read_one<T: DeserializeOwned>(disk: &dyn BlockingFiles, path: &Path, kind: &str) -> io::Result<Option<T>> {
    let Some(copies) = Copies::read(disk, path, kind, holds_one_value)? else { return Ok(None) };
    let bytes = copies.repair(disk)?;
    Ok(stored::decode(&bytes, kind).map_err(stored::naming(path))?.pop())
}

/// Durably replaces both copies with ones that hold `value`. A crash leaves each old or new.
pub fn replace(disk: &dyn BlockingFiles, path: &Path, kind: &str, value: &impl Serialize) -> io::Result<()> {
    let text = stored::heading(kind) + &stored::encode(value)?;
    both(path).iter().try_for_each(|copy| stored::replace_bytes(disk, copy, text.as_bytes()).map(drop))
}

pub(crate) fn holds_one_value(lines: &Lines) -> bool {
    lines.intact.len() == 1 && lines.rest.is_empty()
}

pub(crate) struct OneCopy {
    pub path: PathBuf,
    /// Empty if there is a `failure` to read them.
    pub bytes: Vec<u8>,
    failure: Option<io::Error>,
    /// Where the last value before any bad line ends.
    pub intact_bytes: usize,
    is_sound: bool,
}

impl OneCopy {
    fn intact(&self) -> &[u8] {
        &self.bytes[..self.intact_bytes]
    }

    fn is_missing(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.kind() == ErrorKind::NotFound)
    }

    /// What is wrong after the intact bytes of a copy that is not sound.
    pub fn reason(&self) -> String {
        match &self.failure {
            _ if self.is_missing() => "it is missing".into(),
            Some(failure) => failure.to_string(),
            None if self.intact_bytes == 0 => "it does not start with its heading".into(),
            None if self.intact_bytes == self.bytes.len() => "it has lost its end".into(),
            None => "a line is cut short or fails its checksum".into(),
        }
    }

    fn describe(&self) -> String {
        match self.failure {
            Some(_) => format!("{}: {}", self.path.display(), self.reason()),
            None => format!("{}: it is damaged at byte {}", self.path.display(), self.intact_bytes),
        }
    }
}

pub(crate) struct Copies {
    /// The copy to trust. If neither is sound, the one with more intact bytes.
    pub best: OneCopy,
    pub other: OneCopy,
}

impl Copies {
    /// `None` if both are missing. `is_sound` judges a copy by itself.
    pub fn read(
        disk: &dyn BlockingFiles,
        path: &Path,
        kind: &str,
        is_sound: impl Fn(&Lines) -> bool,
    ) -> io::Result<Option<Self>> {
        let [mut file, second] = both(path).map(|path| {
            let (bytes, failure) = disk.read(&path).map_or_else(|error| (vec![], Some(error)), |bytes| (bytes, None));
            let lines = Lines::of(&bytes, kind);
            OneCopy { intact_bytes: lines.whole.len(), is_sound: is_sound(&lines), path, bytes, failure }
        });
        // A later release would write the primary copy first, so only that one's version is checked.
        stored::check_version(&file.bytes, kind).map_err(stored::naming(path))?;
        if file.is_missing() && second.is_missing() {
            return Ok(None);
        }
        let is_second_longer = second.intact_bytes > file.intact_bytes;
        file.is_sound &= !(is_second_longer && second.intact().starts_with(file.intact()));
        let is_second_best = !file.is_sound && (second.is_sound || is_second_longer);
        Ok(Some(if is_second_best { Self { best: second, other: file } } else { Self { best: file, other: second } }))
    }

    /// The copy that is damaged, if any. A missing second copy is not damage, since a crash can leave a new file so.
    pub fn damaged(&self) -> Option<&OneCopy> {
        let is_unmade = self.other.is_missing() && self.other.path == both(&self.best.path)[1];
        Some(&self.other).filter(|other| !other.is_sound && !is_unmade)
    }

    /// Fails if neither is sound. Damage is `InvalidData`.
    pub fn check(&self) -> io::Result<()> {
        if self.best.is_sound {
            return Ok(());
        }
        let failure = self.best.failure.as_ref().filter(|_| !self.best.is_missing());
        let message = format!("{}; and {}", self.best.describe(), self.other.describe());
        Err(io::Error::new(failure.map_or(ErrorKind::InvalidData, io::Error::kind), message))
    }

    /// Makes both copies durably equal to the best one, and returns their contents.
    pub fn repair(self, disk: &dyn BlockingFiles) -> io::Result<Vec<u8>> {
        self.check()?;
        let (best, wanted, source) = (&self.best, self.best.intact(), self.best.path.display());
        if best.bytes.len() > wanted.len() {
            let torn_bytes = best.bytes.len() - wanted.len();
            tracing::warn!("{source}: dropping the last {torn_bytes} bytes, a write that never finished");
        }
        for copy in [best, &self.other] {
            if copy.intact_bytes > 0 && wanted.starts_with(copy.intact()) {
                complete(disk, copy, wanted).map_err(stored::naming(&copy.path))?;
            } else {
                stored::replace_bytes(disk, &copy.path, wanted)?;
            }
        }
        if let Some(copy) = self.damaged() {
            tracing::warn!("{}. It has been written again from {source}. Check the disk", copy.describe());
        }
        let mut bytes = self.best.bytes;
        bytes.truncate(self.best.intact_bytes);
        Ok(bytes)
    }
}

/// Extends a copy to `wanted`. Works in place, since a full disk has no room for another file.
fn complete(disk: &dyn BlockingFiles, copy: &OneCopy, wanted: &[u8]) -> io::Result<()> {
    let (file, end) = (disk.open(&copy.path)?, copy.intact_bytes);
    if copy.bytes.len() > end {
        // Otherwise a crash could leave old lines after the new ones.
        file.shorten(end as u64).and_then(|()| file.sync())?;
    }
    if wanted.len() > end {
        file.write(&wanted[end..], end as u64)?;
    }
    // A killed process may have left a whole line, or a renamed file, that is not yet durable.
    file.sync()?;
    disk.sync_parent(&copy.path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::RealFiles;

    fn written() -> (tempfile::TempDir, [PathBuf; 2], Vec<u8>) {
        let directory = tempfile::tempdir().unwrap();
        let paths = both(&directory.path().join("file"));
        replace(&RealFiles, &paths[0], "test", &"value").unwrap();
        let whole = fs::read(&paths[0]).unwrap();
        (directory, paths, whole)
    }

    fn read(path: &Path) -> io::Result<Option<String>> {
        read_one(&RealFiles, path, "test")
    }

    #[test]
    fn either_copy_is_repaired_after_any_cut_or_flip_that_names_no_other_version() {
        let (_directory, paths, whole) = written();
        let cuts = (0..whole.len()).map(|length| whole[..length].to_vec());
        let flips = (0..whole.len() * 8).map(|bit| {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        for bytes in cuts.chain(flips) {
            for damaged in &paths {
                fs::write(damaged, &bytes).unwrap();
                let version = bytes.get("spool test ".len()).filter(|digit| digit.is_ascii_digit());
                if *damaged == paths[0] && version.is_some_and(|digit| *digit != b'1') {
                    assert_eq!(read(&paths[0]).unwrap_err().kind(), ErrorKind::Unsupported);
                    fs::write(damaged, &whole).unwrap();
                } else {
                    assert_eq!(read(&paths[0]).unwrap().unwrap(), "value");
                    assert_eq!(fs::read(damaged).unwrap(), whole);
                }
            }
        }
    }

    #[test]
    fn a_missing_copy_is_made_again_and_damage_to_both_names_both() {
        let (_directory, paths, whole) = written();
        for missing in &paths {
            fs::remove_file(missing).unwrap();
            assert_eq!(read(&paths[0]).unwrap().unwrap(), "value");
            assert_eq!(fs::read(missing).unwrap(), whole);
        }
        fs::write(&paths[0], &whole[..20]).unwrap();
        fs::remove_file(&paths[1]).unwrap();
        let said = read(&paths[0]).unwrap_err().to_string();
        assert!(
            said.contains("file: it is damaged at byte 13") && said.contains("file.spare: it is missing"),
            "{said}"
        );
        assert_eq!(fs::read(&paths[0]).unwrap(), whole[..20]);
    }
}
