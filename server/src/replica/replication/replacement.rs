//! Empties the logs that have failed, so that they are copied again, and those of replicas that have moved away.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use spool_engine::Offset;
use spool_metadata::NO_LEADER;

use super::Truncation;
use crate::replica::{Replica, Replicas};

/// A disk that fails again at once must not cause an election at every tick.
const PAUSE: Duration = Duration::from_secs(5);

pub(super) async fn run(replicas: Rc<Replicas>) {
    let (this, node_id) = (&replicas.replication, replicas.settings.node_id);
    loop {
        let to_reset = this.to_reset.take().await;
        let each = |visit: &mut dyn FnMut(&Replica, &spool_metadata::Partition)| {
            let hosted = replicas.hosted();
            for (topic, number) in to_reset.iter().filter_map(|id| Some((hosted.topic(id.topic)?, id.partition))) {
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
        if has_failures && replicas.controller.report_failed(failed.clone()).await.is_err() {
            failed.clear();
        }
        let mut truncations = Vec::new();
        each(&mut |partition, about| {
            let id = partition.log.id();
            let is_counted_on =
                about.leader == NO_LEADER || about.isr.contains(&node_id) || about.eligible.contains(&node_id);
            let is_replaceable = failed.binary_search(&id).is_ok() && !is_counted_on;
            if !partition.is_truncating() && (is_replaceable || !about.replicas.contains(&node_id)) {
                if is_replaceable {
                    tracing::warn!("emptying the failed partition {id}, to copy it from broker {}", about.leader);
                }
                let truncation = partition.truncate(&replicas, Truncation::Reset(Offset(0)));
                truncations.push(async move {
                    truncation.await.inspect_err(|error| tracing::warn!("cannot empty {id}: {error}"))
                });
            }
        });
        let outcomes = join_all(truncations).await;
        if has_failures || outcomes.iter().any(Result::is_err) {
            spool_runtime::sleep(PAUSE).await;
        }
        this.to_reset.clear();
    }
}
