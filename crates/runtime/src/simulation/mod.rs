//! The runtime's simulated twin: any number of processes in one thread, on a clock and a network that follow a seed.

mod network;
mod scheduler;

pub use network::{Listener, Network, Stream};
pub(crate) use scheduler::Timer;
pub use scheduler::{Host, Scheduler, current};
