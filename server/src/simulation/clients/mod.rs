//! Clients that speak Kafka's protocol to the simulated brokers, find their way by its metadata, and try again.

mod admin;
mod consumer;
mod group;
mod producer;
mod queue;
mod transactions;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use kafka_protocol::protocol::Request;
use spool_protocol::text;
use spool_runtime::TcpStream;
use spool_runtime::simulation::{Host, Network};

pub use self::consumer::fetch_request;
pub use self::group::GROUP;
pub use self::queue::{DEAD_LETTERS, QUEUE, QUEUE_SETTINGS};
use super::cluster::{CLIENTS, Cluster};
use super::ledger::{Ledger, Topic};
use crate::replica::Peer;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_millis(400);

/// What all the clients of a run share.
#[derive(Default)]
pub struct Clients {
    pub ledger: RefCell<Ledger>,
    /// Each then finishes with one more piece of work, which must succeed.
    pub are_stopping: Cell<bool>,
    pub running: Cell<usize>,
    /// Consumers then insist that no fault of the bucket resets their position.
    pub has_bucket: Cell<bool>,
}

pub struct Client {
    all: Rc<Clients>,
    brokers: i32,
    pub timeout: Duration,
    backoff: Duration,
    peers: BTreeMap<i32, Peer>,
    /// Forgotten after any error.
    leaders: BTreeMap<Topic, Leader>,
    coordinators: BTreeMap<i8, i32>,
}

#[derive(Clone, Copy)]
pub struct Leader {
    pub broker: i32,
    pub epoch: i32,
}

type Outcome<T> = Result<T, ResponseError>;

impl Clients {
    pub fn client(self: &Rc<Self>, cluster: &Cluster) -> Client {
        let (peers, leaders, coordinators) = Default::default();
        let (brokers, timeout) = (cluster.machines.len() as i32, Duration::from_millis(1500));
        Client { all: self.clone(), brokers, timeout, backoff: FIRST_BACKOFF, peers, leaders, coordinators }
    }

    pub fn spawn(self: &Rc<Self>, cluster: &Cluster, work: impl AsyncFnOnce(&mut Client) + 'static) {
        let mut client = self.client(cluster);
        self.running.update(|count| count + 1);
        cluster.scheduler.spawn_on(CLIENTS, async move {
            work(&mut client).await;
            client.all.running.update(|count| count - 1);
        });
    }
}

impl Client {
    fn ledger(&self) -> RefMut<'_, Ledger> {
        self.all.ledger.borrow_mut()
    }

    /// Waits for up to `longest_ms`, and tells whether the next piece of work is the last.
    async fn pause(&self, longest_ms: u64) -> bool {
        spool_runtime::sleep(Duration::from_millis(fastrand::u64(..longest_ms))).await;
        self.all.are_stopping.get()
    }

    /// The request may still arrive after an error.
    pub async fn send<R: Request>(&mut self, broker: i32, version: i16, request: &R) -> Outcome<R::Response> {
        let mut peer = match self.peers.remove(&broker) {
            Some(peer) => peer,
            None => {
                let stream = TcpStream::connect(Network::address_of(broker as Host), CONNECT_TIMEOUT).await;
                Peer::new(stream.map_err(|_| ResponseError::NetworkException)?, "simulated".into())
            }
        };
        let response = peer.send(version, request, self.timeout).await.map_err(|_| ResponseError::NetworkException)?;
        self.peers.insert(broker, peer);
        Ok(response)
    }

    /// Repeats `attempt` until it succeeds, or fails for good.
    pub async fn retry<T>(&mut self, attempt: impl AsyncFn(&mut Self) -> Outcome<T>) -> Outcome<T> {
        loop {
            match attempt(self).await {
                Err(error) if error.is_retriable() || error == ResponseError::ConcurrentTransactions => {
                    self.back_off().await;
                }
                outcome => {
                    self.backoff = FIRST_BACKOFF;
                    return outcome;
                }
            }
        }
    }

    async fn back_off(&mut self) {
        self.leaders.clear();
        self.coordinators.clear();
        spool_runtime::sleep(self.backoff).await;
        self.backoff = LONGEST_BACKOFF.min(2 * self.backoff);
    }

    fn any_broker(&self) -> i32 {
        fastrand::i32(1..=self.brokers)
    }

    /// According to any broker, however old its metadata.
    async fn leader(&mut self, topic: Topic) -> Outcome<Leader> {
        if !self.leaders.contains_key(topic) {
            let leader = self.leader_according_to(self.any_broker(), topic).await?;
            self.leaders.insert(topic, leader);
        }
        Ok(self.leaders[topic])
    }

    async fn leader_according_to(&mut self, broker: i32, topic: Topic) -> Outcome<Leader> {
        let asked = MetadataRequestTopic::default().with_name(Some(text(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![asked])).with_allow_auto_topic_creation(false);
        let answer = self.send(broker, 12, &request).await?.topics.remove(0);
        check(answer.error_code)?;
        let partition = &answer.partitions[0];
        check(partition.error_code).map(|()| Leader { broker: partition.leader_id.0, epoch: partition.leader_epoch })
    }

    /// A client has one key of each type.
    async fn coordinator(&mut self, key_type: i8, key: &str) -> Outcome<i32> {
        if !self.coordinators.contains_key(&key_type) {
            let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
            let response = self.send(self.any_broker(), 3, &request).await?;
            check(response.error_code)?;
            self.coordinators.insert(key_type, response.node_id.0);
        }
        Ok(self.coordinators[&key_type])
    }
}

pub fn check(error_code: i16) -> Outcome<()> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}
