//! Faults that tiered storage has had in other brokers.

use futures::executor::block_on;
use spool_metadata::{ConfigChange, ConfigEdit, ConfigOwner, Election, Tier};
use spool_records::{Batch, marker};

use super::*;
use crate::replica::Acks;
use crate::simulation::ledger::decode;
use crate::simulation::tiering::{self, Remains, TOPIC_SETTINGS};

impl Story {
    fn tiered(replicas: &[i32]) -> Self {
        Self::with(replicas, tiering::SETTINGS, TOPIC_SETTINGS)
    }

    fn tier(&self) -> Tier {
        Tier::clone(self.image().remote.tier(self.id).unwrap())
    }

    fn write_many(&mut self, node_id: i32, count: usize) {
        (0..count).for_each(|_| assert!(matches!(self.write_and_wait(node_id), Some(Ok(_)))));
    }

    fn configure(&self, pairs: &[(&str, &str)]) {
        let edits = pairs.iter().map(|&(name, value)| (name.into(), ConfigEdit::Set(value.into()))).collect();
        let change = ConfigChange { replace_all: false, edits };
        self.quorum.change(|draft| draft.alter_configs(ConfigOwner::Topic(self.id.topic), change)).unwrap();
    }

    #[track_caller]
    fn wait_until_only_in_bucket(&mut self, node_id: i32) {
        let (id, end) = (self.id, self.bounds(node_id).log_end_offset);
        let start = move |cluster: &Cluster| {
            cluster.machines[node_id as usize - 1].replica(id).unwrap().bounds().unwrap().start
        };
        self.until("the records have left the disk", |cluster| start(cluster) == end);
    }

    /// Waits for the bucket, for as long as a client would.
    fn fetch_committed(&self, node_id: i32, offset: i64) -> PartitionData {
        let mut request = fetch_request(TOPIC, FetchPartition::default().with_fetch_offset(offset));
        request.topics[0].partitions[0].partition_max_bytes = 1;
        let request = request.with_isolation_level(1).with_min_bytes(1).with_max_wait_ms(1000);
        let response = self.scheduler.finish(self.clients.client(self).send(node_id, 12, &request));
        response.unwrap().responses.remove(0).partitions.remove(0)
    }

    /// Past the coordinators.
    fn append(&mut self, node_id: i32, batch: &[u8]) {
        self.replica(node_id).append(&Batch::parse(batch).unwrap(), Acks::All, spool_runtime::unix_ms()).unwrap();
        self.run(MOMENT / 3);
    }

    fn append_in_transaction(&mut self, id: i64, base_sequence: i32) {
        let record = Record { key: "x".repeat(1500), value: Some(Writer::Transactional(0).value(0)) };
        self.append(1, &record.batch(BatchProducer { id, epoch: 0, base_sequence }, true));
    }
}

#[test]
fn a_new_leader_counts_what_is_both_on_its_disk_and_in_the_bucket_once() {
    let mut story = Story::with(&[1, 2, 3], tiering::SETTINGS, &TOPIC_SETTINGS[..1]);
    story.write_many(1, 19);
    story.settle_bucket();
    let bytes = story.tier().bytes;
    assert_eq!(bytes, story.replica(2).log.size_bytes());
    story.configure(&[("retention.bytes", &bytes.to_string())]);
    story.kill(1);
    story.run(LONG);
    assert_eq!((story.tier().start, story.bounds(2).start), (0, Offset(0)));

    story.configure(&[("retention.bytes", &(bytes / 2).to_string())]);
    story.settle_bucket();
    let tier = story.tier();
    assert!(tier.start > 0 && (bytes / 2..bytes).contains(&tier.bytes), "{tier:?}");
    assert_eq!(story.fetch_committed(2, tier.start - 1).error_code, OffsetOutOfRange.code());
}

#[test]
fn a_deposed_leaders_upload_is_not_committed_and_leaves_no_orphan() {
    let mut story = Story::tiered(&[1, 2, 3]);
    story.settle_bucket();
    story.bucket.faults().hangs_for = Some(1);
    story.write_many(1, 3);
    story.network().cut(QUORUM, 1);
    story.network().cut(1, QUORUM);
    story.run(LONG);
    story.write_many(2, 3);
    story.run(LONG);
    let committed = story.tier();
    assert_eq!(committed.end, 7);

    // It still believes that it leads, so both of its objects land, beside the new leader's for the same offsets.
    story.bucket.heal();
    story.run(MOMENT);
    let is_late = |name: &&String| {
        name.contains(&format!("-{:020}-", 1)) && name.contains("-0-") && !name.contains(&format!("-{:020}-", 0))
    };
    assert_eq!(story.bucket.store.objects().keys().filter(is_late).count(), 2);
    story.settle_bucket();
    assert_eq!((story.tier(), story.bucket.store.objects().keys().filter(is_late).count()), (committed, 0));
    story.expect_recovery_with(7);
}

#[test]
fn a_live_topic_that_becomes_tiered_keeps_its_records_until_their_upload_is_committed() {
    let mut story = Story::with(&[1, 2, 3], tiering::SETTINGS, &[]);
    story.write_many(1, 9);
    story.bucket.faults().failing_percent = 100;
    story.configure(TOPIC_SETTINGS);
    story.write_many(1, 10);
    story.run(LONG);
    assert!((1..=3).all(|node_id| story.bounds(node_id).start == Offset(0)));

    // The objects are there, but no commit gets through.
    story.quorum.set_has_leader(false);
    story.bucket.heal();
    story.run(3 * LONG);
    assert!(story.bucket.store.objects().keys().any(|name| name.ends_with(".index")));
    assert!((1..=3).all(|node_id| story.bounds(node_id).start == Offset(0)));

    story.settle_bucket();
    let leader = story.partition().leader;
    story.wait_until_only_in_bucket(leader);
    story.expect_recovery_with(20);
}

#[test]
fn a_bucket_that_is_down_makes_its_readers_wait_and_delays_nobody_else() {
    let mut story = Story::tiered(&[1, 2, 3]);
    story.wait_until_only_in_bucket(1);
    for hangs in [true, false] {
        story.bucket.faults().hangs_for = hangs.then_some(1);
        story.bucket.faults().failing_percent = 100;
        let Some(Ok(local)) = story.write_and_wait(1) else { panic!("a write has waited for the bucket") };
        let waiting = story.fetch_committed(1, 0);
        assert_eq!((waiting.error_code, waiting.log_start_offset, waiting.records.unwrap().len()), (0, 0, 0));

        let mut request = fetch_request(TOPIC, FetchPartition::default().with_fetch_offset(local.0));
        request.topics[0].partitions[0].partition_max_bytes = 1;
        let (began, request) = (story.scheduler.now(), request.with_min_bytes(1).with_max_wait_ms(1000));
        let response = story.scheduler.finish(story.clients.client(&story).send(1, 12, &request)).unwrap();
        assert!(
            story.scheduler.now() < began + MOMENT
                && !response.responses[0].partitions[0].records.clone().unwrap().is_empty()
        );
    }
    story.bucket.heal();
    assert!(!story.fetch_committed(1, 0).records.unwrap().is_empty());
    story.expect_recovery_with(3);
}

#[test]
fn a_new_follower_copies_only_the_local_part_without_the_bucket_and_knows_every_producer() {
    let mut story = Story::tiered(&[1, 2]);
    story.write_many(1, 9);
    story.wait_until_only_in_bucket(1);
    story.bucket.faults().failing_percent = 100;
    story.write_many(1, 2);
    story.lose_disk(2);
    story.restart(2);
    story.run(LONG);
    assert_eq!(
        (story.partition().isr.len(), story.bounds(2).start, story.bounds(2).log_end_offset),
        (2, Offset(10), Offset(12))
    );

    story.machine(2).lose_power();
    story.restart(2);
    story.run(LONG);
    story.kill(1);
    story.restart(1);
    story.run(LONG);
    assert_eq!((story.partition().leader, story.replica(2).log.epoch_at(Offset(0))), (2, Some(0)));
    let retry = story.try_again(Write(3), 2);
    story.writes[3].set(None);
    story.run(MOMENT);
    assert_eq!(story.answer(retry), Some(Ok(Offset(3))));
    story.expect_recovery_with(12);
}

#[test]
fn a_committed_read_needs_only_its_own_range_to_know_of_an_abort_far_ahead() {
    let mut story = Story::tiered(&[1, 2, 3]);
    (0..30).for_each(|sequence| story.append_in_transaction(77, sequence));
    story.run(LONG);
    assert_eq!(story.tier().end, 1);
    story.append(1, &marker(77, 0, 0, false, spool_runtime::unix_ms()));
    story.append_in_transaction(77, 30);
    story.append(1, &marker(77, 0, 0, true, spool_runtime::unix_ms()));
    story.wait_until_only_in_bucket(2);
    story.kill(1);
    story.run(LONG);

    story.bucket.store.take_gets();
    let aborted = |story: &Story, offset| {
        let data = story.fetch_committed(2, offset);
        assert!(!data.records.unwrap().is_empty());
        Vec::from_iter(data.aborted_transactions.unwrap().iter().map(|it| (it.producer_id.0, it.first_offset)))
    };
    assert_eq!(aborted(&story, 1), [(77, 1)]);
    // Its own, the one that lists it, and what is read ahead.
    let indexes = story.bucket.store.take_gets().into_iter().filter(|name| name.ends_with(".index")).count();
    assert!(story.tier().head.unwrap().ranges > 8 && indexes <= 3, "{indexes}");
    assert_eq!((aborted(&story, 0), aborted(&story, 20), aborted(&story, 32)), (vec![], vec![(77, 1)], vec![]));
}

#[test]
fn a_reader_that_comes_second_gets_its_share_of_the_read_ahead() {
    let settings = [tiering::SETTINGS, &["spool.memory.bytes=256MiB"]].concat();
    let mut story = Story::with(&[1], &settings, TOPIC_SETTINGS);
    let record = Record { key: "x".repeat(600_000), value: Some(Writer::Transactional(0).value(0)) };
    (0..80).for_each(|base_sequence| {
        story.append(1, &record.batch(BatchProducer { id: 77, epoch: 0, base_sequence }, false))
    });
    story.wait_until_only_in_bucket(1);

    let read = |story: &mut Story, offset| {
        assert!(!story.fetch_committed(1, offset).records.unwrap().is_empty(), "offset {offset} is not at hand");
        story.run(MOMENT / 3);
    };
    (1..10).for_each(|offset| read(&mut story, offset));
    (10..25).flat_map(|offset| [offset, offset + 40]).for_each(|offset| read(&mut story, offset));
    story.bucket.faults().hangs_for = Some(1);
    (25..28).flat_map(|offset| [offset, offset + 40]).for_each(|offset| read(&mut story, offset));
}

#[test]
fn a_restore_ends_the_transactions_that_it_cuts_as_they_really_ended() {
    let mut story = Story::tiered(&[1, 2, 3]);
    [77, 78, 79].into_iter().for_each(|id| story.append_in_transaction(id, 0));
    story.append(1, &marker(77, 0, 0, false, spool_runtime::unix_ms()));
    story.append(1, &marker(78, 0, 0, true, spool_runtime::unix_ms()));
    story.run(LONG);
    assert_eq!(story.tier().end, 3);
    let (remains, clients) = (Remains::of(&story), story.clients.clone());
    drop(story);

    let mut cluster = remains.restore(0, 3, tiering::SETTINGS, &clients);
    let replicas = cluster.recover(&[TOPIC]);
    assert_eq!(Vec::from_iter(replicas[0].records.iter().map(|it| it.is_aborted)), [false, true, false]);
    cluster.settle_bucket();
    let ranges = cluster.ranges(cluster.id_of(TOPIC)).unwrap();
    let index = block_on(ranges.holding(3)).unwrap().unwrap();
    let block = block_on(ranges.catalog.block(&index, 0)).unwrap();
    let markers =
        spool_records::batches(&block).flatten().map(|it| (it.header().producer_id(), it.marker().unwrap().commit));
    assert_eq!(Vec::from_iter(markers), [(77, false), (78, true)]);
}

#[test]
fn an_unclean_leader_continues_after_the_bucket_and_gives_no_offset_twice() {
    let mut story = Story::tiered(&[1, 2]);
    story.kill(2);
    story.configure(&[("min.insync.replicas", "1")]);
    story.write_many(1, 5);
    story.wait_until_only_in_bucket(1);
    story.kill(1);
    story.restart(2);
    let id = story.id;
    story.quorum.change(|draft| draft.elect(id, Election::Unclean)).unwrap();
    story.run(MOMENT * 3);
    assert_eq!(story.write_and_wait(2), Some(Ok(Offset(6))));
    story.expect_recovery_with(7);
}

#[test]
fn a_key_that_is_deleted_and_purged_while_the_bucket_is_down_is_not_restored() {
    let compaction =
        [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.01"), ("delete.retention.ms", "100")];
    let settings = [tiering::SETTINGS, &["log.cleaner.backoff.ms=200"]].concat();
    let mut story = Story::with(&[1], &settings, &compaction);
    let write = |story: &mut Story, key: &str, number: Option<u32>| {
        let record = Record { key: key.into(), value: number.map(|it| Writer::Table.value(it)) };
        story.append(1, &record.batch(BatchProducer::NONE, false));
        story.run(3 * MOMENT);
    };
    write(&mut story, "doomed", Some(0));
    story.bucket.faults().failing_percent = 100;
    write(&mut story, "doomed", None);
    (0..6).for_each(|number| write(&mut story, "kept", Some(number)));
    assert!(story.replica(1).log.purged().below.0 > story.tier().end);
    story.bucket.heal();
    story.run(3 * LONG);

    // The only replica's disk is lost, and the copy takes its place.
    story.lose_disk(1);
    story.restart(1);
    story.run(LONG);
    let (mut offset, mut keys) = (0, Vec::new());
    while offset < 9 {
        let batches = story.fetch_committed(1, offset).records.unwrap();
        assert!(!batches.is_empty(), "nothing at {offset}");
        keys.extend(decode(&batches, &mut offset, true, &[]).into_iter().map(|it| it.record.key));
    }
    keys.dedup();
    assert_eq!(keys, ["key", "kept"]);
}

#[test]
fn no_object_is_deleted_while_a_backup_names_it() {
    for deletes_topic in [false, true] {
        let settings = [tiering::SETTINGS, &["spool.remote.deleted.topic.retention.ms=0"]].concat();
        let mut story = Story::with(&[2, 3], &settings, TOPIC_SETTINGS);
        story.write_many(2, 9);
        story.settle_bucket();
        let records = |cluster: &Cluster| {
            Vec::from_iter(cluster.bucket.store.objects().keys().filter(|it| it.starts_with("records/")).cloned())
        };
        let (backed_up, id) = (records(&story), story.id);
        story.bucket.faults().refuses_backups = true;
        story.run(MOMENT);
        match deletes_topic {
            true => drop(story.quorum.change(|draft| draft.delete_topic(id.topic)).unwrap()),
            false => story.configure(&[("retention.ms", "300")]),
        }
        story.run(3 * LONG);
        assert!(deletes_topic || story.tier().start == 10);
        assert_eq!(records(&story), backed_up);

        story.bucket.heal();
        story.run(2 * LONG);
        assert_eq!(records(&story), [""; 0]);
    }
}

#[test]
fn a_new_copy_that_was_never_committed_neither_stays_nor_hides_later_uploads() {
    for (replicas, is_killed, generation) in [(&[2, 3][..], false, 1), (&[2, 3], true, 0), (&[2], true, 1)] {
        let settings = [tiering::SETTINGS, &["log.cleaner.backoff.ms=200"]].concat();
        let mut story = Story::with(replicas, &settings, &[("cleanup.policy", "compact"), ("segment.ms", "600000")]);
        let write = |story: &mut Story, leader, keys: &str| {
            for key in keys.chars() {
                let record = Record { key: key.to_string().repeat(1500), value: Some(Writer::Table.value(0)) };
                story.append(leader, &record.batch(BatchProducer::NONE, false));
            }
            story.run(6 * LONG);
        };
        write(&mut story, 2, "aaaaaaaaaaaa");
        story.configure(&[("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.01")]);
        story.run(LONG);
        story.bucket.faults().refuses_backups = true;
        story.quorum.set_has_leader(false);
        write(&mut story, 2, "a");
        assert!(story.bucket.store.objects().keys().any(|name| name.contains("/0000000001-")));
        // The log is now too large for the old copy to count as bloated.
        write(&mut story, 2, "bcdefghijklm");
        if is_killed {
            story.kill(2);
        }
        story.quorum.set_has_leader(true);
        story.run(LONG);
        story.machine(2).start();
        story.run(LONG);
        let leader = story.partition().leader;
        write(&mut story, leader, "z");
        let (uploaded, remains, clients) = (story.tier(), Remains::of(&story), story.clients.clone());
        assert_eq!((uploaded.end, uploaded.generation), (27, generation));
        story.settle_bucket();
        drop(story);

        let cluster = remains.restore(0, 3, &settings, &clients);
        assert_eq!(cluster.image().remote.tier(cluster.id_of(TOPIC)).unwrap().head, uploaded.head);
    }
}
