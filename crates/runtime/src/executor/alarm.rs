//! Wakes a shard that glommio has put to sleep with work to do.
//!
//! If a request to preempt, such as another thread's wake-up, arrives just after glommio has looked for I/O, the
//! executor runs no task, concludes that it has none, and sleeps until the next event. There may never be one. No task
//! can guard against this, since that task would not run either, so a periodic signal interrupts the sleep.

use std::io;
use std::time::Duration;

/// The longest that such a stall can last. A shorter period costs an idle broker more CPU.
const PERIOD: Duration = Duration::from_millis(50);
/// Nothing else here uses this signal, and debuggers do not stop on it.
const SIGNAL: libc::c_int = libc::SIGURG;

extern "C" fn interrupt(_signal: libc::c_int) {}

/// A timer that signals its thread periodically until it is dropped.
pub(crate) struct Alarm(libc::timer_t);

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the timer was created by `start`, and is deleted only here.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// Starts the alarm for the calling thread. Interrupted system calls restart, except for the executor's sleep.
pub(crate) fn start() -> io::Result<Alarm> {
    let period = libc::timespec { tv_sec: 0, tv_nsec: PERIOD.subsec_nanos().into() };
    let schedule = libc::itimerspec { it_interval: period, it_value: period };
    let mut timer = std::ptr::null_mut();
    // SAFETY: all zeros is valid for both structures, the handler does nothing, and each pointer outlives its call.
    let started = unsafe {
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (interrupt as *const () as usize, libc::SA_RESTART);
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
        event.sigev_notify_thread_id = libc::gettid();
        libc::sigaction(SIGNAL, &action, std::ptr::null_mut()) == 0
            && libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::timer_settime(timer, 0, &schedule, std::ptr::null_mut()) == 0
    };
    if started { Ok(Alarm(timer)) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_executor_whose_preemption_timer_keeps_firing_early_still_finishes() {
        let (finished, outcome) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let _alarm = start().unwrap();
            // With so short a period, no other load is needed to provoke the stall.
            let builder = glommio::LocalExecutorBuilder::default().preempt_timer(Duration::from_micros(30));
            builder.make().unwrap().run(async {
                for _ in 0..300 {
                    glommio::executor().spawn_blocking(|| ()).await;
                }
            });
            finished.send(())
        });
        assert_eq!(outcome.recv_timeout(Duration::from_secs(120)), Ok(()));
    }
}
