//! What a log knows of one producer, and Kafka's rules for its next batch.

use bytes::{Buf, BufMut, TryGetError};
use spool_records::{Batch, Header, Marker};

use crate::error::AppendError;
use crate::ids::Offset;

/// Clients keep at most five requests in flight, so a retry is of one of the last five batches.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SeenBatch {
    first_sequence: i32,
    last_delta: i32,
    pub base: Offset,
    pub max_timestamp: i64,
}

impl SeenBatch {
    pub fn end(&self) -> Offset {
        Offset(self.base.0 + i64::from(self.last_delta) + 1)
    }

    /// Sequence numbers wrap to zero after `i32::MAX`.
    fn sequence_after(&self, records: i32) -> i32 {
        self.first_sequence.wrapping_add(self.last_delta).wrapping_add(records) & i32::MAX
    }
}

/// A producer as of the last append, committed or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSummary {
    pub id: i64,
    pub epoch: i16,
    /// -1 if the producer has sent nothing in this epoch.
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// The end of its latest batch or marker.
    pub end: Offset,
    /// The first offset of its transaction that has no marker yet.
    pub open_transaction: Option<Offset>,
    pub last_marker: Option<Offset>,
    /// The coordinator epoch of its latest marker, or -1.
    pub coordinator_epoch: i32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ProducerStateEntry {
    epoch: i16,
    coordinator_epoch: i32,
    pub seen_ms: i64,
    last_timestamp: i64,
    pub end: Offset,
    pub open_transaction: Option<Offset>,
    last_marker: Option<Offset>,
    /// The first `count` are its latest numbered batches of this epoch, newest first.
    batches: [SeenBatch; REMEMBERED_BATCHES],
    count: u8,
}

impl Default for ProducerStateEntry {
    fn default() -> Self {
        Self {
            epoch: -1,
            coordinator_epoch: -1,
            seen_ms: 0,
            last_timestamp: -1,
            end: Offset(0),
            open_transaction: None,
            last_marker: None,
            batches: Default::default(),
            count: 0,
        }
    }
}

/// Markers have no sequence numbers, and neither have the offsets that a group coordinator adds to a transaction.
fn is_numbered(batch: &Header) -> bool {
    !(batch.is_control() || (batch.is_transactional() && batch.base_sequence() == -1))
}

impl ProducerStateEntry {
    fn batches(&self) -> &[SeenBatch] {
        &self.batches[..self.count.into()]
    }

    pub fn last_batch(&self) -> Option<&SeenBatch> {
        self.batches().first()
    }

    fn check_epoch(&self, batch: &Header) -> Result<(), AppendError> {
        let (current, found) = (self.epoch, batch.producer_epoch());
        if found < current { Err(AppendError::StaleProducerEpoch { current, found }) } else { Ok(()) }
    }

    pub fn check_sequence(batch: &Header, expected: i32) -> Result<(), AppendError> {
        let found = batch.base_sequence();
        if found == expected || !is_numbered(batch) {
            return Ok(());
        }
        Err(AppendError::OutOfOrderSequence { expected, found })
    }

    /// `Some` is the earlier copy of a batch that is being retried.
    pub fn check_records(&self, batch: &Header) -> Result<Option<SeenBatch>, AppendError> {
        self.check_epoch(batch)?;
        // Sequence numbers restart at zero in every epoch, whether the producer or a marker (KIP-890) bumped it.
        let earlier = if batch.producer_epoch() == self.epoch { self.batches() } else { &[] };
        let numbers = (batch.base_sequence(), batch.last_offset_delta());
        if let Some(seen) = earlier.iter().find(|seen| (seen.first_sequence, seen.last_delta) == numbers) {
            return Ok(Some(*seen));
        }
        Self::check_sequence(batch, earlier.first().map_or(0, |last| last.sequence_after(1)))?;
        if self.open_transaction.is_some() && !batch.is_transactional() {
            return Err(AppendError::TransactionOpen);
        }
        Ok(None)
    }

    pub fn check_marker(&self, batch: &Header, marker: Marker) -> Result<(), AppendError> {
        self.check_epoch(batch)?;
        let (current, found) = (self.coordinator_epoch, marker.coordinator_epoch);
        if found < current { Err(AppendError::StaleCoordinatorEpoch { current, found }) } else { Ok(()) }
    }

    pub fn apply(&mut self, batch: &Batch<'_>, base: Offset, now_ms: i64) {
        let header = batch.header();
        let seen = SeenBatch {
            first_sequence: header.base_sequence(),
            last_delta: header.last_offset_delta(),
            base,
            max_timestamp: header.max_timestamp(),
        };
        if self.epoch != header.producer_epoch() {
            (self.epoch, self.count) = (header.producer_epoch(), 0);
        }
        (self.seen_ms, self.last_timestamp, self.end) = (now_ms, seen.max_timestamp, seen.end());
        if is_numbered(&header) {
            self.batches.copy_within(..REMEMBERED_BATCHES - 1, 1);
            self.batches[0] = seen;
            self.count = (self.count + 1).min(REMEMBERED_BATCHES as u8);
        }
        if header.is_control() {
            // Kafka's compaction can empty a marker, which then says no more than the epoch.
            if let Some(marker) = batch.marker() {
                (self.open_transaction, self.coordinator_epoch) = (None, marker.coordinator_epoch);
                self.last_marker = Some(base);
            }
        } else if header.is_transactional() {
            self.open_transaction.get_or_insert(base);
        }
    }

    /// The producer's state after a truncation to `end`, as far as its remembered batches show it.
    pub fn remains_below(mut self, end: Offset) -> Option<Self> {
        let cut = self.batches().partition_point(|batch| batch.end() > end);
        self.batches.rotate_left(cut);
        self.count -= cut as u8;
        let last = *self.last_batch()?;
        let open_transaction = self.open_transaction.filter(|&first| first < last.end());
        let last_marker = self.last_marker.filter(|&marker| marker < last.end());
        Some(Self { last_marker, end: last.end(), last_timestamp: last.max_timestamp, open_transaction, ..self })
    }

    pub fn summary(&self, id: i64) -> ProducerSummary {
        ProducerSummary {
            id,
            epoch: self.epoch,
            last_sequence: self.last_batch().map_or(-1, |last| last.sequence_after(0)),
            last_timestamp: self.last_timestamp,
            end: self.end,
            open_transaction: self.open_transaction,
            last_marker: self.last_marker,
            coordinator_epoch: self.coordinator_epoch,
        }
    }

    pub fn encode(&self, out: &mut impl BufMut) {
        out.put_i16(self.epoch);
        out.put_i32(self.coordinator_epoch);
        out.put_i64(self.seen_ms);
        out.put_i64(self.last_timestamp);
        out.put_i64(self.end.0);
        [self.open_transaction, self.last_marker].iter().for_each(|at| out.put_i64(at.map_or(-1, |at| at.0)));
        out.put_u8(self.count);
        for batch in self.batches() {
            out.put_i32(batch.first_sequence);
            out.put_i32(batch.last_delta);
            out.put_i64(batch.base.0);
            out.put_i64(batch.max_timestamp);
        }
    }

    pub fn decode(input: &mut impl Buf) -> Result<Self, TryGetError> {
        let mut producer = Self {
            epoch: input.try_get_i16()?,
            coordinator_epoch: input.try_get_i32()?,
            seen_ms: input.try_get_i64()?,
            last_timestamp: input.try_get_i64()?,
            end: Offset(input.try_get_i64()?),
            open_transaction: Some(Offset(input.try_get_i64()?)).filter(|first| first.0 >= 0),
            last_marker: Some(Offset(input.try_get_i64()?)).filter(|marker| marker.0 >= 0),
            count: input.try_get_u8()?.min(REMEMBERED_BATCHES as u8),
            batches: Default::default(),
        };
        for batch in &mut producer.batches[..producer.count.into()] {
            *batch = SeenBatch {
                first_sequence: input.try_get_i32()?,
                last_delta: input.try_get_i32()?,
                base: Offset(input.try_get_i64()?),
                max_timestamp: input.try_get_i64()?,
            };
        }
        Ok(producer)
    }
}
