//! All the transactional ids that one partition of `__transaction_state` holds. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;

use super::Outcomes;
use super::guard::{Marker, ProducerIdAndEpoch};
use super::transaction::{Outcome, Partitions, Phase, Transaction};
use crate::codec::{self, Field, Latest, MAX_STRING_BYTES, Record, Unreadable, take};

/// Far beyond Kafka's kinds of key, so that its tools skip these records instead of misreading them.
const TRANSACTION_KEY: i16 = 1000;
/// The estimated memory for an id, and for each topic and partition in its transaction, beyond their strings.
const ID_BYTES: usize = 512;
const TOPIC_BYTES: usize = 640;
const PARTITION_BYTES: usize = 16;

/// The limits that transactions obey.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub max_timeout_ms: i32,
    pub id_expiry_ms: i64,
    /// The memory for all of a shard's transaction coordinators. New ids get three quarters, so existing ones can work.
    pub budget_bytes: usize,
}

/// A turn is the handling of one event, such as a request or a timeout. This holds its inputs and collects its effects.
///
/// The driver appends `records` in order. It releases the event's result and starts on `endings` only once those and
/// all earlier records are committed.
pub struct Turn<'a> {
    pub unix_ms: i64,
    pub config: Config,
    pub coordinator_epoch: i32,
    pub used_bytes: usize,
    pub spare_ids: &'a mut Range<i64>,
    /// Whether a partition exists.
    pub exists: &'a dyn Fn(&str, i32) -> bool,
    pub records: Vec<Record>,
    pub endings: Vec<Ending>,
}

/// A marker to write to each of `partitions`, after which the driver calls [`Coordinator::complete`].
#[derive(Clone, Debug)]
pub struct Ending {
    pub transactional_id: String,
    pub marker: Marker,
    pub partitions: Partitions,
}

/// A request to add partitions to a producer's transaction, or with `verify_only` to check that they are in it.
#[derive(Clone, Debug)]
pub struct Enrolment {
    pub transactional_id: String,
    pub producer: ProducerIdAndEpoch,
    pub partitions: Vec<(TopicName, i32)>,
    pub verify_only: bool,
    /// The highest coordinator epoch in any marker that the partitions have from this producer. A coordinator with a
    /// lower epoch has been replaced, and might confirm a transaction that its successor has ended.
    pub coordinator_epoch: i32,
}

#[derive(Default)]
pub struct Coordinator {
    transactions: BTreeMap<String, Transaction>,
    /// When each open transaction times out, and each idle id expires.
    timetable: BTreeSet<(i64, String)>,
    bytes: usize,
}

impl Coordinator {
    /// Loads the stored ids, and resumes the transactions that were writing their markers.
    pub fn restore(turn: &mut Turn, records: &Latest) -> Result<Self, Unreadable> {
        let decode = |mut key: &[u8], value| match take(&mut key)? {
            TRANSACTION_KEY => Ok((codec::whole_key(take::<String>(&mut key)?, key)?, codec::decode(value)?)),
            other => Err(Unreadable::KeyKind(other)),
        };
        let mut stored = Vec::new();
        for (key, value) in records.iter() {
            decode(key, value).map(|found| stored.push(found)).or_else(|error| error.skip_if_malformed(key))?;
        }
        let mut coordinator = Self::default();
        stored.into_iter().for_each(|(id, transaction)| coordinator.apply(turn, &id, Some(transaction)));
        Ok(coordinator)
    }

    /// An estimate of the memory in use.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.transactions.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.transactions.iter()
    }

    pub fn init(
        &mut self,
        turn: &mut Turn,
        id: &str,
        recovering: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        if !(1..=MAX_STRING_BYTES).contains(&id.len()) {
            return Err(ResponseError::InvalidRequest);
        } else if !(1..=turn.config.max_timeout_ms).contains(&timeout_ms) {
            return Err(ResponseError::InvalidTransactionTimeout);
        } else if self.transactions.contains_key(id) {
            return self.change(turn, id, |transaction, turn| transaction.init(recovering, timeout_ms, turn.spare_ids));
        } else if turn.used_bytes + ID_BYTES + 2 * id.len() > turn.config.budget_bytes / 4 * 3 {
            return Err(ResponseError::PolicyViolation);
        }
        let transaction = Transaction::new(timeout_ms, turn.spare_ids)?;
        let producer = transaction.producer;
        self.store(turn, id, Some(transaction));
        Ok(producer)
    }

    /// Either all of the partitions are added or none is.
    pub fn enrol(&mut self, turn: &mut Turn, enrolment: &Enrolment) -> Result<Outcomes, ResponseError> {
        let Enrolment { transactional_id: id, producer, .. } = enrolment;
        let partitions = || enrolment.partitions.iter().map(|(topic, partition)| (topic.as_str(), *partition));
        if enrolment.coordinator_epoch > turn.coordinator_epoch {
            return Err(ResponseError::NotCoordinator);
        }
        // Only existing partitions are added, so one that is missing later has been deleted and needs no marker.
        if !partitions().all(|(topic, partition)| (turn.exists)(topic, partition)) {
            let refuse = |(topic, partition)| match (turn.exists)(topic, partition) {
                true => Err(ResponseError::OperationNotAttempted),
                false => Err(ResponseError::UnknownTopicOrPartition),
            };
            return Ok(partitions().map(refuse).collect());
        }
        if !enrolment.verify_only {
            self.change(turn, id, |transaction, turn| transaction.add(*producer, partitions(), turn.unix_ms))?;
        }
        let transaction = self.find(id)?;
        transaction.check_sender(*producer)?;
        let open = partitions().map(|(topic, partition)| transaction.is_open_on(topic, partition));
        Ok(open.map(|is_open| is_open.then_some(()).ok_or(ResponseError::TransactionAbortable)).collect())
    }

    /// Returns the producer id and epoch for the next transaction.
    pub fn end(
        &mut self,
        turn: &mut Turn,
        id: &str,
        sender: ProducerIdAndEpoch,
        commit: bool,
        raise_epoch: bool,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        let outcome = if commit { Outcome::Commit } else { Outcome::Abort };
        if raise_epoch {
            return self.change(turn, id, |transaction, turn| {
                transaction.end_and_raise_epoch(sender, outcome, turn.spare_ids)
            });
        }
        // Stored even if it looks like a retry. To a replaced coordinator, so does the end of a transaction that began
        // at its successor, and only a write shows which of the two leads.
        let mut transaction = self.find(id)?.clone();
        let next = transaction.end(sender, outcome)?;
        self.store(turn, id, Some(transaction));
        Ok(next)
    }

    /// Called once for each [`Ending`], when all of its markers are committed.
    pub fn complete(&mut self, turn: &mut Turn, id: &str) {
        let mut transaction = self.transactions[id].clone();
        transaction.complete();
        self.store(turn, id, Some(transaction));
    }

    /// In milliseconds since the Unix epoch, since a timeout must run on across a change of coordinator.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.timetable.first().map(|(deadline_ms, _)| *deadline_ms)
    }

    pub fn on_deadline(&mut self, turn: &mut Turn) {
        while let Some((_, id)) = self.timetable.first().filter(|(due_ms, _)| *due_ms <= turn.unix_ms).cloned() {
            let mut open = self.get(&id).filter(|transaction| transaction.phase == Phase::Ongoing).cloned();
            open.iter_mut().for_each(Transaction::time_out);
            self.store(turn, &id, open);
        }
    }

    fn find(&self, id: &str) -> Result<&Transaction, ResponseError> {
        let missing =
            if id.is_empty() { ResponseError::InvalidRequest } else { ResponseError::InvalidProducerIdMapping };
        self.get(id).ok_or(missing)
    }

    /// Keeps the changes that `step` makes, even if it returns an error, provided that they fit in memory.
    fn change<R>(
        &mut self,
        turn: &mut Turn,
        id: &str,
        step: impl FnOnce(&mut Transaction, &mut Turn) -> Result<R, ResponseError>,
    ) -> Result<R, ResponseError> {
        let before = self.find(id)?;
        let mut after = before.clone();
        let result = step(&mut after, turn);
        let growth = cost(id, &after).saturating_sub(cost(id, before));
        if growth > 0 && turn.used_bytes + growth > turn.config.budget_bytes {
            return Err(ResponseError::PolicyViolation);
        }
        if after != *before {
            self.store(turn, id, Some(after));
        }
        result
    }

    fn store(&mut self, turn: &mut Turn, id: &str, mut transaction: Option<Transaction>) {
        transaction.iter_mut().for_each(|transaction| transaction.updated_ms = turn.unix_ms);
        let mut key = Vec::new();
        TRANSACTION_KEY.put(&mut key);
        id.to_owned().put(&mut key);
        turn.records.push(Record { key, value: transaction.as_ref().map(codec::encode) });
        self.apply(turn, id, transaction);
    }

    /// The one way in which an id's state changes, live or on loading.
    fn apply(&mut self, turn: &mut Turn, id: &str, transaction: Option<Transaction>) {
        let entry = |transaction: &Transaction| Some((deadline_ms(transaction, turn.config)?, id.to_owned()));
        let old = self.transactions.remove(id);
        if let Some(old) = &old {
            self.bytes -= cost(id, old);
            entry(old).map(|entry| self.timetable.remove(&entry));
        }
        let Some(transaction) = transaction else { return };
        self.bytes += cost(id, &transaction);
        self.timetable.extend(entry(&transaction));
        if let Phase::Ending { outcome, producer, raises_epoch } = transaction.phase
            && old.is_none_or(|old| old.phase != transaction.phase)
        {
            let commit = outcome == Outcome::Commit;
            let marker = Marker { producer, coordinator_epoch: turn.coordinator_epoch, commit, raises_epoch };
            turn.endings.push(Ending {
                transactional_id: id.to_owned(),
                marker,
                partitions: transaction.partitions.clone(),
            });
        }
        self.transactions.insert(id.to_owned(), transaction);
    }
}

fn deadline_ms(transaction: &Transaction, config: Config) -> Option<i64> {
    match transaction.phase {
        Phase::Ongoing => Some(transaction.started_ms.saturating_add(transaction.timeout_ms.into())),
        Phase::Ending { .. } => None,
        Phase::Empty | Phase::Ended(_) => Some(transaction.updated_ms.saturating_add(config.id_expiry_ms)),
    }
}

fn cost(id: &str, transaction: &Transaction) -> usize {
    let topics = transaction.partitions.iter();
    let topics = topics.map(|(name, partitions)| TOPIC_BYTES + name.len() + PARTITION_BYTES * partitions.len());
    ID_BYTES + 2 * id.len() + topics.sum::<usize>()
}
