//! The time and random ids. Code that runs under the simulator takes them from here, so that a seed replays exactly.

use std::time::{Duration, Instant, SystemTime};

use uuid::Uuid;

use crate::if_simulated;

#[inline]
pub fn now() -> Instant {
    if_simulated!(|scheduler| scheduler.now());
    Instant::now()
}

pub fn elapsed(since: Instant) -> Duration {
    now().saturating_duration_since(since)
}

/// Milliseconds since the Unix epoch.
pub fn unix_ms() -> i64 {
    if_simulated!(|scheduler| scheduler.unix_ms());
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}

pub fn random_uuid() -> Uuid {
    if_simulated!(|scheduler| Uuid::from_u128(scheduler.rng().u128(..)));
    Uuid::new_v4()
}
