//! What a partition's leader knows of its followers. It decides how far the watermark may go and who belongs in the
//! ISR, without I/O.

use std::ops::Range;
use std::time::{Duration, Instant};

use spool_engine::{Bounds, Offset, PartitionId, Purged};
use spool_metadata::{Image, IsrChange, Partition};

use super::Mismatch;

/// A proposal that has not shown in the metadata by then is made again.
const PROPOSAL_RETRY: Duration = Duration::from_secs(1);
/// Under steady writes the watermark is always a little ahead of a follower that is outside the ISR. So it waits this
/// long for one that has just caught up.
const JOINING_HOLD: Duration = Duration::from_millis(500);
/// The watermark never falls, so this limit stops it wherever it is.
const STOPPED: Offset = Offset(0);
/// The broker epoch in a proposal for a replica that is in the ISR already.
const PRESENT_MEMBER: i64 = -1;

/// A follower's report, sent with each fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub follower: i32,
    pub broker_epoch: i64,
    /// Where its log would start after a crash.
    pub start: Offset,
    /// Everything below this is durable there, and the same as in the leader's log.
    pub end: Offset,
    /// One whose disk is full goes on fetching, to learn of deletions, but must not join the ISR.
    pub has_room: bool,
}

#[derive(Debug)]
struct Follower {
    id: i32,
    in_isr: bool,
    is_eligible: bool,
    /// The controller may have added it, or may still do so (KIP-497).
    proposed: bool,
    /// `None` until it fetches in this leader epoch.
    progress: Option<Progress>,
    /// The leader's end at its last fetch. Reaching that offset shows that it was caught up at that time.
    last_fetch: Option<(Offset, Instant)>,
    caught_up_at: Instant,
    held_for_until: Option<Instant>,
    /// Its broker epoch and the log's count of purges, when its log was last known to have missed none.
    purges_seen: Option<(i64, u64)>,
}

impl Follower {
    fn new(id: i32, now: Instant) -> Self {
        Self {
            id,
            in_isr: false,
            is_eligible: false,
            proposed: false,
            progress: None,
            last_fetch: None,
            caught_up_at: now,
            held_for_until: None,
            purges_seen: None,
        }
    }

    fn starts_from(&self, start: Offset) -> bool {
        self.progress.is_some_and(|progress| progress.start >= start)
    }

    fn end(&self) -> Offset {
        self.progress.map_or(STOPPED, |progress| progress.end)
    }

    /// A report from before the broker last registered says nothing of its present disk (KIP-903), and a fenced or
    /// stopping broker must stay out (KIP-841).
    fn may_join(&self, image: &Image) -> bool {
        let (progress, broker) = (self.progress, image.broker(self.id));
        progress.zip(broker).is_some_and(|(progress, broker)| {
            progress.broker_epoch == broker.epoch && progress.has_room && broker.is_active()
        })
    }
}

/// Lasts for one leader epoch.
#[derive(Debug)]
pub struct Leader {
    id: PartitionId,
    node_id: i32,
    epoch: i32,
    partition_epoch: i32,
    /// The log's end when the epoch began. Anything below it may have been committed by an earlier leader.
    epoch_start: Offset,
    /// A deletion up to here may have been acknowledged, so no follower joins the ISR with earlier records.
    required_start: Offset,
    min_isr: usize,
    followers: Vec<Follower>,
    proposed_at: Option<Instant>,
}

impl Leader {
    /// `min_isr` is the number in force for this partition.
    pub fn new(id: PartitionId, about: &Partition, min_isr: usize, log: Range<Offset>, now: Instant) -> Self {
        let mut leader = Self {
            id,
            node_id: about.leader,
            epoch: about.leader_epoch,
            partition_epoch: about.partition_epoch,
            epoch_start: log.end,
            required_start: log.start,
            min_isr,
            followers: Vec::new(),
            proposed_at: None,
        };
        leader.on_metadata(about, min_isr, now);
        leader
    }

    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    /// Takes in committed metadata of the same leader epoch.
    pub fn on_metadata(&mut self, about: &Partition, min_isr: usize, now: Instant) {
        assert_eq!((about.leader, about.leader_epoch), (self.node_id, self.epoch), "{} changed hands", self.id);
        // A proposal names its partition epoch, so once that has passed, the proposal is either in `about` or void.
        let is_settled = std::mem::replace(&mut self.partition_epoch, about.partition_epoch) != about.partition_epoch;
        self.proposed_at = self.proposed_at.filter(|_| !is_settled);
        self.min_isr = min_isr;
        self.followers.retain(|follower| about.replicas.contains(&follower.id));
        for &id in about.replicas.iter().filter(|&&id| id != self.node_id) {
            let nth = self.followers.iter().position(|follower| follower.id == id).unwrap_or_else(|| {
                self.followers.push(Follower::new(id, now));
                self.followers.len() - 1
            });
            let (follower, in_isr) = (&mut self.followers[nth], about.isr.contains(&id));
            if !std::mem::replace(&mut follower.in_isr, in_isr) && in_isr {
                (follower.caught_up_at, follower.held_for_until) = (now, None);
            }
            follower.proposed &= !is_settled;
            follower.is_eligible = about.eligible.contains(&id);
        }
    }

    /// Whether the sender of a fetch must empty its log and copy all of this one. Compaction may have dropped
    /// tombstones and markers that it has yet to fetch, while it still holds the records that they deleted or aborted.
    ///
    /// A log that has been copied without a break since the last such purge is sound wherever it ends.
    pub fn must_start_over(
        &mut self,
        progress: Progress,
        last_epoch: i32,
        mismatch: Option<Mismatch>,
        purged: Purged,
        log: &Bounds,
    ) -> bool {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == progress.follower) else {
            return false;
        };
        let seen = Some((progress.broker_epoch, purged.count));
        // A log that diverges has at least its last record wrong, or in an epoch that compaction has left nothing of.
        let sound_end = match mismatch {
            Some(Mismatch::Diverges { end, .. }) => end.min(Offset(progress.end.0 - 1)),
            _ => progress.end,
        };
        let may_have_missed =
            last_epoch >= 0 && log.start < progress.end && sound_end < purged.below.min(log.high_watermark);
        let is_counted_on = follower.in_isr || follower.is_eligible || follower.proposed;
        let starts_over = may_have_missed && follower.purges_seen != seen && !is_counted_on;
        if starts_over {
            (follower.progress, follower.held_for_until) = (None, None);
        } else if mismatch.is_none() {
            follower.purges_seen = seen;
        }
        starts_over
    }

    /// Whether a follower is catching up, which each purge would send back to the start.
    pub fn is_being_copied(&self, log: &Bounds, max_lag: Duration, now: Instant) -> bool {
        let is_fetching = |follower: &Follower| follower.last_fetch.is_some_and(|(_, at)| now < at + max_lag);
        let is_behind =
            |follower: &Follower| follower.progress.is_some_and(|it| it.has_room && it.end < log.high_watermark);
        self.followers.iter().any(|follower| !follower.in_isr && is_fetching(follower) && is_behind(follower))
    }

    /// Notes a fetch that [`super::mismatch`] found to continue this log. Returns whether the sender is a replica.
    pub fn on_fetch(&mut self, progress: Progress, log: &Bounds, image: &Image, now: Instant) -> bool {
        let is_sender = |follower: &&mut Follower| {
            follower.id == progress.follower
                && follower.progress.is_none_or(|known| known.broker_epoch <= progress.broker_epoch)
        };
        let Some(follower) = self.followers.iter_mut().find(is_sender) else { return false };
        // A fetch that was overtaken on its way brings no news.
        if follower
            .progress
            .is_some_and(|known| known.broker_epoch == progress.broker_epoch && known.end > progress.end)
        {
            return true;
        }
        let advanced = follower.progress.replace(progress).is_none_or(|known| known.end < progress.end);
        let earlier = follower.last_fetch.replace((log.log_end_offset, now));
        let reached =
            [Some((log.log_end_offset, now)), earlier].into_iter().flatten().find(|(end, _)| progress.end >= *end);
        if let Some((_, at)) = reached {
            follower.caught_up_at = follower.caught_up_at.max(at);
            if !follower.in_isr && advanced && now < at + JOINING_HOLD && follower.may_join(image) {
                follower.held_for_until.get_or_insert(now + JOINING_HOLD);
            }
        }
        true
    }

    /// How far the watermark may rise. `None` means that there is no other copy to wait for.
    pub fn commit_limit(&self) -> Option<Offset> {
        let awaited = |follower: &&Follower| follower.in_isr || follower.proposed || follower.held_for_until.is_some();
        let slowest = self.followers.iter().filter(awaited).map(Follower::end).min();
        let limit = if self.has_enough_in_sync() { slowest.unwrap_or(Offset(i64::MAX)) } else { STOPPED };
        self.has_followers().then_some(limit)
    }

    pub fn has_enough_in_sync(&self) -> bool {
        1 + self.followers.iter().filter(|follower| follower.in_isr).count() >= self.min_isr
    }

    /// Until then, the watermark may be behind the one that clients had from the previous leader.
    pub fn has_reached_own_epoch(&self, log: &Bounds) -> bool {
        log.high_watermark >= self.epoch_start
    }

    /// Keeps out of the ISR any follower that still has records below `start`. Returns whether every replica that could
    /// take over has durably given them up.
    pub fn require_start(&mut self, start: Offset) -> bool {
        self.required_start = self.required_start.max(start);
        let mut successors = self.followers.iter().filter(|it| it.in_isr || it.proposed || it.is_eligible);
        successors.all(|follower| follower.starts_from(start))
    }

    /// Whether a fetch of this follower calls for a [`Self::review`].
    pub fn is_outside_isr(&self, id: i32) -> bool {
        self.followers.iter().any(|follower| follower.id == id && !follower.in_isr)
    }

    /// Returns the change to ask of the controller, if one is due. Its answer does not matter: only metadata settles
    /// a proposal. The caller applies [`Self::commit_limit`] before the watermark moves again.
    pub fn review(&mut self, log: &Bounds, image: &Image, max_lag: Duration, now: Instant) -> Option<IsrChange> {
        for follower in &mut self.followers {
            follower.held_for_until.take_if(|until| *until <= now);
            // An idle partition is left out of fetches.
            if follower.progress.is_some_and(|progress| progress.end >= log.log_end_offset) {
                follower.caught_up_at = now;
            }
        }
        if self.proposed_at.is_some_and(|at| now < at + PROPOSAL_RETRY) {
            return None;
        }
        let (needed, required_start) = (log.high_watermark.max(self.epoch_start), self.required_start);
        let is_level = |follower: &Follower| follower.end() >= needed && follower.starts_from(required_start);
        let belongs = |follower: &Follower| {
            let keeps_up = now.saturating_duration_since(follower.caught_up_at) <= max_lag;
            keeps_up && (follower.in_isr || (follower.may_join(image) && is_level(follower)))
        };
        // An unsettled proposal is replaced even by the present ISR, which voids it should it still be on its way.
        if self.proposed_at.is_none() && self.followers.iter().all(|follower| belongs(follower) == follower.in_isr) {
            return None;
        }
        let mut isr = vec![(self.node_id, PRESENT_MEMBER)];
        for follower in self.followers.iter_mut().filter(|follower| belongs(follower)) {
            let joining = follower.progress.filter(|_| !follower.in_isr);
            follower.proposed |= joining.is_some();
            isr.push((follower.id, joining.map_or(PRESENT_MEMBER, |progress| progress.broker_epoch)));
        }
        self.proposed_at = Some(now);
        let (leader_epoch, partition_epoch) = (self.epoch, self.partition_epoch);
        Some(IsrChange { id: self.id, leader: self.node_id, leader_epoch, partition_epoch, isr })
    }
}
