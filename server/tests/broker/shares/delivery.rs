//! Which records a member gets, and when.

use std::thread;
use std::time::Duration;

use kafka_protocol::ResponseError::InvalidRecordState;
use spool_protocol::codes::share::{ACCEPT, REJECT, RELEASE};

use super::{GROUP, SETTINGS, Worker, offsets, queue};
use crate::support::{Broker, Requests, wait_for};
use crate::transactions::client::Client;
use crate::transactions::producer::{Producer, Protocol};

#[test]
fn members_of_one_partition_get_different_records_and_a_released_one_comes_again() {
    let broker = queue(&["a", "b", "c", "d"], "");
    let [mut one, mut other] = [(); 2].map(|()| Worker::join(broker.address()));
    assert_eq!((offsets(one.take(3)), other.take(3)), (vec![0, 1, 2], vec![(3, "d".into(), 1)]));
    assert_eq!(other.say(2..4, ACCEPT), Some(InvalidRecordState));
    assert_eq!([(0, ACCEPT), (1, RELEASE), (2, REJECT)].map(|(at, kind)| one.say(at..at + 1, kind)), [None; 3]);
    assert_eq!((other.take(3), one.poll(3), one.progress()), (vec![(1, "b".into(), 2)], vec![], (1, 2)));
    drop(other);
    assert_eq!(one.take(3), [(1, "b".into(), 3), (3, "d".into(), 2)]);
}

#[test]
fn a_lock_runs_out_and_the_limit_ends_the_deliveries() {
    let broker = queue(&["a"], "-c share.record.lock.duration.ms=1000 -c share.delivery.count.limit=2");
    let [mut one, mut other] = [(); 2].map(|()| Worker::join(broker.address()));
    assert_eq!((one.take(1)[0].2, other.take(1)[0].2), (1, 2));
    wait_for((1, 0), || one.progress());
    assert_eq!(one.poll(1), []);
}

#[test]
fn each_new_record_wakes_one_of_many_waiting_members() {
    let broker = queue(&[], "");
    let wait = |_| {
        let mut worker = Worker::join(broker.address());
        worker.poll(1);
        thread::spawn(move || {
            let request = worker.request(1, Duration::from_secs(25));
            (offsets(worker.jobs_for(&request)), worker)
        })
    };
    let waiting = Vec::from_iter((0..12).map(wait));
    [5, 1, 6].into_iter().for_each(|count| _ = broker.connect().produce("jobs", 0, &vec!["job"; count]));
    let (mut taken, _workers): (Vec<_>, Vec<_>) = waiting.into_iter().map(|it| it.join().unwrap()).unzip();
    taken.sort();
    assert_eq!(taken, Vec::from_iter((0..12).map(|offset| vec![offset])));
}

#[test]
fn a_fetch_waits_for_its_minimum_and_then_takes_what_there_is() {
    let broker = queue(&["a"], "");
    let mut worker = Worker::join(broker.address());
    let (request, began) =
        (worker.request(9, Duration::from_millis(300)).with_min_bytes(1000), std::time::Instant::now());
    assert_eq!((offsets(worker.jobs_for(&request)), began.elapsed() >= Duration::from_millis(300)), (vec![0], true));
}

#[test]
fn a_new_group_begins_where_its_setting_says() {
    for (reset, first) in [("latest", 3), ("earliest", 0), ("by_duration:PT1H", 1)] {
        let broker = queue(&[], "");
        broker.shell().run(&format!("group config {GROUP} -c share.auto.offset.reset={reset}"));
        let mut old = spool_records::BatchBuilder::new(spool_records::Codec::None);
        old.push(crate::support::now_ms() - 7_200_000, None, Some(b"old"));
        broker.connect().produce_batch("jobs", 0, old.finish().into());
        broker.connect().produce("jobs", 0, &["b", "c"]);
        let mut worker = Worker::join(broker.address());
        assert_eq!(worker.poll(0), []);
        broker.connect().produce("jobs", 0, &["d"]);
        assert_eq!(worker.take(1)[0].0, first, "{reset}");
    }
}

#[test]
fn read_committed_waits_for_a_transaction_and_leaves_out_an_aborted_one() {
    let broker = Broker::start_with(SETTINGS);
    let mut client = Client::connect(broker.address());
    client.create_orders(1, 1, &[]);
    broker.shell().run(&format!(
        "group config {GROUP} -c share.auto.offset.reset=earliest -c share.isolation.level=read_committed"
    ));
    let (mut producer, mut worker) =
        (Producer::start(&mut client, "tx", Protocol::Second), Worker::join_topic(broker.address(), "orders"));
    producer.send(&mut client, 0, "aborted");
    assert_eq!(worker.poll(9), []);
    producer.finish(&mut client, false);
    producer.send(&mut client, 0, "committed");
    producer.finish(&mut client, true);
    assert_eq!(worker.take(9), [(2, "committed".into(), 1)]);
}

#[test]
fn a_change_of_isolation_holds_for_records_that_the_leader_has_read_already() {
    let broker = Broker::start_with(SETTINGS);
    let mut client = Client::connect(broker.address());
    client.create_orders(1, 1, &[]);
    broker.shell().run(&format!("group config {GROUP} -c share.auto.offset.reset=earliest"));
    let mut producer = Producer::start(&mut client, "tx", Protocol::Second);
    for (value, commits) in [("first", true), ("aborted", false), ("last", true)] {
        producer.send(&mut client, 0, value);
        producer.finish(&mut client, commits);
    }
    let mut worker = Worker::join_topic(broker.address(), "orders");
    assert_eq!(worker.take(1)[0].1, "first");
    broker.shell().run(&format!("group config {GROUP} -c share.isolation.level=read_committed"));
    assert_eq!(worker.take(1)[0].1, "last");
}

#[test]
fn deleted_records_are_not_delivered_though_the_leader_has_read_them_already() {
    let broker = queue(&["job"; 100], "");
    let mut worker = Worker::join(broker.address());
    assert_eq!(offsets(worker.take(2)), [0, 1]);
    assert_eq!(broker.connect().delete_before("jobs", 0, 90), Ok(90));
    assert_eq!(offsets(worker.take(1)), [90]);
    assert_eq!((worker.say(0..1, ACCEPT), worker.say(1..2, RELEASE)), (None, None));
    assert_eq!(offsets(worker.take(1)), [91]);
    wait_for((90, 10), || worker.progress());
}

#[test]
fn a_member_that_accepts_nothing_gets_only_the_limit_and_a_slow_one_holds_up_nobody() {
    let broker = queue(&["job"; 3000], "-c share.partition.max.record.locks=100");
    let [mut slow, mut quick] = [(); 2].map(|()| Worker::join(broker.address()));
    assert_eq!((slow.take(60).len(), quick.take(500).len(), quick.poll(500).len()), (60, 40, 0));
    for first in (60..2980).step_by(40) {
        assert_eq!((quick.say(first..first + 40, ACCEPT), quick.take(500)[0].0), (None, first + 40));
    }
    assert_eq!(quick.progress(), (0, 80));
}
