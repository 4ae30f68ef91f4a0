//! Ends the process when a shard cannot go on.

/// Other shards would wait for ever for one that has gone, so its end is the end of the process.
pub(super) struct ExitOnPanic;

impl Drop for ExitOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            die("a shard has panicked");
        }
    }
}

pub(super) fn die(cause: impl std::fmt::Display) -> ! {
    tracing::error!("stopping at once, and the next start recovers every acknowledged record: {cause}");
    std::process::exit(1)
}
