//! Starts tasks, and lets them take turns.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::deadlines::look_for_io;
use crate::if_simulated;

/// A task's time slice: how long a busy task may keep the shard from polling its sockets and its disk.
const TIME_SLICE: Duration = Duration::from_micros(250);

/// Starts a task, which may run before this returns. There is no handle, because glommio leaks a task that is
/// cancelled: one that must stop early needs a signal.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    if_simulated!(|scheduler| scheduler.spawn_at_once(task));
    glommio::spawn_local(task).detach();
}

/// Runs a call that blocks on one of the executor's helper threads.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    if_simulated!(|_| call());
    glommio::executor().spawn_blocking(call).await
}

/// Lets the other tasks that are ready run first.
pub async fn yield_now() {
    if_simulated!(|scheduler| scheduler.yield_now().await);
    glommio::executor().yield_now().await;
}

/// Yields until the shard has polled for I/O, if the time slice is used up. Loops that may never wait must call this.
///
/// Busy tasks queue for time slices. Otherwise each would run one between two polls, and the disk would stand idle.
pub async fn yield_if_busy() {
    thread_local! {
        static SLICE_BEGAN: Cell<Instant> = Cell::new(Instant::now());
        // Unlike glommio's locks, this one is first come, first served. It needs no runtime.
        static QUEUE: Rc<tokio::sync::Mutex<()>> = Rc::default();
    }
    if_simulated!(|scheduler| scheduler.yield_sometimes().await);
    let queue = QUEUE.with(Rc::clone);
    let _first_in_line = queue.lock().await;
    if SLICE_BEGAN.get().elapsed() > TIME_SLICE {
        look_for_io().await;
        SLICE_BEGAN.set(Instant::now());
    }
}
