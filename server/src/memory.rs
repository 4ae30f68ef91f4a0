//! A shard's memory for requests and responses. A task claims memory before using it, and queues if there is none left.
//!
//! [`Use`] lists the pools, in the order in which one may wait for another. No holder waits for its own pool.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use spool_config::{Memory, Use};
use spool_engine::Signal;

const USES: usize = Use::ALL.len();

pub struct Pools([Pool; USES]);

struct Pool {
    capacity_bytes: usize,
    used_bytes: Cell<usize>,
    line: RefCell<VecDeque<Rc<Waiter>>>,
}

struct Waiter {
    bytes: usize,
    is_granted: Cell<bool>,
    granted: Signal,
}

/// What one connection holds of each pool.
pub struct Account {
    pools: Rc<Pools>,
    held_bytes: [Cell<usize>; USES],
}

/// A reservation of bytes in a pool, which is released when this is dropped.
pub struct Claim {
    account: Rc<Account>,
    usage: Use,
    bytes: usize,
}

/// What a request holds until it is answered.
#[derive(Default)]
pub struct Claims {
    pub frame: Option<Claim>,
    /// For the decoded request, and then for its response.
    pub work: Option<Claim>,
}

impl Pools {
    pub fn new(memory: &Memory) -> Rc<Self> {
        Rc::new(Self(Use::ALL.map(|usage| Pool {
            capacity_bytes: memory.pool_bytes(usage),
            used_bytes: Cell::new(0),
            line: RefCell::default(),
        })))
    }

    pub fn open_account(self: &Rc<Self>) -> Rc<Account> {
        Rc::new(Account { pools: self.clone(), held_bytes: Default::default() })
    }

    /// The pools that have waiters.
    pub fn wanted(&self) -> impl Iterator<Item = Use> {
        Use::ALL.into_iter().filter(|&usage| !self.0[usage as usize].line.borrow().is_empty())
    }

    /// Moves the last `count` waiters to the front of the queue.
    pub fn favour_newest(&self, usage: Use, count: usize) {
        let pool = &self.0[usage as usize];
        let count = count.min(pool.line.borrow().len());
        pool.line.borrow_mut().rotate_right(count);
        pool.give_back(0);
    }
}

impl Pool {
    /// A claim that is larger than the whole pool is granted when the pool is otherwise unused.
    fn fits(&self, bytes: usize) -> bool {
        self.used_bytes.get() == 0 || self.used_bytes.get() + bytes <= self.capacity_bytes
    }

    fn give_back(&self, bytes: usize) {
        self.used_bytes.update(|used| used - bytes);
        let mut line = self.line.borrow_mut();
        while line.front().is_some_and(|first| self.fits(first.bytes))
            && let Some(first) = line.pop_front()
        {
            self.used_bytes.update(|used| used + first.bytes);
            first.is_granted.set(true);
            first.granted.notify();
        }
    }
}

/// A place in line. Dropping it gives back whatever it was granted.
struct Place<'a>(&'a Pool, Rc<Waiter>);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Self(pool, waiter) = self;
        if waiter.is_granted.get() {
            pool.give_back(waiter.bytes);
        } else {
            pool.line.borrow_mut().retain(|other| !Rc::ptr_eq(other, waiter));
            pool.give_back(0);
        }
    }
}

impl Account {
    pub async fn claim(self: &Rc<Self>, usage: Use, bytes: usize) -> Claim {
        if let Some(claim) = self.try_claim(usage, bytes) {
            return claim;
        }
        let waiter = Rc::new(Waiter { bytes, is_granted: Cell::new(false), granted: Signal::new() });
        let place = Place(self.pool(usage), waiter.clone());
        place.0.line.borrow_mut().push_back(waiter.clone());
        waiter.granted.until(|| waiter.is_granted.get()).await;
        self.overdraw(usage, bytes)
    }

    pub fn try_claim(self: &Rc<Self>, usage: Use, bytes: usize) -> Option<Claim> {
        let pool = self.pool(usage);
        (pool.line.borrow().is_empty() && pool.fits(bytes)).then(|| self.overdraw(usage, bytes))
    }

    /// Claims at once, even past the pool's capacity, for memory that is already in use. Other claims then wait longer.
    pub fn overdraw(self: &Rc<Self>, usage: Use, bytes: usize) -> Claim {
        let mut claim = Claim { account: self.clone(), usage, bytes: 0 };
        claim.resize(bytes);
        claim
    }

    pub fn holds(&self, usage: Use) -> bool {
        self.held_bytes[usage as usize].get() > 0
    }

    /// Whether half of the pool would still be free after such a claim.
    pub fn has_plenty(&self, usage: Use, bytes: usize) -> bool {
        self.free_bytes(usage) >= bytes + self.pool(usage).capacity_bytes / 2
    }

    /// What is left of the pool, for all accounts.
    fn free_bytes(&self, usage: Use) -> usize {
        self.pool(usage).capacity_bytes.saturating_sub(self.pool(usage).used_bytes.get())
    }

    fn pool(&self, usage: Use) -> &Pool {
        &self.pools.0[usage as usize]
    }
}

impl Claim {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Never waits, so it may overdraw the pool.
    pub fn resize(&mut self, bytes: usize) {
        let (pool, before) = (self.account.pool(self.usage), std::mem::replace(&mut self.bytes, bytes));
        self.account.held_bytes[self.usage as usize].update(|held| held + bytes - before);
        pool.used_bytes.update(|used| used + bytes);
        pool.give_back(before);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use spool_config::Settings;

    const USE: Use = Use::Writes;

    /// With the size of the pool.
    fn account() -> (Rc<Account>, usize) {
        let account = Pools::new(&Settings::with_overrides(&[]).memory).open_account();
        (account.clone(), account.free_bytes(USE))
    }

    #[test]
    fn a_large_claim_is_not_overtaken_and_one_past_the_pool_has_it_alone() {
        let (account, size) = account();
        let first = account.try_claim(USE, 1).unwrap();
        let mut large = account.claim(USE, size + 1).boxed_local();
        assert!((&mut large).now_or_never().is_none());
        assert!(account.try_claim(USE, 1).is_none());
        assert!(account.try_claim(Use::Fetches, 1).is_some());
        drop(first);
        assert_eq!(large.now_or_never().unwrap().bytes(), size + 1);
        assert_eq!((account.free_bytes(USE), account.holds(USE)), (size, false));
    }

    #[test]
    fn a_wait_that_is_given_up_leaves_nothing_behind_even_once_it_is_granted() {
        let (account, size) = account();
        let all = account.try_claim(USE, size).unwrap();
        let [mut early, mut late] = [(); 2].map(|()| account.claim(USE, size).boxed_local());
        assert!((&mut early).now_or_never().is_none() && (&mut late).now_or_never().is_none());
        drop((early, all, late));
        assert_eq!((account.free_bytes(USE), account.pools.wanted().count()), (size, 0));
    }

    #[test]
    fn the_newest_can_be_moved_to_the_head_of_the_line() {
        let (account, size) = account();
        let all = account.try_claim(USE, size).unwrap();
        let [mut early, mut late] = [(); 2].map(|()| account.claim(USE, size).boxed_local());
        assert!((&mut early).now_or_never().is_none() && (&mut late).now_or_never().is_none());
        account.pools.favour_newest(USE, 1);
        drop(all);
        assert!((&mut early).now_or_never().is_none());
        assert!(late.now_or_never().is_some() && early.now_or_never().is_some());
    }
}
