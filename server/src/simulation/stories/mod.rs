//! Known hazards of replication, one at a time. Each ends in the same audit as a random run.

mod damage;
mod isr;
mod leaders;
mod tiering;
mod truncation;

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::PartitionData;
use spool_engine::{Bounds, Offset, PartitionId};
use spool_metadata::{NO_LEADER, Partition};
use spool_records::BatchProducer;
use spool_runtime::simulation::Host;
use spool_testkit::{Effect, Op};

use super::clients::{Clients, fetch_request};
use super::cluster::Cluster;
use super::ledger::{Record, Topic, Writer};
use super::machine::Volume;
use super::quorum::QUORUM;

/// Enough for a few round trips, and far less than a session.
const MOMENT: Duration = Duration::from_millis(300);
/// More than a session, and than a follower may lag.
const LONG: Duration = Duration::from_secs(5);
const TOPIC: Topic = "story";
const SETTINGS: &[&str] =
    &["replica.lag.time.max.ms=3000", "replica.fetch.wait.max.ms=100", "auto.leader.rebalance.enable=false"];

/// Three brokers and one partition, which is led by its first replica and has one committed record.
struct Story {
    cluster: Cluster,
    id: PartitionId,
    clients: Rc<Clients>,
    writes: Vec<Rc<Cell<Option<Answer>>>>,
}

type Answer = Result<Offset, ResponseError>;

/// A single try at writing one record.
#[derive(Clone, Copy)]
struct Write(usize);

impl Story {
    fn new(replicas: &[i32], min_isr: usize) -> Self {
        Self::with(replicas, &[], &[("min.insync.replicas", &min_isr.to_string())])
    }

    fn with(replicas: &[i32], settings: &[&str], configs: &[(&str, &str)]) -> Self {
        let cluster = Cluster::new(0, 3, &[SETTINGS, settings].concat());
        let id = cluster.create(TOPIC, replicas, configs);
        let mut story = Self { cluster, id, clients: Rc::default(), writes: Vec::new() };
        story.run(MOMENT);
        assert_eq!(story.write_and_wait(replicas[0]), Some(Ok(Offset(0))));
        story
    }

    fn partition(&self) -> Partition {
        self.about(self.id)
    }

    fn replica(&self, node_id: i32) -> crate::replica::Replica {
        self.machines[node_id as usize - 1].replica(self.id).expect("the broker runs, and has a log")
    }

    fn bounds(&self, node_id: i32) -> Bounds {
        self.replica(node_id).log.bounds().unwrap()
    }

    fn write(&mut self, node_id: i32) -> Write {
        self.writes.push(Rc::default());
        self.try_again(Write(self.writes.len() - 1), node_id)
    }

    /// Each record has a producer of its own.
    fn try_again(&self, write: Write, node_id: i32) -> Write {
        let answer = self.writes[write.0].clone();
        let record = Record { key: "key".into(), value: Some(Writer::Idempotent(write.0 as u8).value(0)) };
        let producer = BatchProducer { id: write.0 as i64, epoch: 0, base_sequence: 0 };
        self.clients.spawn(self, async move |client| {
            client.timeout = 10 * LONG;
            answer.set(Some(client.write(node_id, TOPIC, &record, producer).await.map(Offset)));
        });
        write
    }

    fn answer(&self, write: Write) -> Option<Answer> {
        self.writes[write.0].get()
    }

    fn write_and_wait(&mut self, node_id: i32) -> Option<Answer> {
        let write = self.write(node_id);
        self.run(MOMENT);
        self.answer(write)
    }

    fn latest_offset(&self, node_id: i32) -> Answer {
        self.scheduler.finish(self.clients.client(self).list_offset(node_id, TOPIC, -1)).map(Offset)
    }

    fn fetch(&self, node_id: i32, position: FetchPartition) -> PartitionData {
        let response =
            self.scheduler.finish(self.clients.client(self).send(node_id, 12, &fetch_request(TOPIC, position)));
        response.unwrap().responses.remove(0).partitions.remove(0)
    }

    /// Nobody is told.
    fn crash(&mut self, node_id: i32) {
        self.machine(node_id).lose_power();
    }

    /// The controller learns of it at once.
    fn kill(&mut self, node_id: i32) {
        self.crash(node_id);
        // A heartbeat that is still under way would unfence it again.
        self.run(MOMENT / 10);
        self.quorum.report_closed_port(node_id);
        self.run(MOMENT);
    }

    fn lose_disk(&mut self, node_id: i32) {
        self.machine(node_id).replace_volume(Volume::blank());
    }

    /// The log must have records that only the journal holds.
    fn fail_log(&mut self, node_id: i32) {
        let (disk, replica) = (self.machine(node_id).volume.disk.clone(), self.replica(node_id));
        disk.inject(Effect::Fail, |op, path| op == Op::Write && path.ends_with(".log"));
        self.scheduler.finish(replica.store.checkpoint()).unwrap();
        disk.heal(Effect::Fail);
        assert!(replica.has_failed());
    }

    /// Returns once it is unfenced and knows it.
    fn restart(&mut self, node_id: i32) {
        self.machine(node_id).start();
        self.until("it serves", |cluster| cluster.machines[node_id as usize - 1].serves());
    }

    /// Stops a follower's fetches from reaching a leader, and lets those under way finish.
    fn cut_off(&mut self, follower: Host, leader: Host) {
        self.network().cut(follower, leader);
        self.run(MOMENT);
    }

    fn hold_proposals(&self, holds: bool) {
        self.quorum.holds_isr_changes.send_replace(holds);
    }

    #[track_caller]
    fn expect_recovery_with(mut self, records: usize) {
        let replicas = self.recover(&[TOPIC]);
        self.audit(&self.clients.ledger.borrow(), &replicas);
        assert_eq!(replicas[0].records.len(), records);
    }
}

fn has_held_proposal(cluster: &Cluster) -> bool {
    cluster.quorum.held.load(Relaxed) > 0
}

impl Deref for Story {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Story {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
