//! Clients at work under random faults, then healing, then the audit.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use spool_metadata::{ConfigChange, ConfigEdit, Image};
use spool_testkit::run_seeds;

use super::audit::{check_queue, check_transactions};
use super::clients::{Clients, DEAD_LETTERS, GROUP, QUEUE, QUEUE_SETTINGS};
use super::cluster::Cluster;
use super::faults::{Disks, Faults};
use super::ledger::{Topic, Writer};
use super::tiering::{self, Remains};

const DEFAULT_SEEDS: Range<u64> = 0..16;
const TIERED_SEEDS: Range<u64> = 0..8;
pub const BROKERS: i32 = 4;
/// Has its start moved by DeleteRecords.
pub const EVENTS: Topic = "events";
pub const ORDERS: Topic = "orders";
/// Is compacted.
pub const TABLE: Topic = "table";
pub const TOPICS: [Topic; 3] = [EVENTS, ORDERS, TABLE];
/// A share group reads these.
const QUEUES: [Topic; 2] = [EVENTS, ORDERS];
const TRANSACTOR: Writer = Writer::Transactional(0);
const SETTINGS: &[&str] = &[
    "replica.lag.time.max.ms=1000",
    "leader.imbalance.check.interval.seconds=7",
    "log.roll.ms=1500",
    "log.retention.check.interval.ms=2000",
    "log.cleaner.backoff.ms=500",
    "log.cleaner.dedupe.buffer.size=65536",
    "log.cleaner.delete.retention.ms=500",
    "group.share.min.record.lock.duration.ms=1000",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "spool.scrub.interval.ms=5000",
];

/// Shows that the faults leave room for work, and reach the cases that matter.
#[derive(Debug, Default, PartialEq, Eq)]
struct Tally {
    records: usize,
    transactions: usize,
    accepted: usize,
    leader_epochs: i32,
    /// Records that a new cluster got from the bucket.
    restored: usize,
    trace: u64,
}

fn play(seed: u64, has_bucket: bool) -> Tally {
    let settings = [SETTINGS, if has_bucket { tiering::SETTINGS } else { &[] }].concat();
    let (mut cluster, clients) = (Cluster::new(seed, BROKERS, &settings), Rc::<Clients>::default());
    *cluster.quorum.check.lock().unwrap() = check_that_moves_keep_enough_copies;
    let disks = [Disks::Sound, Disks::OneUnlucky, Disks::OneUnlucky, Disks::Reckless][(seed % 4) as usize];
    let mut faults = Faults::new(&mut cluster, disks, clients.clone());
    faults.has_bucket = has_bucket;
    clients.has_bucket.set(has_bucket);
    for topic in TOPICS {
        let min_isr = faults.some_min_isr().to_string();
        let compaction = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.01")];
        let others = if has_bucket { tiering::TOPIC_SETTINGS } else { &[] };
        let configs =
            [&[("min.insync.replicas", &*min_isr)][..], if topic == TABLE { &compaction[..] } else { others }];
        cluster.create(topic, &faults.some_replicas(), &configs.concat());
    }
    // A coordinator's partition might not come back from reckless faults.
    let has_coordinators = disks != Disks::Reckless;
    start_clients(&cluster, &clients, has_coordinators, seed);
    cluster.run(Duration::from_secs(1));
    faults.strike_for(&mut cluster, Duration::from_secs(fastrand::u64(3..12)));
    let in_the_midst = Remains::of(&cluster);

    let topics = faults.surviving_topics(&mut cluster);
    clients.are_stopping.set(true);
    if topics.len() == TOPICS.len() {
        cluster.repeat_until("the clients have finished", |cluster| {
            cluster.heal();
            (clients.running.get() == 0).then_some(())
        });
    } else {
        cluster.run(Duration::from_secs(10));
    }
    let replicas = cluster.recover(&topics);
    cluster.audit(&clients.ledger.borrow(), &replicas);
    let mut transactions = 0;
    if has_coordinators {
        let committed = check_transactions(&clients.ledger.borrow(), &replicas, &[ORDERS, TABLE]);
        transactions = committed.len();
        let offset = |group, topic| cluster.scheduler.finish(clients.client(&cluster).committed_offset(group, topic));
        let (name, last) = committed.last().expect("the last transaction commits");
        assert_eq!(offset(name, ORDERS), i64::from(*last), "the offset that transactions commit");
        let acknowledged = clients.ledger.borrow().offsets.clone();
        for (topic, last) in acknowledged {
            assert_eq!(offset(GROUP, topic), last, "the group's offset in {topic}");
        }
        QUEUES.iter().for_each(|&topic| {
            cluster.scheduler.finish(clients.client(&cluster).drain((topic, cluster.id_of(topic).topic)))
        });
        let dead_letters = cluster.scheduler.finish(clients.client(&cluster).dead_letters());
        for replica in replicas.iter().filter(|replica| QUEUES.contains(&replica.topic)) {
            check_queue(&clients.ledger.borrow(), replica, &dead_letters);
        }
    }
    let leader_epochs = TOPICS.iter().map(|topic| cluster.about(cluster.id_of(topic)).leader_epoch).sum();
    let (records, accepted) = (clients.ledger.borrow().committed.len(), clients.ledger.borrow().accepted.len());
    let mut tally =
        Tally { records, transactions, accepted, leader_epochs, restored: 0, trace: cluster.scheduler.trace() };
    if has_bucket && has_coordinators {
        cluster.settle_bucket();
        let remains = if seed % 8 < 4 { in_the_midst } else { Remains::of(&cluster) };
        drop(cluster);
        tally.restored = remains.restore_and_check(seed, &settings, &clients);
    }
    tally
}

fn start_clients(cluster: &Cluster, clients: &Rc<Clients>, has_coordinators: bool, seed: u64) {
    for (topic, writer) in [(EVENTS, Writer::Idempotent(0)), (EVENTS, Writer::Idempotent(1)), (TABLE, Writer::Table)] {
        clients.spawn(cluster, async move |client| client.write_idempotently(topic, writer).await);
    }
    clients.spawn(cluster, async |client| client.write_hastily(EVENTS).await);
    for topic in TOPICS {
        clients.spawn(cluster, async move |client| client.consume(topic, topic == TABLE).await);
    }
    if has_coordinators {
        clients.spawn(cluster, async |client| client.write_transactions([ORDERS, TABLE], TRANSACTOR, true).await);
        for topic in [EVENTS, ORDERS] {
            clients.spawn(cluster, async move |client| client.take_part(topic).await);
        }
        cluster.create(DEAD_LETTERS, &[1, 2, 3], &[("errors.deadletterqueue.group.enable", "true")]);
        let edits = QUEUE_SETTINGS.iter().map(|&(name, value)| (name.to_owned(), ConfigEdit::Set(value.to_owned())));
        let change = ConfigChange { replace_all: true, edits: edits.collect() };
        cluster.quorum.change(|draft| draft.alter_group_configs(QUEUE, change)).unwrap();
        for (topic, name) in [(EVENTS, "ann"), (EVENTS, "bob"), (ORDERS, "cy")] {
            let id = cluster.id_of(topic).topic;
            clients.spawn(cluster, async move |client| client.work((topic, id), name).await);
        }
        if seed.is_multiple_of(3) {
            let writer = Writer::Transactional(1);
            clients.spawn(cluster, async move |client| client.write_transactions([ORDERS, TABLE], writer, false).await);
        }
    }
}

/// A move gives up a replica that is in sync only if enough others are.
fn check_that_moves_keep_enough_copies(before: &Image, after: &Image) {
    for topic in after.topics_touched_since(before) {
        let Some(old) = before.topic_by_id(topic.id).map(|topic| &topic.partitions[0]) else { continue };
        let new = &topic.partitions[0];
        let drops_copy = old.isr.iter().any(|id| !new.replicas.contains(id) && !old.adding.contains(id));
        let min_isr = topic.configs.get("min.insync.replicas").map_or(1, |value| value.parse().unwrap());
        let is_shrinking = new.replicas.len() < old.replicas.len() - old.adding.len();
        let needed = if is_shrinking { new.replicas.len() } else { new.replicas.len().min(min_isr) };
        assert!(!drops_copy || new.isr.len() >= needed, "{old:?} became {new:?}");
    }
}

#[test]
fn every_acknowledged_record_is_there_once_and_in_order_on_identical_replicas() {
    let mut total = Tally::default();
    let seeds = run_seeds(DEFAULT_SEEDS, |seed| {
        let tally = play(seed, false);
        total.records += tally.records;
        total.transactions += tally.transactions;
        total.accepted += tally.accepted;
        total.leader_epochs += tally.leader_epochs;
    });
    let Tally { records, transactions, accepted, leader_epochs, .. } = total;
    println!(
        "seeds {seeds:?}: {records} records, {transactions} transactions, {accepted} accepted, {leader_epochs} changes of leader"
    );
    let count = seeds.count();
    if count >= DEFAULT_SEEDS.count() {
        assert!(records > 50 * count && transactions > 2 * count && leader_epochs as usize > 3 * count, "{total:?}");
        assert!(accepted > 20 * count, "{total:?}");
    }
}

#[test]
fn tiered_topics_outlast_a_faulty_bucket_and_then_the_loss_of_the_cluster() {
    let (mut restored, mut leader_epochs) = (0, 0);
    let seeds = run_seeds(TIERED_SEEDS, |seed| {
        let tally = play(seed, true);
        restored += tally.restored;
        leader_epochs += tally.leader_epochs;
    });
    println!("seeds {seeds:?}: {restored} records restored, {leader_epochs} changes of leader");
    let count = seeds.count();
    assert!(count < TIERED_SEEDS.count() || (restored > 30 * count && leader_epochs as usize > 3 * count));
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(play(1, false), play(1, false));
    assert_eq!(play(0, true), play(0, true));
}
