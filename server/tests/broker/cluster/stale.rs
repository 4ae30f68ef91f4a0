//! A replica misses the removal of records.

use std::collections::BTreeSet;

use bytes::Bytes;
use spool_client::Position;
use spool_records::{BatchBuilder, Codec, batches};

use super::SETTINGS;
use super::replicas::{Named, fetch, unless_transient};
use crate::support::{Nodes, Requests, eventually, now_ms, wait_for, wait_until};
use crate::transactions::client::Client;
use crate::transactions::producer::{Producer, Protocol};

const EAGER_COMPACTION: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "0"),
    ("max.compaction.lag.ms", "100"),
    ("min.cleanable.dirty.ratio", "0"),
];

fn keyed(keys: impl Iterator<Item = String>, value: Option<&[u8]>) -> Bytes {
    let mut builder = BatchBuilder::new(Codec::None);
    keys.for_each(|key| builder.push(now_ms(), Some(key.as_bytes()), value));
    builder.finish().into()
}

/// The key of every record that the leader serves, tombstones too.
fn keys(nodes: &Nodes, partition: Named) -> BTreeSet<String> {
    let (mut client, mut keys, mut offset, mut scratch) = (nodes.client(), BTreeSet::new(), 0, Vec::new());
    loop {
        let log = eventually("the log is read", || unless_transient(fetch(&mut client, partition, offset)));
        if log.is_empty() {
            return keys;
        }
        for batch in log.iter().flat_map(|bytes| batches(bytes)).map(Result::unwrap) {
            offset = batch.header().next_offset();
            let records = batch.records(&mut scratch, 1 << 20).map(Result::unwrap);
            keys.extend(records.map(|record| String::from_utf8_lossy(record.key.unwrap()).into_owned()));
        }
    }
}

#[test]
fn a_replica_that_was_away_while_tombstones_came_and_went_does_not_revive_their_keys() {
    for has_new_leader in [false, true] {
        let mut nodes = Nodes::start_apart(1, 3, &[SETTINGS, &["log.cleaner.backoff.ms=50"]].concat());
        let chat = nodes.place("chat", &[1, 2, 3], EAGER_COMPACTION);
        let (doomed, kept) = (|| (0..50).map(|nth| format!("doomed {nth}")), || ["kept".to_owned()].into_iter());
        nodes.write_batch(chat, keyed(doomed().chain(kept()), Some(b"value")));
        nodes.stop(3);
        nodes.write_batch(chat, keyed(doomed(), None));
        nodes.write_batch(chat, keyed(kept(), Some(b"value")));
        wait_until("the tombstones are gone", || keys(&nodes, chat) == kept().collect());
        if has_new_leader {
            // It never saw the tombstones, and knows of them only by the gaps in what it copied.
            nodes.stop(2);
            nodes.wipe(2);
            nodes.restart(2);
            nodes.await_state(chat, "has broker 2 back", |state| state.in_sync_replicas.contains(&2));
            nodes.stop(1);
            nodes.await_without(chat, 1);
        }

        nodes.start_all();
        nodes.make_leader(chat, 3);
        assert_eq!(keys(&nodes, chat), kept().collect());
    }
}

#[test]
fn a_replica_that_was_away_while_a_marker_came_and_went_does_not_commit_the_aborted_records() {
    let settings = ["log.cleaner.backoff.ms=50", "transaction.state.log.num.partitions=1"];
    let mut nodes = Nodes::start_apart(1, 3, &[SETTINGS, &settings].concat());
    let orders = nodes.place("orders", &[1, 2, 3], EAGER_COMPACTION);
    let mut client = Client::connect(nodes.address(1));
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    producer.send(&mut client, 0, "aborted");
    nodes.stop(3);
    producer.finish(&mut client, false);
    producer.send(&mut client, 0, "committed");
    producer.finish(&mut client, true);
    let first_offset = |nodes: &Nodes| {
        let log = unless_transient(fetch(&mut nodes.client(), orders, 0))?;
        Some(batches(log.first()?).next()?.unwrap().header().base_offset())
    };
    wait_for(2, || first_offset(&nodes).unwrap_or(0));

    nodes.start_all();
    nodes.make_leader(orders, 3);
    assert_eq!(Client::connect(nodes.address(3)).committed(0), "committed");
}

#[test]
fn deleted_records_stay_deleted_on_every_replica_when_all_are_killed() {
    let mut nodes = Nodes::start_apart(1, 3, SETTINGS);
    let chat = nodes.place("chat", &[1, 2, 3], &[]);
    ["0", "1", "2"].iter().for_each(|value| _ = nodes.write(chat, &[value]));
    assert_eq!(nodes.connect(1).delete_before("chat", 0, 2), Ok(2));
    [101, 1, 2, 3].into_iter().for_each(|id| nodes.kill(id));

    let dumps = [1, 2, 3].map(|id| {
        let mut dump = crate::support::spool("log dump --topic chat --partition 0 --records");
        crate::support::printed(dump.arg(nodes.data_dir(id)).output().unwrap())
    });
    assert!(dumps.iter().all(|dump| dump.lines().count() == dumps[0].lines().count()), "{dumps:#?}");
    nodes.start_all();
    for id in [3, 2] {
        nodes.make_leader(chat, id);
        let start = || unless_transient(nodes.client().list_offsets("chat", [0], Position::Earliest));
        assert_eq!(eventually("the start is listed", start)[&0], 2);
    }
}
