//! Transactions in the random trials. The model keeps no state for them, and works everything out from its batches.

use spool_engine::{Bounds, Offset};
use spool_records::Batch;

use super::client::Client;
use super::model::{Model, Stored};
use crate::world::{abort, commit, consumed, placed, transactional};

const PRODUCERS: std::ops::Range<i64> = 20..23;

/// A producer's epoch, next sequence number and open transaction.
type Standing = (i16, i32, Option<Offset>);

impl Model {
    fn standing(&self, id: i64) -> Option<Standing> {
        self.batches.iter().filter(|batch| batch.header.producer_id() == id).fold(None, |before, batch| {
            let (header, open) = (batch.header, before.and_then(|(_, _, open)| open));
            Some(match header.is_control() {
                true => (header.producer_epoch(), 0, None),
                false => (header.producer_epoch(), header.base_sequence() + 1, open.or(Some(batch.base()))),
            })
        })
    }

    /// The marker that ends the transaction of `records`.
    fn marker_of(&self, records: &Stored) -> Option<&Stored> {
        let mut later = self.after(records.end()).iter();
        later.find(|batch| batch.header.is_control() && batch.header.producer_id() == records.header.producer_id())
    }

    /// The first transactional records after `from` that have no marker below `watermark`.
    fn first_unstable(&self, from: Offset, watermark: Offset) -> Offset {
        let mut records = self.after(from).iter().filter(|b| b.header.is_transactional() && !b.header.is_control());
        let first = records.find(|batch| self.marker_of(batch).is_none_or(|marker| marker.end() > watermark));
        first.map_or(watermark, |batch| batch.base().min(watermark))
    }

    fn is_delivered(&self, batch: &Stored) -> bool {
        let commits = |marker: &Stored| Batch::parse(&marker.bytes).unwrap().marker().unwrap().commit;
        !batch.header.is_transactional() || (!batch.header.is_control() && self.marker_of(batch).is_some_and(commits))
    }
}

impl Client {
    /// Every marker raises the epoch.
    pub fn transact(&mut self) {
        let id = self.rng.i64(PRODUCERS);
        let (epoch, sequence, _) = self.model.borrow().standing(id).unwrap_or_default();
        let batch = match self.rng.u8(..5) {
            0 => commit(id, epoch + 1),
            1 => abort(id, epoch + 1),
            _ => transactional(id, epoch, sequence),
        };
        match self.offer(&batch) {
            Ok(appended) => self.model.borrow_mut().push(placed(batch, appended.base, 1)),
            Err(error) => self.check_refusal(error),
        }
    }

    pub fn check_transactions(&mut self, bounds: Bounds) {
        let model = self.model.borrow();
        // A truncation may lose sight of the records below the start, which nobody can read.
        let [earliest, latest] =
            [Offset(0), bounds.start].map(|from| model.first_unstable(from, bounds.high_watermark));
        let (earliest, latest) = (earliest.max(bounds.start), if model.forgetful { latest } else { earliest });
        assert!((earliest..=latest.max(earliest)).contains(&bounds.stable), "{bounds:?}, not stable at {earliest}");

        let from = Offset(self.rng.i64(bounds.start.0..=bounds.stable.0));
        let to = Offset(self.rng.i64(from.0..=bounds.stable.0));
        let fetched = || model.after(from).iter().take_while(|batch| batch.end() <= to);
        let seen = consumed(fetched().map(|batch| &batch.bytes), &self.log.aborted(from..to));
        let due = fetched().filter(|batch| model.is_delivered(batch)).map(|batch| &batch.bytes);
        assert!(due.eq(&seen), "a consumer of {from}..{to} is misled");

        for id in PRODUCERS.filter(|_| !model.forgetful) {
            let known =
                self.log.producer(id).map(|known| (known.epoch, known.last_sequence + 1, known.open_transaction));
            assert_eq!(known, model.standing(id), "producer {id}");
        }
    }
}
