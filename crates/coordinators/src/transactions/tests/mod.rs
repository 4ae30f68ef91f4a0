//! Stories about a coordinator in a world with a hand-moved clock and a log in memory.

mod first_protocol;
mod ids;
mod partitions;
mod second_protocol;

use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;
use spool_protocol::text;

use super::coordinator::{Config, Coordinator, Ending, Turn};
use super::{Enrolment, Marker, Outcomes, ProducerIdAndEpoch, ProducerStatus};
use crate::codec::{Latest, Record, Unreadable};

const ID: &str = "payments";
const TIMEOUT_MS: i32 = 60_000;
const ID_EXPIRY_MS: i64 = 1_000_000;
const COMMIT: bool = true;
const ABORT: bool = false;

/// It has one topic, `orders`, of four partitions.
pub struct World {
    pub coordinator: Coordinator,
    pub config: Config,
    pub coordinator_epoch: i32,
    pub unix_ms: i64,
    pub spare_ids: Range<i64>,
    pub log: Vec<Record>,
    pub endings: Vec<Ending>,
}

impl World {
    pub fn new() -> Self {
        Self {
            coordinator: Coordinator::default(),
            config: Config { max_timeout_ms: 900_000, id_expiry_ms: ID_EXPIRY_MS, budget_bytes: 1 << 20 },
            coordinator_epoch: 0,
            unix_ms: 0,
            spare_ids: 100..10_000,
            log: Vec::new(),
            endings: Vec::new(),
        }
    }

    /// With a transaction that is open on partition 0.
    fn begun() -> (Self, ProducerIdAndEpoch) {
        let mut world = Self::new();
        let producer = world.init(None).unwrap();
        world.add(producer, 0).unwrap();
        (world, producer)
    }

    pub fn turn<R>(&mut self, event: impl FnOnce(&mut Coordinator, &mut Turn) -> R) -> R {
        let mut turn = Turn {
            unix_ms: self.unix_ms,
            config: self.config,
            coordinator_epoch: self.coordinator_epoch,
            used_bytes: self.coordinator.bytes(),
            spare_ids: &mut self.spare_ids,
            exists: &|topic, partition| topic == "orders" && (0..4).contains(&partition),
            records: Vec::new(),
            endings: Vec::new(),
        };
        let result = event(&mut self.coordinator, &mut turn);
        self.log.extend(turn.records);
        self.endings.extend(turn.endings);
        result
    }

    /// Wakes the coordinator only when it asks, as the driver does.
    pub fn wait_ms(&mut self, time_ms: i64) {
        let end_ms = self.unix_ms + time_ms;
        while let Some(due_ms) = self.coordinator.next_deadline_ms().filter(|&due_ms| due_ms <= end_ms) {
            self.unix_ms = self.unix_ms.max(due_ms);
            self.turn(Coordinator::on_deadline);
        }
        self.unix_ms = end_ms;
    }

    fn latest(&self) -> Latest {
        let mut latest = Latest::default();
        self.log.iter().for_each(|record| latest.apply(record.clone()));
        latest
    }

    /// Another broker takes over, and knows only what is in the log.
    pub fn fail_over(&mut self) -> Result<(), Unreadable> {
        let latest = self.latest();
        self.endings.clear();
        self.coordinator_epoch += 1;
        self.coordinator = self.turn(|_, turn| Coordinator::restore(turn, &latest))?;
        Ok(())
    }

    fn init(&mut self, recovering: Option<ProducerIdAndEpoch>) -> Result<ProducerIdAndEpoch, ResponseError> {
        self.turn(|coordinator, turn| coordinator.init(turn, ID, recovering, TIMEOUT_MS))
    }

    fn enrol(&mut self, enrolment: &Enrolment) -> Result<Outcomes, ResponseError> {
        self.turn(|coordinator, turn| coordinator.enrol(turn, enrolment))
    }

    fn add(&mut self, producer: ProducerIdAndEpoch, partition: i32) -> Result<(), ResponseError> {
        self.enrol(&enrolment(producer, &[partition]))?[0]
    }

    fn verify(&mut self, producer: ProducerIdAndEpoch, partition: i32) -> Result<(), ResponseError> {
        self.enrol(&Enrolment { verify_only: true, ..enrolment(producer, &[partition]) })?[0]
    }

    fn end_v1(&mut self, producer: ProducerIdAndEpoch, commit: bool) -> Result<(), ResponseError> {
        self.turn(|coordinator, turn| coordinator.end(turn, ID, producer, commit, false)).map(drop)
    }

    fn end_v2(&mut self, producer: ProducerIdAndEpoch, commit: bool) -> Result<ProducerIdAndEpoch, ResponseError> {
        self.turn(|coordinator, turn| coordinator.end(turn, ID, producer, commit, true))
    }

    /// Writes the one marker that is due, and returns it with its partitions.
    #[track_caller]
    fn deliver(&mut self) -> (Marker, Vec<i32>) {
        let [ending] = <[_; 1]>::try_from(std::mem::take(&mut self.endings)).unwrap();
        self.turn(|coordinator, turn| coordinator.complete(turn, &ending.transactional_id));
        (ending.marker, ending.partitions.into_values().flatten().collect())
    }

    fn state(&self) -> &str {
        self.coordinator.get(ID).map_or("Dead", |transaction| transaction.state())
    }
}

pub fn enrolment(producer: ProducerIdAndEpoch, partitions: &[i32]) -> Enrolment {
    let partitions = partitions.iter().map(|&partition| (text("orders"), partition)).collect();
    Enrolment { transactional_id: ID.to_owned(), producer, partitions, verify_only: false, coordinator_epoch: -1 }
}

fn next(producer: ProducerIdAndEpoch) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { epoch: producer.epoch + 1, ..producer }
}

fn marker(producer: ProducerIdAndEpoch, commit: bool, raises_epoch: bool) -> Marker {
    Marker { producer, coordinator_epoch: 0, commit, raises_epoch }
}
