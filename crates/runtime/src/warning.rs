//! Warns of a lasting problem without filling the log.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Longer than the usual wait for an election, or for nodes that are started together.
const GRACE: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_secs(10);

pub struct ThrottledWarning {
    next: Mutex<Instant>,
}

impl ThrottledWarning {
    pub fn at_once() -> Self {
        Self { next: Mutex::new(crate::clock::now()) }
    }

    /// Stays silent at first, for a problem that often clears by itself.
    pub fn after_grace() -> Self {
        Self { next: Mutex::new(crate::clock::now() + GRACE) }
    }

    pub fn log(&self, message: impl Display) {
        let (mut next, now) = (self.next.lock().expect("no panic while logging"), crate::clock::now());
        if now >= *next {
            *next = now + INTERVAL;
            tracing::warn!("{message}");
        }
    }
}
