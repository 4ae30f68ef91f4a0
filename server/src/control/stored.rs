//! The file format of the control plane: a versioned heading, then one checksummed JSON value to a line.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::{Disk, OpenFile, RealDisk};

const VERSION: u32 = 1;

/// What a file holds, up to a torn last write.
pub(super) struct Contents<T> {
    pub values: Vec<T>,
    /// How many bytes follow the last whole value.
    pub torn_bytes: usize,
}

/// The empty line in front keeps one damaged newline from joining two values into what looks like a torn tail.
pub(super) fn encode(value: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(format!("\n{:08x} {json}\n", crc32c::crc32c(json.as_bytes())))
}

pub(super) fn heading(kind: &str) -> String {
    format!("spool {kind} {VERSION}\n")
}

/// `None` if there is no such file.
pub(super) fn read_bytes(disk: &dyn Disk, path: &Path) -> io::Result<Option<Vec<u8>>> {
    match disk.read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(naming(path)),
    }
}

/// Reads a file that `replace` wrote.
pub fn read_one<T: DeserializeOwned>(disk: &dyn Disk, path: &Path, kind: &str) -> io::Result<Option<T>> {
    let Some(bytes) = read_bytes(disk, path)? else { return Ok(None) };
    let Contents { mut values, torn_bytes } = decode(&bytes, kind).map_err(naming(path))?;
    if values.len() != 1 || torn_bytes > 0 {
        return Err(naming(path)(damaged_at(bytes.len() - torn_bytes)));
    }
    Ok(values.pop())
}

/// Durably replaces the file with one that holds `value`. A crash leaves the old file or the new.
pub fn replace(disk: &dyn Disk, path: &Path, kind: &str, value: &impl Serialize) -> io::Result<()> {
    replace_bytes(disk, path, (heading(kind) + &encode(value)?).as_bytes()).map(drop)
}

pub(super) fn replace_bytes(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> io::Result<Box<dyn OpenFile>> {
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
    missing.into_iter().try_for_each(|folder| RealDisk.sync_parent(folder))
}

/// Adds the file's path to an error.
pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// A bad line before a good one is damage, and an error.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], kind: &str) -> io::Result<Contents<T>> {
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let heading = lines.next().unwrap_or_default();
    check_heading(heading, kind)?;
    let (mut position, mut good_end, mut first_bad) = (heading.len(), heading.len(), None);
    let mut values = Vec::new();
    for line in lines {
        match (checked_json(line), first_bad) {
            (Some(_), Some(bad)) => return Err(damaged_at(bad)),
            (Some(json), None) => {
                values.push(parse(json)?);
                good_end = position + line.len();
            }
            (None, None) if line != b"\n" => first_bad = Some(position),
            (None, _) => {}
        }
        position += line.len();
    }
    Ok(Contents { values, torn_bytes: bytes.len() - good_end })
}

/// Another version is `Unsupported`.
pub(super) fn check_heading(line: &[u8], kind: &str) -> io::Result<()> {
    let version = str::from_utf8(line).ok().and_then(|line| line.strip_prefix(&format!("spool {kind} ")));
    match version.and_then(|version| version.strip_suffix('\n')?.parse::<u32>().ok()) {
        Some(VERSION) => Ok(()),
        Some(other) => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!(
                "it has format version {other}, and this Spool reads version {VERSION}; run the release that wrote it"
            ),
        )),
        None => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("it is damaged at byte 0, or is not a Spool {kind} file"),
        )),
    }
}

pub(super) fn checked_json(line: &[u8]) -> Option<&str> {
    let (checksum, json) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once(' ')?;
    (checksum == format!("{:08x}", crc32c::crc32c(json.as_bytes()))).then_some(json)
}

/// For JSON whose checksum holds. If that is not understood it is `Unsupported`, so that no repair takes it for damage.
pub(super) fn parse<T: DeserializeOwned>(json: &str) -> io::Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let message = format!("this Spool does not understand an intact line ({error}); run the release that wrote it");
        io::Error::new(io::ErrorKind::Unsupported, message)
    })
}

/// Damage is `InvalidData`.
pub(super) fn damaged_at(position: usize) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged at byte {position}"))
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
            let mut zeroed = whole.clone();
            zeroed[length..].fill(0);
            for bytes in [&whole[..length], &zeroed] {
                let contents = decode::<String>(bytes, "test").unwrap();
                assert_eq!(contents.values, ["one", "two\n"]);
                assert_eq!(contents.torn_bytes, bytes.len() - last);
            }
        }
    }

    #[test]
    fn any_flipped_bit_before_the_last_write_is_reported() {
        let (whole, last) = file();
        for bit in 0..last * 8 {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(decode::<String>(&bytes, "test").is_err(), "bit {bit}");
        }
    }

    #[test]
    fn another_format_version_is_refused() {
        let error = decode::<String>(b"spool test 2\n", "test").err().unwrap();
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
}
