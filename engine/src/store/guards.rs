//! The guards that tasks hold on a log's files. Each notifies `released` when it is dropped.

use crate::log::Log;
use crate::signal::Signal;

/// A turn is a task's place in the first-come, first-served queue for the lock on a log's segments.
pub(super) struct LogLock<'a> {
    log: &'a Log,
    ticket: u64,
    released: &'a Signal,
}

impl<'a> LogLock<'a> {
    pub fn take(log: &'a Log, released: &'a Signal) -> Self {
        let tickets = &mut log.inner.borrow_mut().tickets;
        let ticket = tickets.last().map_or(0, |last| last + 1);
        tickets.push(ticket);
        Self { log, ticket, released }
    }

    pub fn has_come(&self) -> bool {
        self.log.inner.borrow().tickets[0] == self.ticket
    }
}

impl Drop for LogLock<'_> {
    fn drop(&mut self) {
        self.log.inner.borrow_mut().tickets.retain(|&ticket| ticket != self.ticket);
        self.released.notify();
    }
}

/// Keeps a log's files from being unlinked. It is a guard so that a cancelled read cannot block checkpoints for ever.
pub(super) struct Opening<'a> {
    log: &'a Log,
    released: &'a Signal,
}

impl<'a> Opening<'a> {
    pub fn begin(log: &'a Log, released: &'a Signal) -> Self {
        log.inner.borrow_mut().opening += 1;
        Self { log, released }
    }
}

impl Drop for Opening<'_> {
    fn drop(&mut self) {
        self.log.inner.borrow_mut().opening -= 1;
        self.released.notify();
    }
}
