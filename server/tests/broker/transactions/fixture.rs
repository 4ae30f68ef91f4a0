//! Whole data directories of each format version, which every later release must open.

use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::UnstableOffsetCommit;
use kafka_protocol::messages::ConsumerGroupDescribeRequest;
use spool_protocol::text;
use spool_records::{BatchBuilder, Codec};
use tempfile::TempDir;

use super::client::{GROUP, To};
use super::*;
use crate::support::{
    Process, Requests, consumer_join, files_below, now_ms, printed, refusal_of, scratch, serve, spool, wait_until,
};

/// However old the directory becomes, nothing that is checked expires.
const SETTINGS: &[&str] = &[
    "transaction.state.log.num.partitions=1",
    "offsets.topic.num.partitions=1",
    "offsets.retention.minutes=2147483647",
    "group.consumer.session.timeout.ms=600000",
    "log.cleaner.backoff.ms=20",
];
const LATEST_PRICES: [(i64, &str); 2] = [(1, "milk=1"), (2, "tea=2")];

fn prices(process: &Process) -> Vec<(i64, String)> {
    process.connect().fetch("prices", 0, 0)
}

/// Ends with a kill, so that the last records are only in the journal.
fn write_sample(directory: &Path) {
    let mut process = Process::start(serve(directory, SETTINGS));
    let (mut client, mut connection) = (Client::connect(process.address()), process.connect());
    client.create_orders(2, 1, &[("retention.ms", "-1")]);
    connection.create_topic_with("prices", 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "50")]);
    let mut builder = BatchBuilder::new(Codec::Zstd);
    for price in ["tea=1", "milk=1", "tea=2"] {
        let key = price.split('=').next().map(str::as_bytes);
        builder.push(now_ms(), key, Some(price.as_bytes()));
    }
    connection.produce_batch("prices", 0, builder.finish().into());
    wait_until("the prices are compacted", || prices(&process).len() == 2);
    connection.create_topic("deleted", 1);
    connection.delete_topic("deleted");

    let mut producer = Producer::start(&mut client, "finished", Protocol::First);
    for (record, offset, commit) in [("a=kept", 5, COMMIT), ("b=aborted", 6, ABORT)] {
        (0..2).for_each(|partition| producer.send(&mut client, partition, record));
        producer.send_offset(&mut client, offset, None).unwrap();
        producer.finish(&mut client, commit);
    }
    process.stop_with(libc::SIGTERM);

    let mut process = Process::start(serve(directory, SETTINGS));
    let mut client = Client::connect(process.address());
    let mut open = Producer::start(&mut client, "open", Protocol::Second);
    open.send(&mut client, 0, "c=kept");
    open.finish(&mut client, COMMIT);
    open.send(&mut client, 0, "d=open");
    open.send_offset(&mut client, 7, None).unwrap();
    assert_eq!(client.offset(true), Err(UnstableOffsetCommit));
    let join = consumer_join(GROUP, "member");
    client.ask(To::GroupCoordinator, &join, 1, |response| response.error_code).unwrap();
    process.kill();
}

fn check_sample(directory: &Path) {
    let process = Process::start(serve(directory, SETTINGS));
    let mut client = Client::connect(process.address());
    let names = process.connect().topic_names();
    assert_eq!(names, ["__consumer_offsets", "__transaction_state", "orders", "prices"]);
    assert_eq!(prices(&process), LATEST_PRICES.map(|(offset, value)| (offset, value.to_owned())));
    assert_eq!([client.committed(0), client.committed(1)], ["a=kept c=kept", "a=kept"]);
    assert_eq!(client.offset(false), Ok(5));
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(GROUP)]);
    let described = client.ask(To::GroupCoordinator, &describe, 0, |response| response.groups[0].error_code).unwrap();
    let member = &described.groups[0].members[0];
    assert_eq!(member.member_id.as_str(), "member");
    assert_eq!(member.assignment.topic_partitions[0].partitions, [0, 1]);

    // This aborts the open transaction, unless it has timed out already.
    let known_id = client.describe("open").unwrap().producer_id.0;
    let mut successor = Producer::start(&mut client, "open", Protocol::Second);
    assert_eq!(successor.id, known_id);
    successor.send(&mut client, 0, "e=new");
    successor.finish(&mut client, COMMIT);
    assert_eq!((client.committed(0).as_str(), client.offset(true)), ("a=kept c=kept e=new", Ok(5)));
}

fn copy_of(original: &Path) -> TempDir {
    let copy = scratch();
    for file in files_below(original) {
        let path = copy.path().join(file.strip_prefix(original).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::copy(file, path).unwrap();
    }
    copy
}

fn fixture(name: &str) -> TempDir {
    copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name))
}

fn version_1() -> TempDir {
    fixture("v1")
}

/// `SPOOL_KEEP_SAMPLE=/var/tmp/spool` leaves the directory there, as the fixture for a new format version.
#[test]
fn the_sample_that_this_version_writes_opens() {
    let scratch = scratch();
    let directory = std::env::var_os("SPOOL_KEEP_SAMPLE").map_or(scratch.path().to_owned(), PathBuf::from);
    write_sample(&directory);
    check_sample(copy_of(&directory).path());
}

#[test]
fn a_data_directory_of_version_1_opens_with_its_groups_transactions_and_compacted_topic() {
    check_sample(version_1().path());
}

#[test]
fn a_data_directory_of_version_2_opens_with_its_groups_transactions_and_compacted_topic() {
    check_sample(fixture("v2").path());
}

#[test]
fn a_repair_finds_groups_and_transactions_again_without_any_checkpoint() {
    let directory = version_1();
    for name in ["base", "0", "1"] {
        fs::remove_file(directory.path().join(format!("journal/{name}.checkpoint"))).unwrap();
    }
    printed(spool("log repair --yes").arg(directory.path()).output().unwrap());
    check_sample(directory.path());
}

#[test]
fn a_file_of_a_newer_version_is_refused_by_name() {
    for name in ["identity", "metadata/log", "journal/base.checkpoint", "journal/0.checkpoint", "journal/0.journal"] {
        let directory = version_1();
        let mut bytes = fs::read(directory.path().join(name)).unwrap();
        let is_text = bytes.starts_with(b"spool ");
        let last_of_version = if is_text { bytes.iter().position(|&byte| byte == b'\n').unwrap() - 1 } else { 11 };
        bytes[last_of_version] += 2;
        fs::write(directory.path().join(name), &bytes).unwrap();
        let said = refusal_of(serve(directory.path(), SETTINGS));
        assert!(said.contains(name) && said.contains("has format version 3"), "{said}");
        assert!(fs::read(directory.path().join(name)).unwrap() == bytes);
    }
}
