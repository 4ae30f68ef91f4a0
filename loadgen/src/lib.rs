//! An open-loop load generator and capacity planner for Kafka-protocol brokers.

mod analysis;
pub mod args;
mod cli;
pub mod result;
mod run;
pub mod units;
pub mod workload;

pub use args::RunArgs;
pub use cli::main;
pub use result::RunResult;
pub use run::{Progress, run};
