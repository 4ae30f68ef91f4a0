//! The readers that wait for a log to change.

use std::sync::{Arc, Weak};

/// Notified when a log's high watermark or log start offset moves, or the log is truncated, found damaged or taken
/// offline. A watcher must not call back into the log.
pub trait Watcher: Send + Sync {
    fn changed(&self, token: u32);
}

#[derive(Debug, Default)]
pub(crate) struct Watchers(Vec<(Weak<dyn Watcher>, u32)>);

impl Watchers {
    pub fn add(&mut self, watcher: &Arc<dyn Watcher>, token: u32) {
        let same = |(known, known_token): &(Weak<_>, u32)| {
            *known_token == token && std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(watcher))
        };
        if !self.0.iter().any(same) {
            self.0.retain(|(known, _)| known.strong_count() > 0);
            self.0.push((Arc::downgrade(watcher), token));
        }
    }

    /// Calls each watcher, and forgets it.
    #[inline]
    pub fn tell(&mut self) {
        while let Some((watcher, token)) = self.0.pop() {
            if let Some(watcher) = watcher.upgrade() {
                watcher.changed(token);
            }
        }
    }
}
