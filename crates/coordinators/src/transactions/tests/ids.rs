//! The life of a transactional id: fencing, recovery, the last epoch, expiry and the stored form.

use super::*;

impl World {
    /// With a transaction that is open in the last epoch that a client gets.
    fn worn_out() -> (Self, ProducerIdAndEpoch) {
        let mut world = Self::new();
        let producer = (0..i16::MAX).map(|_| world.init(None).unwrap()).reduce(ProducerIdAndEpoch::max).unwrap();
        assert_eq!(producer, ProducerIdAndEpoch { id: 100, epoch: i16::MAX - 1 });
        world.add(producer, 0).unwrap();
        (world, producer)
    }
}

const LAST: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 100, epoch: i16::MAX };
const FRESH: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 101, epoch: 0 };

#[test]
fn a_new_producer_aborts_what_the_old_one_left_open_and_fences_it() {
    let (mut world, old) = World::begun();
    assert_eq!([world.init(None), world.init(None)], [Err(ConcurrentTransactions); 2]);
    assert_eq!(world.deliver(), (marker(next(old), ABORT, true), vec![0]));
    assert_eq!(world.init(None), Ok(next(next(old))));
    world.fail_over().unwrap();
    assert_eq!([world.add(old, 0), world.verify(old, 0), world.end_v1(old, COMMIT)], [Err(ProducerFenced); 3]);
    assert_eq!(world.init(Some(old)), Err(ProducerFenced));
}

#[test]
fn a_producer_that_recovers_gets_one_new_epoch_however_often_it_asks() {
    let (mut world, old) = World::begun();
    assert_eq!(world.init(Some(old)), Err(ConcurrentTransactions));
    world.deliver();
    assert_eq!([world.init(Some(old)), world.init(Some(old))], [Ok(next(old)); 2]);
    world.init(None).unwrap();
    assert_eq!([world.init(Some(old)), world.init(Some(next(old)))], [Err(ProducerFenced); 2]);
}

#[test]
fn a_commit_in_the_last_epoch_hands_out_a_new_id() {
    let (mut world, worn) = World::worn_out();
    world.spare_ids = 101..101;
    assert_eq!(world.end_v2(worn, COMMIT), Err(CoordinatorLoadInProgress));
    world.spare_ids = 101..200;
    assert_eq!([world.end_v2(worn, COMMIT), world.end_v2(worn, COMMIT)], [Ok(FRESH); 2]);
    assert_eq!(world.endings.len(), 1);
    world.fail_over().unwrap();
    assert_eq!(world.deliver().0.producer, LAST);
    assert_eq!([world.add(worn, 0), world.add(FRESH, 0)], [Err(InvalidProducerIdMapping), Ok(())]);
}

#[test]
fn a_timeout_in_the_last_epoch_leaves_the_new_id_to_the_next_start() {
    let (mut world, worn) = World::worn_out();
    world.wait_ms(TIMEOUT_MS.into());
    assert_eq!(world.deliver().0.producer, LAST);
    assert_eq!(world.add(LAST, 0), Err(ProducerFenced));
    assert_eq!([world.init(Some(worn)), world.init(Some(worn))], [Ok(FRESH); 2]);
}

#[test]
fn an_idle_id_expires_and_one_with_markers_due_does_not() {
    let (mut world, producer) = World::begun();
    world.end_v1(producer, COMMIT).unwrap();
    world.wait_ms(2 * ID_EXPIRY_MS);
    world.deliver();
    world.wait_ms(ID_EXPIRY_MS - 1);
    world.fail_over().unwrap();
    assert_eq!(world.state(), "CompleteCommit");
    world.wait_ms(1);
    assert_eq!((world.state(), world.coordinator.bytes(), world.latest().iter().count()), ("Dead", 0, 0));
    assert_eq!(world.add(producer, 0), Err(InvalidProducerIdMapping));
    assert_eq!(world.init(Some(producer)), Ok(FRESH));
}

#[test]
fn bad_ids_and_timeouts_store_nothing() {
    let mut world = World::new();
    let mut init = |id: &str, timeout_ms| world.turn(|coordinator, turn| coordinator.init(turn, id, None, timeout_ms));
    assert_eq!([init("", 1), init(&"x".repeat(32_768), 1)], [Err(InvalidRequest); 2]);
    assert_eq!([init(ID, 0), init(ID, -1), init(ID, 900_001)], [Err(InvalidTransactionTimeout); 3]);
    assert!(world.log.is_empty());
}

#[test]
fn when_memory_is_spent_new_ids_are_refused_first_and_transactions_still_end() {
    let mut world = World::new();
    let producer = world.init(None).unwrap();
    let init = |nth: i32| world.turn(|coordinator, turn| coordinator.init(turn, &nth.to_string(), None, 1)).err();
    assert_eq!((0..5000).find_map(init), Some(PolicyViolation));
    assert_eq!(world.add(producer, 0), Ok(()));
    world.config.budget_bytes = 0;
    assert_eq!([world.add(producer, 0), world.add(producer, 1)], [Ok(()), Err(PolicyViolation)]);
    world.end_v2(producer, COMMIT).unwrap();
    assert_eq!(world.deliver().1, [0]);
}

/// A change here needs a new version, and a reader for the old one.
#[test]
fn a_record_is_laid_out_as_documented() {
    let (mut world, producer) = World::begun();
    world.wait_ms(5);
    world.end_v2(producer, ABORT).unwrap();
    let (old, new) = (b"\0\0\0\0\0\0\0\x64\0\0", b"\0\0\0\0\0\0\0\x64\0\x01");
    let value: [&[u8]; 11] = [
        b"\0\0",
        new,
        b"\x01",
        old,
        &TIMEOUT_MS.to_be_bytes(),
        b"\x02\x01",
        new,
        b"\x01",
        b"\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0",
        &0i64.to_be_bytes(),
        &5i64.to_be_bytes(),
    ];
    let record = world.log.pop().unwrap();
    assert_eq!((&*record.key, record.value), (&b"\x03\xe8\0\x08payments"[..], Some(value.concat())));
}

#[test]
fn a_cut_record_is_left_out_and_one_of_a_newer_release_stops_the_load() {
    let (mut world, _) = World::begun();
    let Record { key, value } = world.log.pop().unwrap();
    let mut load = |key: &[u8], value: &[u8]| {
        world.log = vec![Record { key: key.to_vec(), value: Some(value.to_vec()) }];
        world.fail_over()
    };
    let value = value.unwrap();
    (0..value.len()).for_each(|length| assert_eq!(load(&key, &value[..length]), Ok(())));
    assert_eq!(load(&key, &[0, 9]), Err(Unreadable::ValueVersion(9)));
    assert_eq!(load(&[0, 0], &value), Err(Unreadable::KeyKind(0)));
}
