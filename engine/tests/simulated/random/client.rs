//! The things that a broker does to a log, each chosen at random and checked against the model.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use spool_engine::{
    Append, AppendError, Bounds, Horizon, Log, Offset, Piece, ReadError, ReadLimit, Records, StorageError, Store,
};
use spool_records::{Batch, BatchBuilder, BatchProducer, Codec};

use super::model::{IDEMPOTENT, Model};
use crate::world::{FakeDisk, placed};

pub struct Client {
    pub store: Rc<Store<FakeDisk>>,
    pub log: Rc<Log>,
    pub model: Rc<RefCell<Model>>,
    pub rng: Rng,
    pub now_ms: i64,
    /// Batches of one size line up with those that a crash cut off, which is when stale bytes can pass for new.
    pub uniform_bytes: Option<usize>,
    pub replicated: bool,
    /// Whether the disk may fail.
    pub faulty: bool,
}

impl Client {
    pub async fn act(mut self) {
        let Some(bounds) = self.observe() else { return self.reset().await };
        if self.history().is_some() {
            self.check_transactions(bounds);
        }
        match self.rng.u8(..139) {
            0..56 => self.append().await,
            56..61 => self.append_copy(),
            61..66 => self.retry(),
            66..86 => self.read(bounds).await,
            86..92 => self.find_time(bounds).await,
            92..94 => self.advance_start(bounds),
            94..96 => self.checkpoint(bounds).await,
            96..124 => self.transact(),
            124..135 => self.limit_commits(bounds),
            135 => self.reset().await,
            _ => self.truncate().await,
        }
    }

    /// `None` if the log is offline.
    fn observe(&self) -> Option<Bounds> {
        self.log.bounds().ok().inspect(|&bounds| self.model.borrow_mut().observe(bounds))
    }

    /// The same value before and after an operation means that no truncation overlapped it.
    fn history(&self) -> Option<u32> {
        let model = self.model.borrow();
        model.truncating.is_none().then_some(model.truncations)
    }

    fn batch(&mut self, producer: BatchProducer) -> Vec<u8> {
        let (rng, mut builder, mut batch) = (&mut self.rng, BatchBuilder::new(Codec::None), Vec::new());
        let largest = rng.choice([20, 20, 300, 300, 300, 2000, 2000, 7000, 25_000]).unwrap();
        for _ in 0..if self.uniform_bytes.is_some() { 1 } else { rng.u8(1..4) } {
            let value = vec![rng.u8(..3); self.uniform_bytes.unwrap_or(rng.usize(..largest))];
            builder.push(self.now_ms + rng.i64(0..20), Some(&rng.u64(..).to_be_bytes()), Some(&value));
        }
        builder.finish_into(&mut batch, producer);
        batch
    }

    pub fn offer(&self, batch: &[u8]) -> Result<spool_engine::Appended, AppendError> {
        self.store.append(&self.log, &Batch::parse(batch).unwrap(), Append { leader_epoch: 1, now_ms: self.now_ms })
    }

    pub fn check_refusal(&self, error: AppendError) {
        assert!(matches!(error, AppendError::Truncating) && self.history().is_none(), "refused: {error}");
    }

    async fn append(&mut self) {
        for _ in 0..self.rng.choice([1, 1, 1, 2, 5]).unwrap() {
            let last = self.model.borrow().sequenced(0).next().map(|last| last.header);
            let base_sequence = last.map_or(0, |last| last.base_sequence() + last.record_count());
            let producer = if self.rng.bool() {
                BatchProducer { id: IDEMPOTENT, epoch: 0, base_sequence }
            } else {
                BatchProducer::NONE
            };
            let batch = self.batch(producer);
            match self.offer(&batch) {
                Ok(appended) => {
                    assert_eq!(appended.base, self.model.borrow().end);
                    self.model.borrow_mut().push(placed(batch, appended.base, 1));
                }
                Err(error) => return self.check_refusal(error),
            }
        }
        let (end, history) = (self.model.borrow().end, self.history());
        if self.store.durable(&self.log, end).await.is_ok() && history == self.history() {
            let mut model = self.model.borrow_mut();
            model.acknowledged = model.acknowledged.max(end);
        }
    }

    fn append_copy(&mut self) {
        let base = Offset(self.model.borrow().end.0 + self.rng.choice([0, 0, 1, 1, 2, 3, 3, 300]).unwrap());
        let batch = placed(self.batch(BatchProducer::NONE), base, 1);
        match self.store.append_copy(&self.log, &Batch::parse(&batch).unwrap(), self.now_ms) {
            Ok(_) => self.model.borrow_mut().push(batch),
            Err(error) => self.check_refusal(error),
        }
    }

    fn retry(&mut self) {
        let model = self.model.borrow();
        let Some(first) = model.sequenced(model.forgettable).nth(self.rng.usize(..5)) else { return };
        match self.offer(&first.bytes) {
            Ok(again) => assert_eq!((again.base.0, again.end), (first.header.base_offset(), first.end())),
            Err(error) => self.check_refusal(error),
        }
    }

    async fn read(&mut self, before: Bounds) {
        let horizon = self.rng.choice([Horizon::Stable, Horizon::Committed, Horizon::Appended]).unwrap();
        let end = before.visible(horizon).0;
        let nearest = if self.rng.bool() { before.start.0 } else { before.start.0.max(end - 5) };
        let offset = Offset(self.rng.i64(nearest - 1..=end + 1));
        let max_bytes = self.rng.choice([0, 100, 3000, 50_000, usize::MAX]).unwrap();
        let limit = ReadLimit { max_bytes, at_least_one: self.rng.bool(), horizon };
        let (history, appended) = (self.history(), self.model.borrow().end);
        let outcome = if self.rng.bool() {
            self.store.read_bytes(&self.log, offset, limit).await.map(Vec::from)
        } else {
            self.read_as_fetch(offset, limit).await
        };
        let Some(after) = self.observe() else { return };
        match outcome {
            Err(ReadError::Storage(error)) => assert!(self.faulty, "a read failed: {error}"),
            _ if history.is_none() || history != self.history() => {}
            Err(ReadError::OutOfRange) => assert!(offset < after.start || offset > appended, "{offset} in {after:?}"),
            Ok(bytes) => {
                assert!(before.start <= offset && offset <= appended, "{offset} was read from {before:?}");
                self.model.borrow().check_read([before, after], offset, limit, &bytes);
            }
        }
    }

    async fn read_as_fetch(&self, offset: Offset, limit: ReadLimit) -> Result<Vec<u8>, ReadError> {
        let (mut records, mut bytes) = (Records::default(), Vec::new());
        let announced = self.store.read(&self.log, offset, limit, &mut records).await?;
        assert_eq!(announced, records.pieces.iter().map(Piece::bytes).sum());
        for piece in records.pieces {
            match piece {
                Piece::Memory(part) => bytes.extend_from_slice(&part),
                Piece::File(file, range) => bytes.extend_from_slice(&file.send(range).ok_or(ReadError::OutOfRange)?),
            }
        }
        let last = spool_records::batches(&bytes).flatten().last();
        assert!(last.is_none_or(|last| last.header().next_offset() <= records.end.0), "a read passed its own end");
        Ok(bytes)
    }

    async fn find_time(&mut self, before: Bounds) {
        let near = self.rng.choice(self.model.borrow().after(before.start)).map(|batch| batch.header.max_timestamp());
        let (timestamp, history) = (near.unwrap_or(0) + self.rng.i64(-10..10), self.history());
        let outcome = self.store.offset_for_time(&self.log, timestamp, usize::MAX).await;
        let Some(after) = self.observe() else { return };
        match outcome {
            Err(error) => assert!(self.faulty, "a search failed: {error}"),
            Ok(found) if history.is_some() && history == self.history() && before.start == after.start => {
                let expected = self.model.borrow().first_at_time(timestamp);
                let too_new = expected
                    .is_some_and(|record| self.model.borrow().after(record.offset)[0].end() > before.high_watermark);
                assert!(found == expected || (found.is_none() && too_new), "found {found:?}, not {expected:?}");
            }
            Ok(_) => {}
        }
    }

    fn advance_start(&mut self, bounds: Bounds) {
        let start = Offset(self.rng.i64(bounds.start.0..=bounds.high_watermark.0));
        self.store.advance_start(&self.log, start).unwrap();
        assert_eq!(self.observe(), Some(Bounds { start, stable: bounds.stable.max(start), ..bounds }));
    }

    fn limit_commits(&mut self, bounds: Bounds) {
        if self.replicated {
            let limit = Offset(bounds.log_end_offset.0 + self.rng.i64(-8..3));
            self.log.limit_commits(Some(limit));
            assert_eq!(self.observe().unwrap().high_watermark, limit.min(bounds.durable).max(bounds.high_watermark));
        }
    }

    async fn checkpoint(&self, before: Bounds) {
        let history = self.history().filter(|_| self.model.borrow().start == before.start);
        let saved = self.store.checkpoint().await.is_ok() && self.observe().is_some();
        if saved && history.is_some() && history == self.history() {
            let mut model = self.model.borrow_mut();
            model.durable_start = model.durable_start.max(before.start);
        }
    }

    async fn truncate(&mut self) {
        let end = self.model.borrow().end.0;
        if self.history().is_none() || end == 0 {
            return;
        }
        let lowest = if self.rng.bool() { 0 } else { (end - 8).max(0) };
        let target = Offset(self.rng.i64(lowest..end));
        self.cut(target, self.store.truncate(&self.log, target)).await;
    }

    /// The new start is one at which no crash alone could leave the end.
    async fn reset(&mut self) {
        if self.history().is_some() {
            let (acknowledged, end) = (self.model.borrow().acknowledged.0, self.model.borrow().end.0);
            let start = Offset(if acknowledged > 0 && self.rng.bool() { 0 } else { end + self.rng.i64(1..9) });
            self.model.borrow_mut().resetting = true;
            self.cut(start, self.store.reset(&self.log, start)).await;
        }
    }

    async fn cut(&self, target: Offset, cut: impl Future<Output = Result<(), StorageError>>) {
        self.model.borrow_mut().truncating = Some(target);
        self.model.borrow_mut().truncations += 1;
        match cut.await.and_then(|()| self.log.bounds()) {
            Ok(bounds) => {
                let mut model = self.model.borrow_mut();
                model.finish_truncation(bounds);
                model.start = bounds.start;
            }
            Err(error) => assert!(self.log.bounds().is_err(), "a truncation failed: {error}"),
        }
    }
}
