//! A single-threaded executor whose order of tasks and whose clock follow from a seed.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

/// Whatever takes longer than this in virtual time is stuck.
const PATIENCE: Duration = Duration::from_secs(600);
/// The task number of the future that the caller drives.
const CALLER: u64 = 0;

type Ready = Arc<Mutex<BTreeSet<u64>>>;

struct TaskWaker(u64, Ready);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().insert(self.0);
    }
}

pub struct Scheduler {
    rng: RefCell<Rng>,
    now: Cell<Duration>,
    /// Numbers both tasks and timers.
    last_id: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, (LocalBoxFuture<'static, ()>, Waker)>>,
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    ready: Ready,
}

/// Takes a timer off the clock when its sleep is dropped.
struct Timer<'a>(&'a Scheduler, (Duration, u64));

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.0.timers.borrow_mut().remove(&self.1);
    }
}

impl Scheduler {
    pub fn new(seed: u64) -> Rc<Self> {
        Rc::new(Self {
            rng: RefCell::new(Rng::with_seed(seed)),
            now: Cell::default(),
            last_id: Cell::new(CALLER),
            tasks: RefCell::default(),
            timers: RefCell::default(),
            ready: Ready::default(),
        })
    }

    pub fn rng(&self) -> RefMut<'_, Rng> {
        self.rng.borrow_mut()
    }

    pub fn now_ms(&self) -> i64 {
        self.now.get().as_millis() as i64
    }

    /// A number above all that were given before.
    pub fn next_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let id = self.next_id();
        self.tasks.borrow_mut().insert(id, (task.boxed_local(), self.woken(id)));
    }

    /// Drops every task where it stands.
    pub fn kill_tasks(&self) {
        drop(self.tasks.take());
    }

    pub async fn sleep(&self, time: Duration) {
        let timer = Timer(self, (self.now.get() + time, self.next_id()));
        poll_fn(|cx| {
            if self.now.get() >= timer.1.0 {
                return Poll::Ready(());
            }
            self.timers.borrow_mut().insert(timer.1, cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Runs the tasks until `future` completes. It may borrow from the caller.
    #[track_caller]
    pub fn finish<T>(&self, future: impl Future<Output = T>) -> T {
        self.run(u64::MAX, PATIENCE, future).expect("no progress is being made")
    }

    pub fn pass(&self, time: Duration) {
        self.run(u64::MAX, time, pending::<()>());
    }

    /// Like [`Self::finish`], but gives up after so many polls or so much time, and drops `future`.
    pub fn run<T>(&self, polls: u64, time: Duration, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, waker, deadline) = (pin!(future), self.woken(CALLER), self.now.get() + time);
        for _ in 0..polls {
            let id = self.next_task(deadline)?;
            if id == CALLER {
                if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    return Some(output);
                }
                continue;
            }
            let Some((mut task, waker)) = self.tasks.borrow_mut().remove(&id) else { continue };
            if task.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
                self.tasks.borrow_mut().insert(id, (task, waker));
            }
        }
        None
    }

    fn woken(&self, id: u64) -> Waker {
        let waker = Waker::from(Arc::new(TaskWaker(id, self.ready.clone())));
        waker.wake_by_ref();
        waker
    }

    /// Picks any task that is ready. Time moves only when none is.
    fn next_task(&self, deadline: Duration) -> Option<u64> {
        while self.ready.lock().unwrap().is_empty() {
            let next = self.timers.borrow().keys().next().map_or(Duration::MAX, |&(time, _)| time);
            self.now.set(next.min(deadline));
            if next > deadline {
                return None;
            }
            while let Some(timer) = self.timers.borrow_mut().first_entry().filter(|timer| timer.key().0 == next) {
                timer.remove().wake();
            }
        }
        let mut ready = self.ready.lock().unwrap();
        let id = *self.rng().choice(ready.iter())?;
        ready.take(&id)
    }
}
