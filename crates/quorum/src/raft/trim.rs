//! Keeps a log of few but large entries short. Raft itself only counts entries, and all of them are held in memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;

use crate::Quorum;

/// A purge waits for entries that are being sent to a follower, so it may not show at once.
const PAUSE: Duration = Duration::from_millis(200);

/// Returns only once Raft has stopped.
pub(crate) async fn run(quorum: Arc<Quorum>, mut log_bytes: watch::Receiver<u64>) -> Result<()> {
    let (raft, most_bytes) = (&quorum.raft, quorum.plan.settings.memory.partition_bytes as u64 / 4);
    loop {
        log_bytes.wait_for(|&bytes| bytes > most_bytes).await?;
        let metrics = raft.metrics().borrow_watched().clone();
        if let Some(applied) = metrics.last_applied.filter(|_| metrics.last_applied > metrics.purged) {
            if metrics.snapshot < Some(applied) {
                raft.trigger().snapshot().await?;
                let is_taken = raft.wait(Some(PAUSE));
                is_taken.metrics(|now| now.snapshot >= Some(applied), "a snapshot").await.ok();
            }
            // Raft purges no further than its snapshot goes.
            raft.trigger().purge_log(applied.index).await?;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
