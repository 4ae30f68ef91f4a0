//! A shard's watch over its replicas: it reviews ISRs, and empties logs that are damaged or unwanted.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kafka_protocol::ResponseError;
use spool_engine::{Offset, PartitionId, Signal};
use uuid::Uuid;

use super::fetchers::Fetchers;
use super::{Cut, Progress};
use crate::broker::{Hosted, HostedTopic, Partition, Shard};
use crate::metadata::{Image, IsrChange, NO_LEADER};

/// Also how late a write's timeout may be.
const TICK: Duration = Duration::from_millis(250);
/// A disk that fails again at once must not cause an election at every tick.
const MEND_PAUSE: Duration = Duration::from_secs(5);

/// A shard's part in replication.
#[derive(Default)]
pub struct Replication {
    fetchers: RefCell<Fetchers>,
    /// A shard with no replicated topic needs no ticks.
    has_work: Cell<bool>,
    found_work: Signal,
    /// A later proposal replaces an earlier one that has not been sent.
    proposals: RefCell<BTreeMap<PartitionId, IsrChange>>,
    proposed: Signal,
    /// Logs that have failed, or that hold a replica which has moved away.
    ailing: RefCell<BTreeSet<PartitionId>>,
    found_ailing: Signal,
}

impl Replication {
    pub fn start(shard: &Rc<Shard>) {
        spool_runtime::spawn(keep_time(shard.clone()));
        spool_runtime::spawn(send_proposals(shard.clone()));
        spool_runtime::spawn(mend(shard.clone()));
    }

    /// Takes in the shard's new image, in which only the `touched` topics differ from the view `before`.
    pub fn on_image(&self, shard: &Rc<Shard>, before: &Hosted, touched: &[Uuid]) {
        self.fetchers.borrow_mut().on_image(shard, before, touched);
        let (hosted, image) = (shard.hosted(), shard.image());
        for topic in touched.iter().filter_map(|&id| hosted.topic(id)).filter(|topic| topic.is_replicated) {
            self.look_after(shard, topic, &image);
            self.has_work.set(true);
            self.found_work.notify();
        }
    }

    /// Notes a follower's fetch on the leader.
    pub fn on_fetch(
        &self,
        shard: &Shard,
        partition: &Partition,
        progress: Progress,
        now: Instant,
    ) -> Result<(), ResponseError> {
        let bounds = partition.bounds()?;
        shard.with_image(|image| {
            let note = |leader: &mut super::Leader| {
                leader.on_fetch(progress, &bounds, image, now).then(|| leader.is_outside_isr(progress.follower))
            };
            if partition.lead(note)?.ok_or(ResponseError::NotLeaderOrFollower)? {
                self.review(shard, partition, image, now);
            }
            Ok(())
        })
    }

    fn review(&self, shard: &Shard, partition: &Partition, image: &Image, now: Instant) {
        let Ok(bounds) = partition.bounds() else { return };
        let max_lag = shard.settings.cluster.replica_lag_time_max;
        if let Ok(Some(change)) = partition.lead(|leader| leader.review(&bounds, image, max_lag, now)) {
            self.proposals.borrow_mut().insert(change.id, change);
            self.proposed.notify();
        }
    }

    fn look_after(&self, shard: &Shard, topic: &HostedTopic, image: &Image) {
        let now = Instant::now();
        for partition in topic.partitions() {
            let is_wanted = topic.about(partition).replicas.contains(&shard.settings.node_id);
            let bounds = partition.log.bounds().ok();
            self.review(shard, partition, image, now);
            if bounds.is_some_and(|bounds| bounds.end < bounds.appended) {
                partition.log.interrupt_waits();
            }
            if partition.has_failed() || (!is_wanted && bounds.is_some_and(|bounds| bounds.appended > Offset(0))) {
                self.ailing.borrow_mut().insert(partition.log.id());
                self.found_ailing.notify();
            }
        }
    }
}

async fn keep_time(shard: Rc<Shard>) {
    let this = &shard.replication;
    loop {
        this.found_work.until(|| this.has_work.get()).await;
        spool_runtime::sleep(TICK).await;
        this.has_work.set(false);
        for topic in shard.hosted().topics().filter(|topic| topic.is_replicated) {
            this.has_work.set(true);
            this.look_after(&shard, topic, &shard.image());
            spool_runtime::yield_if_busy().await;
        }
    }
}

async fn send_proposals(shard: Rc<Shard>) {
    let this = &shard.replication;
    loop {
        this.proposed.until(|| !this.proposals.borrow().is_empty()).await;
        if let Err(refusal) = shard.controller.alter_isr(this.proposals.take().into_values().collect()).await {
            tracing::debug!("cannot change ISRs for now: {refusal}");
        }
    }
}

async fn mend(shard: Rc<Shard>) {
    let (this, node_id) = (&shard.replication, shard.settings.node_id);
    loop {
        this.found_ailing.until(|| !this.ailing.borrow().is_empty()).await;
        let ailing = this.ailing.take();
        let each = |visit: &mut dyn FnMut(&Partition, &crate::metadata::Partition)| {
            let hosted = shard.hosted();
            for (topic, number) in ailing.iter().filter_map(|id| Some((hosted.topic(id.topic)?, id.partition))) {
                topic.partition(number).into_iter().for_each(|partition| visit(partition, topic.about(partition)));
            }
        };
        let mut failed = Vec::new();
        each(&mut |partition, about| {
            if about.replicas.contains(&node_id) && partition.has_failed() {
                failed.push(partition.log.id());
            }
        });
        // The report begins a new leader epoch, in which no leader counts on what the log held.
        let has_failures = !failed.is_empty();
        if has_failures && shard.controller.report_failed(failed.clone()).await.is_err() {
            failed.clear();
        }
        let mut cuts = Vec::new();
        each(&mut |partition, about| {
            let id = partition.log.id();
            let is_counted_on =
                about.leader == NO_LEADER || about.isr.contains(&node_id) || about.eligible.contains(&node_id);
            let is_replaceable = failed.binary_search(&id).is_ok() && !is_counted_on;
            if !partition.is_being_cut() && (is_replaceable || !about.replicas.contains(&node_id)) {
                if is_replaceable {
                    tracing::warn!("emptying the failed partition {id}, to copy it from broker {}", about.leader);
                }
                let cut = partition.cut(&shard, Cut::Reset(Offset(0)));
                cuts.push(async move { cut.await.inspect_err(|error| tracing::warn!("cannot empty {id}: {error}")) });
            }
        });
        let outcomes = join_all(cuts).await;
        if has_failures || outcomes.iter().any(Result::is_err) {
            spool_runtime::sleep(MEND_PAUSE).await;
        }
        this.ailing.take();
    }
}
