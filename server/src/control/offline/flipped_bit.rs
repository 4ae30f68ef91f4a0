//! Finds the one wrong bit of a stored line from its checksum.

/// The reflected polynomial of CRC-32C.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Flips the one bit of a line that makes its checksum match, if there is one, and returns its byte's place.
///
/// A CRC is linear, so a flipped bit changes it by an amount that depends only on the bit's distance from the end.
pub(super) fn flip_back(line: &mut [u8]) -> Option<usize> {
    let (prefix, rest) = line.split_at_mut_checked(9)?;
    let json = rest.split_last_mut()?.1;
    let fitting = format!("{:08x} ", crc32c::crc32c(json)).into_bytes();
    let wrong_bits = || prefix.iter().zip(&fitting).map(|(found, fitting)| (found ^ fitting).count_ones());
    if wrong_bits().sum::<u32>() == 1 {
        let place = wrong_bits().position(|count| count == 1);
        prefix.copy_from_slice(&fitting);
        return place;
    }
    let expected = u32::from_str_radix(str::from_utf8(&prefix[..8]).ok()?, 16).ok()?;
    let (difference, mut change) = (crc32c::crc32c(json) ^ expected, 1_u32);
    let bit = (0..json.len() * 8).rev().find(|_| {
        change = (change >> 1) ^ if change & 1 == 1 { POLYNOMIAL } else { 0 };
        change == difference
    })?;
    json[bit / 8] ^= 1 << (bit % 8);
    Some(prefix.len() + bit / 8)
}
