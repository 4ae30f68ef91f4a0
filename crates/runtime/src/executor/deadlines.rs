//! A shard's queue of deadlines.
//!
//! glommio's timers do not scale: each poll adds an entry, each pass of the reactor scans all entries, and after 2^32
//! of them none can be cancelled. So waits go into an ordered queue, and glommio gets a timer only when the earliest
//! deadline moves forward. That timer is polled once and never cancelled.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, poll_fn, select};
use glommio::timer::Timer;

use crate::clock::now;
use crate::if_simulated;

const SHORTEST_TIMER: Duration = Duration::from_micros(1);
/// Past this many timers, each new one is set for half the time of the one before at most, which bounds their number.
const EXACT_TIMERS: usize = 8;
/// Stands for longer waits, which an `Instant` may be unable to hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(100 * 365 * 86_400);

thread_local! {
    /// The deadlines of the executor that last ran on this thread.
    static CURRENT: RefCell<Option<Deadlines>> = const { RefCell::new(None) };
}

#[derive(Clone, Default)]
pub(crate) struct Deadlines(Rc<RefCell<Queue>>);

#[derive(Default)]
struct Queue {
    /// By deadline, and then in the order of arrival.
    waits: BTreeMap<(Instant, u64), Waker>,
    arrivals: u64,
    /// glommio's timers, the earliest last.
    timers: Vec<(Instant, Timer)>,
    /// The waker of [`Deadlines::drive`], which only the timers wake.
    driver: Option<Waker>,
}

impl Queue {
    /// Makes sure that a timer fires no later than `deadline`.
    fn arm(&mut self, mut deadline: Instant) {
        let earliest = self.timers.last().map(|(at, _)| *at);
        let Some(driver) = self.driver.as_ref().filter(|_| earliest.is_none_or(|at| deadline < at)) else { return };
        let now = Instant::now();
        if let Some(earliest) = earliest.filter(|_| self.timers.len() >= EXACT_TIMERS) {
            deadline = deadline.min(now + earliest.saturating_duration_since(now) / 2);
        }
        let mut time = deadline.saturating_duration_since(now).max(SHORTEST_TIMER);
        // A timer that is over before its first poll would wake nobody.
        loop {
            let mut timer = Timer::new(time);
            if timer.poll_unpin(&mut Context::from_waker(driver)).is_pending() {
                return self.timers.push((deadline, timer));
            }
            time *= 2;
        }
    }

    fn wake_due(&mut self, now: Instant) {
        while self.timers.pop_if(|(at, _)| *at <= now).is_some() {}
        while let Some(first) = self.waits.first_entry() {
            let (deadline, _) = *first.key();
            if deadline > now {
                return self.arm(deadline);
            }
            first.remove().wake();
        }
    }
}

impl Deadlines {
    pub fn make_current(&self) {
        CURRENT.set(Some(self.clone()));
    }

    /// Wakes the waits as they fall due, for ever.
    pub async fn drive(self) {
        poll_fn(|cx| {
            let mut queue = self.0.borrow_mut();
            queue.driver.get_or_insert_with(|| cx.waker().clone());
            queue.wake_due(Instant::now());
            Poll::Pending
        })
        .await
    }

    /// Drops all timers and wakers, since their executor is about to end.
    pub fn clear(&self) {
        self.0.take();
    }
}

/// Completes at a deadline. It may be polled often and dropped early at no lasting cost.
#[must_use]
pub struct Sleep {
    deadline: Instant,
    place: Option<(Deadlines, u64)>,
    #[cfg(feature = "simulation")]
    simulated: crate::simulation::Timer,
}

impl Sleep {
    fn enqueue(&mut self, waker: &Waker) {
        if_simulated!(|_| self.simulated.arm(waker));
        let (deadlines, number) = self.place.get_or_insert_with(|| {
            let deadlines = CURRENT.with_borrow(|current| current.clone().expect("a sleep needs an executor"));
            deadlines.0.borrow_mut().arrivals += 1;
            let number = deadlines.0.borrow().arrivals;
            (deadlines, number)
        });
        let mut queue = deadlines.0.borrow_mut();
        queue.waits.entry((self.deadline, *number)).or_insert_with(|| waker.clone()).clone_from(waker);
        queue.arm(self.deadline);
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if now() >= self.deadline {
            return Poll::Ready(());
        }
        self.enqueue(cx.waker());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some((deadlines, number)) = &self.place {
            let _waker = deadlines.0.borrow_mut().waits.remove(&(self.deadline, *number));
        }
    }
}

pub fn sleep(time: Duration) -> Sleep {
    sleep_until(now() + time.min(LONGEST_SLEEP))
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep {
        deadline,
        place: None,
        #[cfg(feature = "simulation")]
        simulated: crate::simulation::Timer::new(deadline),
    }
}

/// Gives `None`, and drops `work`, if that has not completed in time.
pub async fn timeout<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    timeout_at(sleep(time).deadline, work).await
}

pub async fn timeout_at<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), sleep_until(deadline)).await {
        Either::Left((outcome, _)) => Some(outcome),
        Either::Right(_) => None,
    }
}

/// Resumes after the reactor has polled for I/O and fired timers. A plain yield could resume before that.
pub async fn look_for_io() {
    let mut wait = sleep(Duration::ZERO);
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        wait.enqueue(cx.waker());
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use futures::poll;

    use super::*;
    use crate::Executor;

    /// The numbers of waits and of glommio's timers.
    fn held() -> (usize, usize) {
        let deadlines = CURRENT.with_borrow(Clone::clone).unwrap();
        let queue = deadlines.0.borrow();
        (queue.waits.len(), queue.timers.len())
    }

    #[test]
    fn every_sleep_ends_and_none_early() {
        let (start, ended) = (Instant::now() + Duration::from_millis(50), RefCell::new(Vec::new()));
        let wait = async |micros: u64| {
            let deadline = start + Duration::from_micros(micros);
            sleep_until(deadline).await;
            assert!(Instant::now() >= deadline);
            ended.borrow_mut().push(micros);
        };
        Executor::new().unwrap().run(async {
            join_all((0..1000).rev().map(|nth| wait(nth * 37))).await;
            assert_eq!(held().0, 0);
        });
        assert_eq!(ended.into_inner().len(), 1000);
    }

    #[test]
    fn millions_of_abandoned_waits_leave_nothing_behind() {
        Executor::new().unwrap().run(async {
            let (far, mut most_timers) = (Instant::now() + Duration::from_secs(3600), 0);
            // Each is earlier than the one before, which is the worst order for the number of timers.
            for nth in 0..2_000_000 {
                let mut wait = sleep_until(far - Duration::from_millis(nth));
                assert!(poll!(&mut wait).is_pending() && poll!(&mut wait).is_pending());
                most_timers = most_timers.max(held().1);
            }
            assert_eq!(held().0, 0);
            assert!(most_timers < 64, "{most_timers} timers");
        });
    }

    #[test]
    fn short_waits_beside_a_long_one_add_no_timers() {
        Executor::new().unwrap().run(async {
            let looks = async {
                for _ in 0..20_000 {
                    look_for_io().await;
                }
                held()
            };
            assert_eq!(
                timeout(Duration::MAX, looks).await.map(|(waits, timers)| (waits, timers <= 2)),
                Some((1, true))
            );
        });
    }

    #[test]
    fn a_timeout_ends_work_that_never_would() {
        let never = futures::future::pending::<()>();
        assert_eq!(Executor::new().unwrap().run(timeout(Duration::from_millis(5), never)), None);
    }
}
