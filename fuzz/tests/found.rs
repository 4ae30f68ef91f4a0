//! The kinds of fault that fuzzing has found, each as an edit of a seed. `docs/internals/format.md` gives the
//! positions.

use spool_fuzz::{CHECKPOINTS, INDEXES, JOURNAL, SEGMENTS, TRANSACTIONS, Target};

#[track_caller]
fn assert_refused(target: &Target, position: usize, bytes: &[u8]) {
    let mut input = (target.seeds)().remove(0);
    input[position..][..bytes.len()].copy_from_slice(bytes);
    assert!(!(target.run)(&input), "{bytes:?} at {position} passes for valid");
}

#[test]
fn a_journal_entry_far_beyond_its_segment_is_reported_without_a_walk_there() {
    for place in [1 << 39, u64::MAX] {
        assert_refused(&JOURNAL, 40 + 32, &u64::to_be_bytes(place));
    }
}

#[test]
fn a_checkpoint_with_impossible_numbers_is_damaged() {
    let (slots, start, end, segment_length) = (32, 76, 84, 137);
    assert_refused(&CHECKPOINTS, slots, &u32::MAX.to_be_bytes());
    assert_refused(&CHECKPOINTS, start, &99_i64.to_be_bytes());
    assert_refused(&CHECKPOINTS, end, &i64::MAX.to_be_bytes());
    assert_refused(&CHECKPOINTS, segment_length, &u64::MAX.to_be_bytes());
}

#[test]
fn a_stored_batch_never_sends_a_reader_backwards() {
    let segment = (SEGMENTS.seeds)().remove(0);
    let later: Vec<_> = spool_records::batches(&segment[64..]).flatten().skip(1).collect();
    assert!(!later.is_empty(), "the seed needs a second batch");
    for batch in later {
        let position = batch.bytes().as_ptr().addr() - segment.as_ptr().addr();
        assert_refused(&SEGMENTS, position, &0_i64.to_be_bytes());
        assert_refused(&SEGMENTS, position + 23, &i32::MIN.to_be_bytes());
    }
}

#[test]
fn an_index_never_sends_a_reader_backwards() {
    let mut index = (INDEXES.seeds)().remove(0);
    // One entry, which gives the second batch's place to each offset in turn.
    let second = spool_records::Header::parse(&(SEGMENTS.seeds)()[0][64..]).unwrap().total_bytes() as u64;
    index[12..16].copy_from_slice(&1_u32.to_be_bytes());
    index[24..32].copy_from_slice(&second.to_be_bytes());
    let is_taken = |offset: i64| {
        index[16..24].copy_from_slice(&offset.to_be_bytes());
        (INDEXES.run)(&index)
    };
    let taken: Vec<_> = (0..10).map(is_taken).collect();
    assert!(taken[1] && taken.contains(&false), "{taken:?}");
}

#[test]
fn two_keys_never_name_one_transactional_id() {
    // The seed's last record is an open transaction. Its phase becomes that of one whose markers are due.
    let seed = (TRANSACTIONS.seeds)().remove(0);
    let key = seed.windows(4).rposition(|bytes| bytes == b"open").unwrap() - 4;
    let (value, phase) = (&seed[key + 10..], 17);
    let ending = [&value[..phase], &[2], &[0; 12], &value[phase + 1..]].concat();
    let field = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let (key, longer_key) = (&seed[key..][..8], [&seed[key..][..8], b"x"].concat());
    assert!((TRANSACTIONS.run)(&[key, &ending, &longer_key, value].map(field).concat()));
}
