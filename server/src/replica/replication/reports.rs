//! The tasks that report to the controller what it cannot see for itself. A condition that persists is found and
//! reported again, so a lost request or response does no harm.

use std::rc::Rc;
use std::time::Duration;

use spool_engine::PartitionId;
use spool_metadata::{LogReport, LogTrust, NO_LEADER, Refusal};

use crate::replica::{Replica, Replicas};

/// A response waits for the change to show in this broker's metadata, which never happens if that disk is stalled.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);

pub(super) fn start(replicas: &Rc<Replicas>) {
    repeat(replicas, Duration::ZERO, async |replicas| {
        let changes = replicas.replication.proposals.take_values().await.into_values().collect();
        replicas.controller.alter_isr(changes).await.map(drop)
    });
    repeat(replicas, PAUSE, async |replicas| {
        let partitions = replicas.replication.sick.take().await;
        spool_runtime::timeout(ANSWER_TIMEOUT, replicas.controller.report_sick(partitions)).await.unwrap_or(Ok(()))
    });
    repeat(replicas, Duration::ZERO, async |replicas| {
        let ids = replicas.replication.leaderless.take().await;
        replicas.controller.report_logs(ids.into_iter().filter_map(|id| log_report(replicas, id)).collect()).await
    });
    repeat(replicas, PAUSE, async |replicas| {
        let leader_epochs = replicas.replication.lacking_leaders.take_values().await;
        replicas.controller.report_lacking_leaders(leader_epochs).await
    });
}

fn repeat(replicas: &Rc<Replicas>, pause: Duration, send: impl AsyncFn(&Replicas) -> Result<(), Refusal> + 'static) {
    let replicas = replicas.clone();
    spool_runtime::spawn(async move {
        loop {
            if let Err(refusal) = send(&replicas).await {
                tracing::debug!("cannot reach the controller for now: {refusal}");
            }
            spool_runtime::sleep(pause).await;
        }
    });
}

/// With no leader nothing is appended, so the report holds for the whole leader epoch.
fn log_report(replicas: &Replicas, id: PartitionId) -> Option<LogReport> {
    let hosted = replicas.hosted();
    let partition = hosted.log(id).filter(|partition| !partition.is_truncating())?;
    let about = hosted.topic(id.topic)?.about(partition);
    let Replica { log, .. } = partition;
    // A log that must be copied anew would be deposed as soon as it led, and then be elected again for its length.
    let awaits_new_copy = partition.has_failed() && !about.eligible.contains(&replicas.settings.node_id);
    let trust = match log.bounds() {
        Err(_) => LogTrust::Offline,
        Ok(_) if awaits_new_copy => LogTrust::Offline,
        Ok(_) if log.is_suspect() => LogTrust::Suspect,
        Ok(_) if partition.has_been_in_isr() => LogTrust::InSync,
        Ok(_) => LogTrust::Restarted,
    };
    let (log_start_offset, log_end_offset, high_watermark) = match log.bounds() {
        Ok(bounds) => (bounds.start.0, bounds.log_end_offset.0, bounds.high_watermark.0),
        Err(_) => (0, log.claimed_end().map_or(i64::MAX, |end| end.0), 0),
    };
    let (leader_epoch, last_epoch) = (about.leader_epoch, log.last_epoch().unwrap_or(-1));
    (about.leader == NO_LEADER).then_some(LogReport {
        id,
        leader_epoch,
        last_epoch,
        log_start_offset,
        log_end_offset,
        high_watermark,
        trust,
    })
}
