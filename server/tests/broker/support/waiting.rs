//! Waiting for what happens in its own time.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long a test waits before it fails. Only a failing test takes this long, so it can be generous.
pub const PATIENCE: Duration = Duration::from_secs(60);

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let outcome = attempt();
        if outcome.is_some() || Instant::now() >= deadline {
            return outcome;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Tries until `attempt` gives something, and returns that.
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(attempt) else { panic!("gave up waiting until {what}") };
    value
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Waits until `observe` gives this value. A failure shows what it gave instead.
#[track_caller]
pub fn wait_for<T: PartialEq + Debug>(expected: T, mut observe: impl FnMut() -> T) {
    poll(|| (observe() == expected).then_some(()));
    assert_eq!(observe(), expected);
}
