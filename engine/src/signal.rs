//! Wakes tasks of one thread when something that they wait for may have changed.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// A condition variable for tasks. A wait that is dropped leaves no waker behind, so it is safe under a timeout.
#[derive(Debug, Default)]
pub struct Signal {
    round: Cell<u64>,
    wakers: RefCell<Vec<Option<Waker>>>,
}

impl Signal {
    /// Like [`Self::wait`], but for no longer than `time`.
    pub async fn wait_at_most(&self, time: std::time::Duration) {
        spool_runtime::timeout(time, self.wait()).await;
    }

    pub fn new() -> Self {
        Self::default()
    }

    /// Completes every wait that has been created so far.
    pub fn notify(&self) {
        self.round.set(self.round.get() + 1);
        self.wakers.borrow_mut().drain(..).flatten().for_each(Waker::wake);
    }

    /// Completes at the first `notify` after this call, even if that comes before the first poll.
    pub fn wait(&self) -> impl Future<Output = ()> + Unpin + '_ {
        Wait { signal: self, round: self.round.get(), slot: None }
    }

    /// Completes once `ready` holds, which is checked now and after each `notify`.
    pub async fn until(&self, mut ready: impl FnMut() -> bool) {
        while !ready() {
            self.wait().await;
        }
    }
}

struct Wait<'a> {
    signal: &'a Signal,
    round: u64,
    slot: Option<usize>,
}

impl Future for Wait<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.signal.round.get() != self.round {
            return Poll::Ready(());
        }
        let mut wakers = self.signal.wakers.borrow_mut();
        let slot = *self.slot.get_or_insert(wakers.len());
        if slot == wakers.len() {
            wakers.push(None);
        }
        wakers[slot] = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.filter(|_| self.signal.round.get() == self.round) {
            let mut wakers = self.signal.wakers.borrow_mut();
            wakers[slot] = None;
            while let Some(None) = wakers.last() {
                wakers.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_notification_before_the_first_poll_counts() {
        let signal = Signal::new();
        let wait = signal.wait();
        signal.notify();
        assert_eq!(wait.now_or_never(), Some(()));
    }

    #[test]
    fn abandoned_waits_leave_nothing_behind() {
        let signal = Signal::new();
        for _ in 0..10 {
            assert_eq!(signal.wait().now_or_never(), None);
        }
        assert!(signal.wakers.borrow().is_empty());
    }
}
