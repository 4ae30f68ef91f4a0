//! Sleeps and timeouts for a node's control thread, which runs on tokio.

use std::time::{Duration, Instant};

use crate::clock::now;

pub async fn sleep_until(deadline: Instant) {
    #[cfg(feature = "simulation")]
    if crate::simulation::current().is_some() {
        return crate::simulation::Timer::new(deadline).await;
    }
    tokio::time::sleep_until(deadline.into()).await;
}

pub async fn sleep(time: Duration) {
    sleep_until(now() + time).await;
}

/// Gives `None`, and drops `work`, if that has not completed in time.
pub async fn timeout<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    timeout_at(now() + time, work).await
}

pub async fn timeout_at<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = sleep_until(deadline) => None,
    }
}
