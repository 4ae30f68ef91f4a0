//! An open-loop load generator and capacity planner for Kafka-protocol brokers.

mod analysis;
pub mod args;
mod cli;
mod client;
mod clock;
mod cluster;
mod disk;
mod local;
mod measure;
mod openmessaging;
mod progress;
pub mod result;
mod run;
mod site;
mod stage;
mod summary;
mod traffic;
pub mod units;
mod verdict;
pub mod workload;

pub use args::RunArgs;
pub use cli::main;
pub use progress::Progress;
pub use result::RunResult;
pub use run::run;
