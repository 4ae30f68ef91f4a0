//! What a shard runs on. No other crate names glommio, whose rough edges are dealt with here.
//!
//! Everything but [`Executor`] works only inside [`Executor::run`].

mod alarm;
mod deadlines;
mod executor;
mod file;
mod kernel_workers;
mod names;
mod net;
pub mod reply;
mod task;
mod warning;

pub use deadlines::{Sleep, look_for_io, sleep, sleep_until, timeout, timeout_at};
pub use executor::Executor;
pub use file::{Buffer, DirectFile, sync_directory};
pub use names::resolve;
pub use net::{TcpListener, TcpStream};
pub use task::{blocking, spawn, yield_if_busy, yield_now};
pub use warning::Complaint;

/// Strips glommio's own description, since callers add the path and the action.
fn cause(error: glommio::GlommioError<()>) -> std::io::Error {
    use glommio::GlommioError::{EnhancedIoError, IoError};
    match error {
        IoError(source) | EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}
