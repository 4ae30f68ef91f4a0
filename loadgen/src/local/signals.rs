//! Ctrl-C and its relatives ask a run to stop, so that it can clean up. SIGUSR1 asks it to finish early.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

static INTERRUPTED: OnceLock<Arc<AtomicBool>> = OnceLock::new();
static FINISH: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// From now on, these signals no longer end the process.
pub fn catch() {
    // SIGHUP stays ignored under nohup.
    INTERRUPTED.get_or_init(|| raised_by([SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP))));
    FINISH.get_or_init(|| raised_by([SIGUSR1]));
}

fn raised_by(signals: impl IntoIterator<Item = i32>) -> Arc<AtomicBool> {
    let flag = Arc::default();
    for signal in signals {
        signal_hook::flag::register(signal, Arc::clone(&flag)).expect("these signals can be caught");
    }
    flag
}

/// Whether the measured window should end now. Each request is reported once.
pub fn take_finish() -> bool {
    FINISH.get().is_some_and(|flag| flag.swap(false, Relaxed))
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = super::process::field(&status, "SigIgn").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub fn interrupted() -> bool {
    INTERRUPTED.get().is_some_and(|flag| flag.load(Relaxed))
}

pub fn check() -> anyhow::Result<()> {
    anyhow::ensure!(!interrupted(), "interrupted");
    Ok(())
}
