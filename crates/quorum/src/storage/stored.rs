//! The file format of the control plane: a versioned heading, then one checksummed JSON value to a line.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::{BlockingFiles, OpenFile, RealFiles};

const VERSION: u32 = 1;

/// A file, split where it stops being intact.
pub(crate) struct Lines<'a> {
    /// The heading and the values before any bad line. Empty if the heading is bad.
    pub whole: &'a [u8],
    /// The JSON of those values.
    pub intact: Vec<&'a str>,
    pub rest: &'a [u8],
}

impl<'a> Lines<'a> {
    pub fn of(bytes: &'a [u8], kind: &str) -> Self {
        let (heading, mut intact) = (heading(kind), Vec::new());
        let Some(mut rest) = bytes.strip_prefix(heading.as_bytes()) else {
            return Self { whole: &[], intact, rest: bytes };
        };
        while let Some(line) = rest.strip_prefix(b"\n").map(first_line)
            && let Some(json) = checked_json(line)
        {
            intact.push(json);
            rest = &rest[1 + line.len()..];
        }
        Self { whole: &bytes[..bytes.len() - rest.len()], intact, rest }
    }

    /// The JSON of the good lines after a bad one. Only the last write can be torn, so any such line proves damage.
    pub fn stranded(&self) -> impl Iterator<Item = &'a str> {
        self.rest.split_inclusive(|&byte| byte == b'\n').filter_map(checked_json)
    }
}

/// The empty line in front keeps one damaged newline from joining two values into what looks like a torn tail.
pub(crate) fn encode(value: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(format!("\n{:08x} {json}\n", crc32c::crc32c(json.as_bytes())))
}

pub(crate) fn heading(kind: &str) -> String {
    format!("spool {kind} {VERSION}\n")
}

/// Durably replaces the file. A crash leaves the old one or the new.
pub(crate) fn replace_bytes(disk: &dyn BlockingFiles, path: &Path, bytes: &[u8]) -> io::Result<Box<dyn OpenFile>> {
    let draft = path.with_extension("new");
    let write = || {
        let file = disk.open(&draft)?;
        file.shorten(0)?;
        file.write(bytes, 0)?;
        file.sync()?;
        disk.rename(&draft, path)?;
        disk.sync_parent(path)?;
        Ok(file)
    };
    write().map_err(naming(path))
}

/// Creates a directory and its missing parents so that they survive a power cut.
pub fn create_directory(path: &Path) -> io::Result<()> {
    let missing: Vec<&Path> =
        path.ancestors().take_while(|path| path.file_name().is_some() && !path.exists()).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().try_for_each(|directory| RealFiles.sync_parent(directory))
}

/// Adds the file's path to an error.
pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// The values before any bad line.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], kind: &str) -> io::Result<Vec<T>> {
    Lines::of(bytes, kind).intact.into_iter().map(parse).collect()
}

/// A heading that names another version is `Unsupported`.
pub(crate) fn check_version(bytes: &[u8], kind: &str) -> io::Result<()> {
    let version = str::from_utf8(first_line(bytes)).ok().and_then(|line| line.strip_prefix(&format!("spool {kind} ")));
    match version.and_then(|version| version.strip_suffix('\n')?.parse::<u32>().ok()) {
        Some(VERSION) | None => Ok(()),
        Some(other) => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!(
                "it has format version {other}, and this Spool reads version {VERSION}; run the release that wrote it"
            ),
        )),
    }
}

/// Parses JSON that passed its checksum. A failure is `Unsupported`, so that no repair mistakes it for damage.
pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> io::Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let message = format!("this Spool does not understand an intact line ({error}); run the release that wrote it");
        io::Error::new(io::ErrorKind::Unsupported, message)
    })
}

fn first_line(bytes: &[u8]) -> &[u8] {
    bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default()
}

fn checked_json(line: &[u8]) -> Option<&str> {
    let (checksum, json) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once(' ')?;
    (checksum == format!("{:08x}", crc32c::crc32c(json.as_bytes()))).then_some(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file of three values, and where the last one's write began.
    fn file() -> (Vec<u8>, usize) {
        let acknowledged = format!("spool test 1\n{}{}", encode(&"one").unwrap(), encode(&"two\n").unwrap());
        (format!("{acknowledged}{}", encode(&"three").unwrap()).into_bytes(), acknowledged.len())
    }

    #[test]
    fn a_last_write_that_was_cut_short_or_left_as_zeros_is_dropped() {
        let (whole, last) = file();
        for length in last..whole.len() {
            let (mut zeroed_end, mut zeroed_start) = (whole.clone(), whole.clone());
            zeroed_end[length..].fill(0);
            zeroed_start[last..=length].fill(0);
            for bytes in [&whole[..length], &zeroed_end, &zeroed_start] {
                let lines = Lines::of(bytes, "test");
                assert_eq!(decode::<String>(bytes, "test").unwrap(), ["one", "two\n"]);
                assert_eq!((lines.whole.len(), lines.stranded().count()), (last, 0));
            }
        }
    }

    #[test]
    fn any_flipped_bit_before_the_last_write_strands_a_good_line() {
        let (whole, last) = file();
        for bit in 0..last * 8 {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Lines::of(&bytes, "test").stranded().next().is_some(), "bit {bit}");
        }
    }
}
