//! Finds single wrong bits in the control plane's files, from their checksums and their fixed layout.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::de::IgnoredAny;

use super::disk::RealDisk;
use super::stored;

/// The reflected polynomial of CRC-32C.
const POLYNOMIAL: u32 = 0x82f6_3b78;
/// A value's checksum in hex, and the space after it.
const PREFIX_BYTES: usize = 9;

/// A byte's place, and the mask of one of its bits.
type Bit = (usize, u8);

/// Rewrites the file, if it exists and has bits that can be flipped back. Other damage is left for its reader to report.
pub fn mend(path: &Path, kind: &str) -> io::Result<()> {
    let Some(mut bytes) = stored::read_bytes(&RealDisk, path)? else { return Ok(()) };
    let places = flip_back(&mut bytes, kind);
    if !places.is_empty() {
        stored::replace_bytes(&RealDisk, path, &bytes)?;
    }
    for place in places {
        tracing::warn!("{}: a bit of byte {place} was flipped, and has been put right. Check the disk", path.display());
    }
    Ok(())
}

/// Puts right one bit in the heading and one in each value, up to the first that needs more. Returns the bytes' places.
pub(super) fn flip_back(file: &mut [u8], kind: &str) -> Vec<usize> {
    // A flipped bit in the version cannot be told from another version.
    if stored::check_heading(first_line(file), kind).is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
        return Vec::new();
    }
    let (heading, mut places) = (stored::heading(kind), Vec::new());
    if let Some((place, mask)) = only_difference(file, heading.as_bytes()) {
        file[place] ^= mask;
        places.push(place);
    }
    let mut start = if file.starts_with(heading.as_bytes()) { heading.len() } else { file.len() };
    while start < file.len() {
        let rest = &mut file[start..];
        if first_json(rest).is_none() {
            let Some((place, _)) = suspects(rest).into_iter().find(|&bit| flip_if_it_helps(rest, bit)) else { break };
            places.push(start + place);
        }
        start += 1 + first_line(&rest[1..]).len();
    }
    places
}

fn first_line(bytes: &[u8]) -> &[u8] {
    bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default()
}

fn first_json(values: &[u8]) -> Option<&str> {
    stored::checked_json(first_line(values.strip_prefix(b"\n")?))
}

fn flip_if_it_helps(values: &mut [u8], (place, mask): Bit) -> bool {
    values[place] ^= mask;
    let helps = first_json(values).is_some_and(|json| stored::parse::<IgnoredAny>(json).is_ok());
    if !helps {
        values[place] ^= mask;
    }
    helps
}

/// The bits that could be what is wrong with the first of `values`.
fn suspects(values: &[u8]) -> Vec<Bit> {
    let line = first_line(&values[1..]);
    // Its newlines may have become other bytes, or another byte a newline.
    let ends = [0, line.len().saturating_sub(1), line.len()];
    let of_layout = ends.into_iter().flat_map(|place| (0..8).map(move |bit| (place, 1 << bit)));
    by_checksum(line).map(|(place, mask)| (1 + place, mask)).into_iter().chain(of_layout).collect()
}

/// A CRC is linear, so a flipped bit changes it by an amount that depends only on the bit's distance from the end.
fn by_checksum(line: &[u8]) -> Option<Bit> {
    let (prefix, json) = line.strip_suffix(b"\n")?.split_at_checked(PREFIX_BYTES)?;
    let found = crc32c::crc32c(json);
    only_difference(prefix, format!("{found:08x} ").as_bytes()).or_else(|| {
        let expected = u32::from_str_radix(str::from_utf8(prefix).ok()?.trim_end(), 16).ok()?;
        let mut change = 1_u32;
        let bit = (0..json.len() * 8).rev().find(|_| {
            change = (change >> 1) ^ if change & 1 == 1 { POLYNOMIAL } else { 0 };
            change == found ^ expected
        })?;
        Some((PREFIX_BYTES + bit / 8, 1 << (bit % 8)))
    })
}

/// The bit in which the start of `found` differs from `expected`, if there is just one.
fn only_difference(found: &[u8], expected: &[u8]) -> Option<Bit> {
    let masks = found.get(..expected.len())?.iter().zip(expected).map(|(found, expected)| found ^ expected);
    let mut wrong = masks.enumerate().filter(|(_, mask)| *mask != 0);
    wrong.next().filter(|(_, mask)| mask.is_power_of_two() && wrong.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `J` and `*` are one bit from a newline.
    fn file() -> Vec<u8> {
        let values = ["one", "J*", "three"].map(|value| stored::encode(&value).unwrap());
        (stored::heading("test") + &values.concat()).into_bytes()
    }

    fn flipped(bits: &[usize]) -> Vec<u8> {
        let mut bytes = file();
        bits.iter().for_each(|bit| bytes[bit / 8] ^= 1 << (bit % 8));
        bytes
    }

    #[test]
    fn any_one_bit_is_flipped_back_unless_it_names_another_version() {
        let version = "spool test ".len();
        for bit in 0..file().len() * 8 {
            let mut bytes = flipped(&[bit]);
            let expected = if bytes[version] != b'1' && bytes[version].is_ascii_digit() {
                (vec![], bytes.clone())
            } else {
                (vec![bit / 8], file())
            };
            assert_eq!((flip_back(&mut bytes, "test"), bytes), expected, "bit {bit}");
        }
    }

    #[test]
    fn two_bits_of_one_value_and_a_shortened_file_are_left_as_they_are() {
        let (first, length) = (stored::heading("test").len(), stored::encode(&"one").unwrap().len());
        let bits = first * 8..(first + length) * 8;
        let pairs = bits.clone().flat_map(|one| (one + 1..bits.end).map(move |other| flipped(&[one, other])));
        for before in pairs.chain((0..=file().len()).map(|length| file()[..length].to_vec())) {
            let mut bytes = before.clone();
            assert_eq!((flip_back(&mut bytes, "test"), bytes), (vec![], before));
        }
    }
}
