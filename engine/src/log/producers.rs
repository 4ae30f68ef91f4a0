//! The sequence numbers that make a producer's retries harmless.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut, TryGetError};
use spool_records::Header;

use crate::error::AppendError;
use crate::ids::Offset;

/// Clients keep at most five requests in flight, so a retry is of one of the last five batches.
const REMEMBERED_BATCHES: usize = 5;
/// Past this many producers in one log, the half that has been silent longest is forgotten.
const MAX_PRODUCERS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Debug, Default)]
struct Producer {
    epoch: i16,
    seen_ms: i64,
    /// Never empty.
    batches: VecDeque<SeenBatch>,
}

/// What an operator is told of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSummary {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// The end of its latest batch.
    pub end: Offset,
}

#[derive(Debug, Default)]
pub(crate) struct Producers(BTreeMap<i64, Producer>);

impl Producers {
    /// Decides whether `batch` may be appended. `Some` is the earlier copy of a batch that is being retried.
    pub fn check(&self, batch: &Header, log_is_new: bool) -> Result<Option<SeenBatch>, AppendError> {
        if batch.producer_id() < 0 {
            return Ok(None);
        }
        let found = batch.base_sequence();
        let expected = match self.0.get(&batch.producer_id()) {
            None if log_is_new => 0,
            // Its earlier batches may have expired, so it carries on from where it says (KIP-360).
            None => found,
            Some(producer) if batch.producer_epoch() < producer.epoch => {
                return Err(AppendError::StaleProducerEpoch { current: producer.epoch, found: batch.producer_epoch() });
            }
            Some(producer) if batch.producer_epoch() > producer.epoch => 0,
            Some(producer) => {
                let same =
                    |seen: &&SeenBatch| seen.first_sequence == found && seen.last_delta == batch.last_offset_delta();
                if let Some(seen) = producer.batches.iter().find(same) {
                    return Ok(Some(*seen));
                }
                producer.batches.back().map_or(0, |last| last.sequence_after(1))
            }
        };
        if found == expected { Ok(None) } else { Err(AppendError::OutOfOrderSequence { expected, found }) }
    }

    pub fn apply(&mut self, batch: &Header, base: Offset, now_ms: i64) {
        if batch.producer_id() < 0 {
            return;
        }
        if self.0.len() >= MAX_PRODUCERS {
            self.forget_quieter_half();
        }
        let producer = self.0.entry(batch.producer_id()).or_default();
        if producer.epoch != batch.producer_epoch() {
            producer.batches.clear();
        } else if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.pop_front();
        }
        producer.epoch = batch.producer_epoch();
        producer.seen_ms = now_ms;
        producer.batches.push_back(SeenBatch {
            first_sequence: batch.base_sequence(),
            last_delta: batch.last_offset_delta(),
            base,
            max_timestamp: batch.max_timestamp(),
        });
    }

    fn forget_quieter_half(&mut self) {
        let mut ends: Vec<_> = self.summaries().map(|producer| producer.end).collect();
        let middle = *ends.select_nth_unstable(MAX_PRODUCERS / 2).1;
        self.0.retain(|_, producer| producer.batches.back().is_some_and(|last| last.end() >= middle));
    }

    pub fn expire(&mut self, seen_before_ms: i64) {
        self.0.retain(|_, producer| producer.seen_ms >= seen_before_ms);
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|_, producer| {
            producer.batches.retain(|batch| batch.end() <= end);
            !producer.batches.is_empty()
        });
    }

    pub fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.0.iter().filter_map(|(&id, producer)| {
            producer.batches.back().map(|last| ProducerSummary {
                id,
                epoch: producer.epoch,
                last_sequence: last.sequence_after(0),
                last_timestamp: last.max_timestamp,
                end: last.end(),
            })
        })
    }

    pub fn encode(&self, out: &mut impl BufMut) {
        out.put_u32(self.0.len() as u32);
        for (&id, producer) in &self.0 {
            out.put_i64(id);
            out.put_i16(producer.epoch);
            out.put_i64(producer.seen_ms);
            out.put_u8(producer.batches.len() as u8);
            for batch in &producer.batches {
                out.put_i32(batch.first_sequence);
                out.put_i32(batch.last_delta);
                out.put_i64(batch.base.0);
                out.put_i64(batch.max_timestamp);
            }
        }
    }

    pub fn decode(input: &mut impl Buf) -> Result<Self, TryGetError> {
        let mut producers = BTreeMap::new();
        for _ in 0..input.try_get_u32()? {
            let (id, epoch, seen_ms) = (input.try_get_i64()?, input.try_get_i16()?, input.try_get_i64()?);
            let mut batches = VecDeque::new();
            for _ in 0..input.try_get_u8()? {
                batches.push_back(SeenBatch {
                    first_sequence: input.try_get_i32()?,
                    last_delta: input.try_get_i32()?,
                    base: Offset(input.try_get_i64()?),
                    max_timestamp: input.try_get_i64()?,
                });
            }
            producers.insert(id, Producer { epoch, seen_ms, batches });
        }
        Ok(Self(producers))
    }
}
