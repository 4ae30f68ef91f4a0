//! The logs whose acknowledged end the journal has yet to record.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use crate::ids::PartitionId;
use crate::signal::Signal;

#[derive(Debug, Default)]
pub(crate) struct Receipts {
    pub requests: RefCell<VecDeque<PartitionId>>,
    /// The journal's last commit holds records, so it needs a later commit to prove that it was complete.
    pub ends_in_records: Cell<bool>,
    /// The next commit must include the requested receipts.
    pub is_due: Cell<bool>,
    /// The journal must commit now, even without records.
    pub is_overdue: Cell<bool>,
    pub owed: Signal,
}

impl Receipts {
    pub fn request(&self, log: PartitionId) {
        let mut requests = self.requests.borrow_mut();
        requests.push_back(log);
        if requests.len() == 1 {
            self.owed.notify();
        }
    }

    pub fn note_commit(&self, has_records: bool) {
        if !self.ends_in_records.replace(has_records) {
            self.owed.notify();
        }
    }

    pub fn is_owed(&self) -> bool {
        self.ends_in_records.get() || !self.requests.borrow().is_empty()
    }
}
