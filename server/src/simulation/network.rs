//! Messages between the actors, which may be lost, late, repeated and out of order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka_protocol::ResponseError;
use spool_engine::{Offset, PartitionId};
use spool_metadata::controller::{Reply, Request};
use spool_metadata::{Image, Refusal};

use super::log::{Entry, Record};
use crate::replica::replication::{Mismatch, Progress};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Quorum,
    Broker(i32),
    Producer(usize),
}

/// Matches an answer to its question, as a connection does. No two are the same.
pub type Ticket = u64;

/// Committed metadata, with its place in the metadata log.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub version: u64,
    pub image: Arc<Image>,
}

#[derive(Clone, Debug)]
pub enum Message {
    Ask(Ticket, Request),
    Answer(Ticket, Result<Reply, Refusal>, View),
    Metadata(View),
    Fetch(Ticket, PartitionId, Fetch),
    Fetched(Ticket, PartitionId, Result<Fetched, ResponseError>),
    /// With acks=all.
    Produce(PartitionId, Record),
    Produced(PartitionId, Record, Result<Offset, ResponseError>),
    /// Stands for a message between actors that the world does not hold.
    Parcel(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub leader_epoch: i32,
    pub last_epoch: i32,
    pub progress: Progress,
}

#[derive(Clone, Debug)]
pub enum Fetched {
    Entries { entries: Vec<Entry>, start: Offset, watermark: Offset },
    Mismatch(Mismatch),
}

#[derive(Clone, Debug)]
pub struct Envelope {
    pub from: Address,
    pub to: Address,
    pub message: Message,
}

/// Of a thousand messages, how many meet with each mishap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub lost: u32,
    pub late: u32,
    pub repeated: u32,
}

const LATEST_MS: u64 = 5000;

type Filter = Box<dyn Fn(&Envelope) -> bool>;

/// Also the clock and the source of chance, which every actor needs along with it.
pub struct Network {
    pub now: Instant,
    pub rng: Rng,
    pub weather: Weather,
    /// Each loses all that goes from its first address to its second.
    pub cuts: Vec<(Address, Address)>,
    on_the_way: BTreeMap<(Instant, Ticket), Envelope>,
    holds: Option<Filter>,
    held: Vec<Envelope>,
    tickets: Ticket,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let (weather, cuts, on_the_way, holds, held) = Default::default();
        Self { now: Instant::now(), rng: Rng::with_seed(seed), weather, cuts, on_the_way, holds, held, tickets: 0 }
    }

    pub fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        self.tickets
    }

    pub fn happens(&mut self, per_thousand: u32) -> bool {
        self.rng.u32(..1000) < per_thousand
    }

    pub fn within_ms(&mut self, most: u64) -> Instant {
        self.now + Duration::from_millis(self.rng.u64(1..=most))
    }

    pub fn send(&mut self, from: Address, to: Address, message: Message) {
        let envelope = Envelope { from, to, message };
        if self.cuts.contains(&(from, to)) || self.happens(self.weather.lost) {
            return;
        }
        if self.holds.as_ref().is_some_and(|holds| holds(&envelope)) {
            return self.held.push(envelope);
        }
        if self.happens(self.weather.repeated) {
            let due = self.within_ms(LATEST_MS);
            self.deliver_at(due, envelope.clone());
        }
        let most_ms = if self.happens(self.weather.late) { LATEST_MS } else { 1 };
        let due = self.within_ms(most_ms);
        self.deliver_at(due, envelope);
    }

    pub fn deliver_at(&mut self, due: Instant, envelope: Envelope) {
        let ticket = self.ticket();
        self.on_the_way.insert((due, ticket), envelope);
    }

    pub fn next_arrival(&mut self) -> Option<Envelope> {
        self.on_the_way.first_entry().filter(|first| first.key().0 <= self.now).map(|first| first.remove())
    }

    /// Keeps back the messages that match, until [`Self::release`].
    pub fn hold(&mut self, filter: impl Fn(&Envelope) -> bool + 'static) {
        self.holds = Some(Box::new(filter));
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn release(&mut self) {
        self.holds = None;
        std::mem::take(&mut self.held).into_iter().for_each(|envelope| self.deliver_at(self.now, envelope));
    }
}
