//! An idempotent producer and a group consumer that carry on through whatever a test does.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::InitProducerIdRequest;
use spool_client::{ClientError, Cluster, GroupMember, Offsets, Route};

use super::replicas::{Named, fetch, records_of, send, unless_transient};
use crate::support::{Nodes, eventually, idempotent_batch, produce_request, wait_until};

const GROUP: &str = "readers";
const PAUSE: Duration = Duration::from_millis(20);

pub fn producer_id(client: &mut Cluster) -> i64 {
    eventually("a producer id is given", || {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = unless_transient(client.send(Route::Any, &request))?;
        unless_transient(ClientError::check(response.error_code, None)).map(|()| response.producer_id.0)
    })
}

/// One record, whose value is its sequence number.
pub fn numbered(producer_id: i64, sequence: usize) -> Bytes {
    idempotent_batch(producer_id, 0, sequence as i32, &[sequence.to_string()])
}

struct Shared {
    partitions: Vec<Named>,
    /// How many records every partition has acknowledged.
    rounds: AtomicUsize,
    /// How many records of each partition the consumer has read and committed.
    consumed: Mutex<BTreeMap<Named, usize>>,
    stop_producing: AtomicBool,
    stop: AtomicBool,
}

/// In every partition, record number N must be at offset N. Either client fails the test if it finds otherwise.
pub struct Traffic {
    shared: Arc<Shared>,
    /// The producer is the last.
    threads: Vec<JoinHandle<()>>,
}

impl Traffic {
    /// `partitions` must be all those of their topics, and empty.
    pub fn start(nodes: &Nodes, partitions: &[Named]) -> Self {
        let shared = Arc::new(Shared {
            partitions: partitions.to_vec(),
            rounds: 0.into(),
            consumed: Mutex::default(),
            stop_producing: false.into(),
            stop: false.into(),
        });
        let mut topics: Vec<_> = partitions.iter().map(|(topic, _)| *topic).collect();
        topics.dedup();
        let member = GroupMember::new(nodes.client(), GROUP, &topics);
        let (consumer, reading, producer, writing) = (shared.clone(), nodes.client(), shared.clone(), nodes.client());
        let threads = vec![
            thread::spawn(move || consumer.consume(member, reading)),
            thread::spawn(move || producer.produce(writing)),
        ];
        let traffic = Self { shared, threads };
        traffic.carries_on();
        traffic
    }

    pub fn acknowledged(&self) -> usize {
        self.shared.rounds.load(Relaxed)
    }

    /// Waits until records that are yet to be sent have been written to every partition, read and committed.
    #[track_caller]
    pub fn carries_on(&self) {
        self.await_consumed(self.acknowledged() + 3);
    }

    #[track_caller]
    fn await_consumed(&self, count: usize) {
        wait_until("the producer and the consumer carry on", || {
            assert!(!self.threads.iter().any(JoinHandle::is_finished), "a client has failed");
            let consumed = self.shared.consumed.lock().unwrap();
            self.shared.partitions.iter().all(|partition| consumed.get(partition) >= Some(&count))
        });
    }

    /// Stops the clients, and returns the values that each partition must hold.
    #[track_caller]
    pub fn finish(mut self) -> Vec<String> {
        self.carries_on();
        self.shared.stop_producing.store(true, Relaxed);
        self.threads.pop().unwrap().join().unwrap();
        self.await_consumed(self.acknowledged());
        self.shared.stop.store(true, Relaxed);
        self.threads.pop().unwrap().join().unwrap();
        (0..self.acknowledged()).map(|number| number.to_string()).collect()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.stop_producing.store(true, Relaxed);
        self.shared.stop.store(true, Relaxed);
    }
}

impl Shared {
    fn produce(&self, mut client: Cluster) {
        let id = producer_id(&mut client);
        while !self.stop_producing.load(Relaxed) {
            let round = self.rounds.load(Relaxed);
            for &partition in &self.partitions {
                let request = produce_request(partition.0, [(partition.1, numbered(id, round))]);
                let offset =
                    eventually("a write is acknowledged", || unless_transient(send(&mut client, partition, &request)));
                assert_eq!(offset, round as i64, "in {partition:?}");
            }
            self.rounds.store(round + 1, Relaxed);
            thread::sleep(PAUSE);
        }
    }

    fn consume(&self, mut member: GroupMember, mut client: Cluster) {
        let mut is_member = false;
        while !self.stop.load(Relaxed) {
            is_member = unless_transient(self.poll(&mut member, &mut client, is_member)).unwrap_or(is_member);
            thread::sleep(PAUSE);
        }
    }

    /// Reads on from the group's offsets, and returns whether the consumer is still a member.
    fn poll(&self, member: &mut GroupMember, client: &mut Cluster, is_member: bool) -> Result<bool, ClientError> {
        if !is_member {
            assert_eq!(member.join()?.values().flatten().count(), self.partitions.len());
        }
        let (committed, mut offsets, mut consumed) = (member.committed()?, Offsets::new(), BTreeMap::new());
        for &partition @ (topic, index) in &self.partitions {
            let mut next = committed.get(topic).and_then(|offsets| offsets.get(&index)).copied().unwrap_or(0);
            let before = self.consumed.lock().unwrap().get(&partition).copied().unwrap_or(0);
            assert!(next as usize >= before, "the offset of {partition:?} went back from {before} to {next}");
            for record in records_of(&fetch(client, partition, next)?) {
                assert_eq!(record, (next, next.to_string()), "in {partition:?}");
                next += 1;
            }
            offsets.entry(topic.to_owned()).or_default().insert(index, next);
            consumed.insert(partition, next as usize);
        }
        if !member.commit(&offsets)? {
            return Ok(false);
        }
        *self.consumed.lock().unwrap() = consumed;
        member.heartbeat()
    }
}
