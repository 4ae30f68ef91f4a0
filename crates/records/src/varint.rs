//! Zigzag variable-length integers, as records use them.

/// Takes one integer of at most `max_bytes` bytes off the front of `input`, leaving it zigzag-coded.
#[inline(always)]
fn take_zigzag(input: &mut &[u8], max_bytes: usize) -> Option<u64> {
    let (value, rest) = match *input {
        [low, rest @ ..] if *low < 0x80 => (u64::from(*low), rest),
        [low, high, rest @ ..] if *high < 0x80 => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        long => {
            let (value, used) = decode_long(long, max_bytes)?;
            (value, &long[used..])
        }
    };
    *input = rest;
    Some(value)
}

#[inline]
fn decode_long(input: &[u8], max_bytes: usize) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(max_bytes).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline(always)]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    let zigzag = u32::try_from(take_zigzag(input, 5)?).ok()?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline(always)]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    let zigzag = take_zigzag(input, 10)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Takes a length and that many bytes. The inner `None` is a null, which has the length -1.
#[inline(always)]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let zigzag = take_zigzag(input, 5)?;
    if zigzag & 1 == 1 {
        return (zigzag == 1).then_some(None);
    }
    let (bytes, rest) = input.split_at_checked(usize::try_from(zigzag >> 1).ok()?)?;
    *input = rest;
    Some(Some(bytes))
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
pub fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline(always)]
pub fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            put(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
        None => put(out, -1),
    }
}
