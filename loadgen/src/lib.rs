//! An open-loop load generator and capacity planner for Kafka-protocol brokers.

mod analysis;
mod args;
mod cli;
mod client;
mod clock;
mod cluster;
mod disk;
mod driver;
#[doc(hidden)]
pub mod fuzzing;
mod groups;
mod local;
mod measure;
mod openmessaging;
mod progress;
mod result;
mod run;
mod site;
mod stage;
mod summary;
mod traffic;
mod verdict;
mod workload;

// For this package's tests.
#[doc(hidden)]
pub use args::CoreList;
pub use cli::main;
#[doc(hidden)]
pub use result::RunResult;
