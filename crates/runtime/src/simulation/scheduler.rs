//! A single-threaded executor whose order of tasks and whose clock follow from a seed.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Network;

/// Whatever takes longer than this in virtual time is stuck.
const PATIENCE: Duration = Duration::from_secs(600);
/// The task number of the future that the caller drives.
const CALLER: u64 = 0;
const FIRST_UNIX_MS: i64 = 1_800_000_000_000;

/// A machine, which runs one process. Tasks belong to the host of the task that spawned them.
pub type Host = u8;

thread_local! {
    static CURRENT: RefCell<Weak<Scheduler>> = const { RefCell::new(Weak::new()) };
}

/// The scheduler that was last made or run on this thread, for as long as it lives.
pub fn current() -> Option<Rc<Scheduler>> {
    CURRENT.try_with(|current| current.borrow().upgrade()).ok()?
}

#[derive(Clone, Default)]
struct Ready(Arc<Mutex<BTreeSet<u64>>>);

impl Ready {
    fn tasks(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.0.lock().expect("no panic while the tasks are locked")
    }
}

struct TaskWaker(u64, Ready);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.tasks().insert(self.0);
    }
}

struct Task {
    host: Host,
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
}

pub struct Scheduler {
    rng: RefCell<Rng>,
    origin: Instant,
    now: Cell<Instant>,
    /// Numbers both tasks and timers.
    last_id: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    timers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    ready: Ready,
    host: Cell<Host>,
    /// By paused host: its tasks that were woken meanwhile.
    paused: RefCell<BTreeMap<Host, Vec<u64>>>,
    /// Sums up which task ran when.
    trace: Cell<u64>,
    pub network: Network,
}

impl Scheduler {
    pub fn new(seed: u64) -> Rc<Self> {
        fastrand::seed(seed);
        let origin = Instant::now();
        let scheduler = Rc::new(Self {
            rng: RefCell::new(Rng::with_seed(seed)),
            origin,
            now: Cell::new(origin),
            last_id: Cell::new(CALLER),
            tasks: RefCell::default(),
            timers: RefCell::default(),
            ready: Ready::default(),
            host: Cell::new(0),
            paused: RefCell::default(),
            trace: Cell::new(0),
            network: Network::default(),
        });
        CURRENT.set(Rc::downgrade(&scheduler));
        scheduler
    }

    pub fn rng(&self) -> RefMut<'_, Rng> {
        self.rng.borrow_mut()
    }

    /// As on a real clock, no two readings are equal. Otherwise a loop that waits for a time to pass could spin for
    /// ever.
    pub fn now(&self) -> Instant {
        self.now.update(|now| now + Duration::from_nanos(1));
        self.now.get()
    }

    /// Since the start.
    pub fn now_ms(&self) -> i64 {
        (self.now.get() - self.origin).as_millis() as i64
    }

    pub(crate) fn unix_ms(&self) -> i64 {
        FIRST_UNIX_MS + self.now_ms()
    }

    /// That of the task that runs.
    pub fn host(&self) -> Host {
        self.host.get()
    }

    /// Equal after two runs only if the same tasks ran at the same times.
    pub fn trace(&self) -> u64 {
        self.trace.get()
    }

    /// A number above all that were given before.
    pub fn next_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.spawn_on(self.host(), task);
    }

    pub fn spawn_on(&self, host: Host, task: impl Future<Output = ()> + 'static) {
        let id = self.next_id();
        self.tasks.borrow_mut().insert(id, Task { host, future: task.boxed_local(), waker: self.woken(id) });
    }

    /// As glommio does, which polls a new task before it returns to the one that started it.
    pub(crate) fn spawn_at_once(&self, task: impl Future<Output = ()> + 'static) {
        self.spawn(task);
        let id = self.last_id.get();
        self.ready.tasks().remove(&id);
        self.poll(id);
    }

    /// Drops each of the host's tasks where it stands. The caller must not be one of them.
    pub fn kill(&self, host: Host) {
        self.resume(host);
        let killed: Vec<_> = self.tasks.borrow_mut().extract_if(.., |_, task| task.host == host).collect();
        drop(killed);
        self.network.close_sockets_of(host);
    }

    pub fn kill_tasks(&self) {
        drop(self.tasks.take());
    }

    /// As SIGSTOP.
    pub fn pause(&self, host: Host) {
        self.paused.borrow_mut().entry(host).or_default();
    }

    pub fn resume(&self, host: Host) {
        self.ready.tasks().extend(self.paused.borrow_mut().remove(&host).unwrap_or_default());
    }

    pub async fn sleep(&self, time: Duration) {
        Timer::new(self.now() + time).await;
    }

    pub(crate) async fn yield_now(&self) {
        let mut has_yielded = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    pub(crate) async fn yield_sometimes(&self) {
        if self.rng().u8(..8) == 0 {
            self.sleep(Duration::from_micros(20)).await;
        }
    }

    /// Runs the tasks until `future` completes. It may borrow from the caller.
    #[track_caller]
    pub fn finish<T>(self: &Rc<Self>, future: impl Future<Output = T>) -> T {
        self.run(u64::MAX, PATIENCE, future).expect("no progress is being made")
    }

    pub fn pass(self: &Rc<Self>, time: Duration) {
        self.run(u64::MAX, time, pending::<()>());
    }

    /// Like [`Self::finish`], but gives up after so many polls or so much time, and drops `future`.
    pub fn run<T>(self: &Rc<Self>, polls: u64, time: Duration, future: impl Future<Output = T>) -> Option<T> {
        CURRENT.set(Rc::downgrade(self));
        let (mut future, waker, deadline) = (pin!(future), self.woken(CALLER), self.now() + time);
        for _ in 0..polls {
            let id = self.next_task(deadline)?;
            if id != CALLER {
                self.poll(id);
            } else if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
        }
        None
    }

    fn poll(&self, id: u64) {
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return };
        if let Some(woken) = self.paused.borrow_mut().get_mut(&task.host) {
            woken.push(id);
            self.tasks.borrow_mut().insert(id, task);
            return;
        }
        self.trace.update(|trace| trace.wrapping_mul(31).wrapping_add(id ^ self.now_ms() as u64));
        let outer_host = self.host.replace(task.host);
        if task.future.poll_unpin(&mut Context::from_waker(&task.waker)).is_pending() {
            self.tasks.borrow_mut().insert(id, task);
        }
        self.host.set(outer_host);
    }

    fn woken(&self, id: u64) -> Waker {
        let waker = Waker::from(Arc::new(TaskWaker(id, self.ready.clone())));
        waker.wake_by_ref();
        waker
    }

    /// Picks any task that is ready. The clock jumps ahead only when none is.
    fn next_task(&self, deadline: Instant) -> Option<u64> {
        while self.ready.tasks().is_empty() {
            let next = self.timers.borrow().keys().next().map(|&(time, _)| time).filter(|&time| time <= deadline);
            self.now.set(next.unwrap_or(deadline).max(self.now()));
            next?;
            while let Some(timer) = self.timers.borrow_mut().first_entry().filter(|it| it.key().0 <= self.now()) {
                timer.remove().wake();
            }
        }
        let mut ready = self.ready.tasks();
        let id = *self.rng().choice(ready.iter())?;
        ready.take(&id)
    }
}

/// Completes at a time on the clock of this thread's scheduler.
pub(crate) struct Timer {
    deadline: Instant,
    id: Option<u64>,
}

impl Timer {
    pub fn new(deadline: Instant) -> Self {
        Self { deadline, id: None }
    }

    pub fn arm(&mut self, waker: &Waker) {
        let scheduler = current().expect("a simulated timer needs its scheduler");
        let id = *self.id.get_or_insert_with(|| scheduler.next_id());
        scheduler.timers.borrow_mut().insert((self.deadline, id), waker.clone());
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if current().is_some_and(|scheduler| scheduler.now() >= self.deadline) {
            return Poll::Ready(());
        }
        self.arm(cx.waker());
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some((id, scheduler)) = self.id.and_then(|id| Some((id, current()?))) {
            scheduler.timers.borrow_mut().remove(&(self.deadline, id));
        }
    }
}
