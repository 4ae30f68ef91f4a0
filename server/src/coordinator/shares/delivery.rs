//! One fetch's visit to one share partition.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use spool_config::Use;
use spool_coordinators::shares::{Allowance, Chunk, Delivery, Rules};

use super::hosted::{Hosted, lock};
use super::log::CHUNK_BYTES;
use super::{Member, Waiter};
use crate::coordinator::Coordinators;

/// A visit that finds nothing but aborted records ends after this many reads, and its fetch comes again.
const MAX_READS: usize = 64;
/// Locks and chunks stop growing while this much more would take half of their pool.
const HEADROOM_BYTES: usize = 1 << 20;
/// What a partition may lock even then, so that it makes progress.
const LEAST_LOCKS: i64 = 16;

#[derive(Clone)]
pub(crate) struct Order {
    pub member: Member,
    /// Nothing is locked unless a partition has this much, or enough records.
    pub min_bytes: usize,
    pub waiter: Arc<Waiter>,
}

pub(crate) enum Delivered {
    Records(Delivery),
    /// The waiter is in the partition's queue.
    Nothing,
    /// There are records, but below `min_bytes`. The waiter is not in the queue, since it would hold up those behind it.
    TooFew,
}

impl Hosted {
    pub async fn deliver(
        self: &Rc<Self>,
        coordinators: &Rc<Coordinators>,
        order: &Order,
        allowance: &mut Allowance,
    ) -> Result<Delivered, ResponseError> {
        let (replicas, mut chunk) = (&coordinators.replicas, self.chunk.lock().await);
        let has_room = coordinators.shares.account.has_plenty(Use::Optional, HEADROOM_BYTES);
        let (rules, horizon) = self.settings(replicas);
        let rules = if has_room { rules } else { Rules { max_locks: LEAST_LOCKS, ..rules } };
        allowance.overshoot = if has_room { allowance.overshoot } else { 0 };
        let (mut delivery, mut reads, mut outcome) = (Delivery::default(), 0, Ok(Delivered::Nothing));
        // A chunk that was read at another isolation level has other records.
        if self.chunk_horizon.replace(horizon) != horizon || order.min_bytes > 1 {
            *chunk = Chunk::default();
        }
        while let Some(offset) = {
            let (partition, lock) = (&mut self.partition.borrow_mut(), lock(order.member.holder, &rules));
            // The chunk may be older than a deletion.
            partition.on_log_start(self.replica(replicas)?.client_bounds()?.start.0);
            chunk.deliver(partition, (lock, &rules), allowance, &mut delivery)
        } {
            reads += 1;
            *chunk = Chunk::default();
            if reads > MAX_READS {
                order.waiter.wake(self.id);
                break;
            }
            match self.read(replicas, offset, horizon).await {
                Ok(Some(next)) if reads == 1 && self.is_too_small(coordinators, &next, offset, order, allowance) => {
                    outcome = Ok(Delivered::TooFew);
                    break;
                }
                Ok(Some(next)) => *chunk = next,
                failed_or_empty => {
                    outcome = failed_or_empty.map(|_| Delivered::Nothing);
                    break;
                }
            }
        }
        if !has_room {
            *chunk = Chunk::default();
        }
        self.chunk_bytes.set(chunk.memory_bytes());
        self.on_changed();
        if allowance.is_spent() || !delivery.acquired.is_empty() || matches!(outcome, Ok(Delivered::TooFew)) {
            self.wake_if_deliverable(replicas);
        } else if outcome.is_ok() {
            self.waiters.push(order.waiter.clone());
            self.replica(replicas)?.log.watch(&(self.waiters.clone() as _), 0, horizon);
        }
        if delivery.acquired.is_empty() { outcome } else { Ok(Delivered::Records(delivery)) }
    }

    fn is_too_small(
        &self,
        coordinators: &Coordinators,
        chunk: &Chunk,
        from: i64,
        order: &Order,
        allowance: &Allowance,
    ) -> bool {
        let (replicas, end) = (&coordinators.replicas, chunk.offsets().end);
        let is_at_end = || {
            let bounds = self.replica(replicas).and_then(|replica| replica.bounds());
            bounds.is_ok_and(|bounds| end >= bounds.visible(self.settings(replicas).1).0)
        };
        order.min_bytes > 1
            && allowance.is_untouched
            && end - from < allowance.records
            && chunk.batches_from(from).map(|it| it.bytes().len()).sum::<usize>() < order.min_bytes.min(CHUNK_BYTES)
            && is_at_end()
    }

    /// A leader that has been replaced without hearing of it would deliver records that have been accepted since. So
    /// one that can be replaced asks the coordinator first, in the same write as any acknowledgements.
    pub fn confirm(
        self: &Rc<Self>,
        coordinators: &Coordinators,
        delivered: &Delivered,
    ) -> impl Future<Output = Result<(), ResponseError>> + use<> {
        let replicas = &coordinators.replicas;
        let check = || {
            let replica = self.replica(replicas).ok().filter(|it| !it.may_be_deposed(replicas));
            let has_followers =
                replica.ok_or(ResponseError::NotLeaderOrFollower)?.as_leader(|it| it.has_followers())?;
            self.check_open().map(|()| has_followers.then(|| self.barrier()))
        };
        let checked = if matches!(delivered, Delivered::Records(_)) { check() } else { Ok(None) };
        async move {
            let confirmed = async { futures::future::OptionFuture::from(checked?).await.unwrap_or(Ok(())) };
            // The client finds the leader again, and the next fetch loads the stored state.
            confirmed.await.map_err(|error| match error {
                ResponseError::FencedStateEpoch => ResponseError::NotLeaderOrFollower,
                other => other,
            })
        }
    }
}
