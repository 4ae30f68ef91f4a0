//! Reads and writes one partition of `__consumer_offsets`.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Context as _;
use kafka_protocol::ResponseError;
use spool_engine::Signal;
use spool_records::{BatchBuilder, Codec, batches};
use uuid::Uuid;

use super::record::{Latest, Record};
use crate::broker::{Shard, unix_ms};

/// A batch is closed once it is this large.
const BATCH_BYTES: usize = 512 << 10;
/// Our own batches are not compressed, so this is never reached.
const MAX_DECOMPRESSED_BYTES: usize = 16 << 20;

/// One batch is in flight at a time, and the next gathers behind it. So whatever fails, the log holds a
/// prefix of what was queued.
pub(super) struct Log {
    topic_id: Uuid,
    partition: i32,
    queue: RefCell<VecDeque<Record>>,
    /// Both count records. A writer runs while they differ.
    queued: Cell<u64>,
    durable: Cell<u64>,
    failed: Cell<bool>,
    progress: Signal,
}

impl Log {
    pub fn new(topic_id: Uuid, partition: i32) -> Rc<Self> {
        let (queue, queued, durable, failed, progress) = Default::default();
        Rc::new(Self { topic_id, partition, queue, queued, durable, failed, progress })
    }

    /// After a failure, memory is ahead of the log and must be thrown away.
    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }

    pub async fn read(&self, shard: &Shard) -> anyhow::Result<Latest> {
        let (mut latest, mut offset, mut scratch) = (Latest::default(), 0, Vec::new());
        loop {
            let bytes = shard.read_internal(self.topic_id, self.partition, offset).await?;
            if bytes.is_empty() {
                return Ok(latest);
            }
            for batch in batches(&bytes) {
                let batch = batch?;
                batch.check_crc().with_context(|| format!("at offset {offset}"))?;
                for record in batch.records(&mut scratch, MAX_DECOMPRESSED_BYTES) {
                    let record = record?;
                    let key = record.key.with_context(|| format!("record {} has no key", record.offset))?;
                    latest.apply(Record { key: key.to_vec(), value: record.value.map(<[u8]>::to_vec) });
                }
                offset = batch.header().next_offset();
            }
            crate::broker::yield_if_busy().await;
        }
    }

    pub fn append(self: &Rc<Self>, shard: &Rc<Shard>, records: Vec<Record>) {
        let idle = self.queued.get() == self.durable.get();
        let count = records.len() as u64;
        self.queued.set(self.queued.get() + count);
        self.queue.borrow_mut().extend(records);
        if idle && count > 0 {
            glommio::spawn_local(self.clone().write(shard.clone())).detach();
        }
    }

    /// Completes once everything appended so far is durable. If that fails, the records may or may not have
    /// been stored, and the error is one on which clients try again.
    pub fn barrier(self: &Rc<Self>) -> impl Future<Output = Result<(), ResponseError>> + use<> {
        let (log, needed) = (self.clone(), self.queued.get());
        async move {
            log.progress.until(|| log.durable.get() >= needed || log.has_failed()).await;
            if log.durable.get() >= needed { Ok(()) } else { Err(ResponseError::CoordinatorNotAvailable) }
        }
    }

    async fn write(self: Rc<Self>, shard: Rc<Shard>) {
        let mut builder = BatchBuilder::new(Codec::None);
        while self.durable.get() < self.queued.get() && !self.has_failed() {
            let timestamp = unix_ms();
            while builder.len_bytes() < BATCH_BYTES
                && let Some(record) = self.queue.borrow_mut().pop_front()
            {
                builder.push(timestamp, Some(&record.key), record.value.as_deref());
            }
            let count = builder.record_count() as u64;
            match shard.append_internal(self.topic_id, self.partition, builder.finish()).await {
                Ok(()) => self.durable.set(self.durable.get() + count),
                Err(error) => {
                    tracing::warn!(partition = self.partition, %error, "cannot write to __consumer_offsets");
                    self.failed.set(true);
                    shard.groups.wake();
                }
            }
            self.progress.notify();
        }
        self.queue.take();
    }
}
