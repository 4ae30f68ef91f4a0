//! Tells a client that has stalled in the middle of a frame or a response from one that is only busy.
//!
//! Time is counted in periodic checks ("looks"), so a pause of the broker itself does not make clients seem stalled.

use std::cell::Cell;
use std::time::Duration;

pub const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A transfer has stalled if this many looks pass before it ends or moves by `LEAST_BYTES`.
const PATIENCE_LOOKS: u32 = 8;
const LEAST_BYTES: usize = 256 << 10;

/// One direction of a socket.
#[derive(Default)]
pub struct Progress {
    /// `None` between transfers.
    looks: Cell<Option<u32>>,
    bytes: Cell<usize>,
}

/// Lasts as long as a transfer.
pub struct Transfer<'a>(&'a Progress);

impl Progress {
    pub fn begin(&self) -> Transfer<'_> {
        self.looks.set(Some(0));
        self.bytes.set(0);
        Transfer(self)
    }

    pub fn count(&self, bytes: usize) {
        self.bytes.update(|moved| moved + bytes);
    }

    /// Returns whether a transfer has stalled.
    pub fn look(&self) -> bool {
        let Some(mut looks) = self.looks.get() else { return false };
        if self.bytes.get() >= LEAST_BYTES {
            self.bytes.set(0);
            looks = 0;
        }
        self.looks.set(Some(looks.saturating_add(1)));
        looks >= PATIENCE_LOOKS
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        self.0.looks.set(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trickle_is_a_stall_and_neither_a_steady_flow_nor_idleness_is() {
        let progress = Progress::default();
        let stalls_at = |bytes_per_look| {
            (0..100).any(|_| {
                progress.count(bytes_per_look);
                progress.look()
            })
        };
        let transfer = progress.begin();
        assert!(!stalls_at(LEAST_BYTES / 4));
        assert!(stalls_at(100));
        drop(transfer);
        assert!(!stalls_at(0));
    }
}
