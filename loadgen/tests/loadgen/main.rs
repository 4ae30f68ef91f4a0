//! The `loadgen` binary against real brokers. No test expects any speed.

mod clean_up;
mod faults;
mod harness;
mod refusals;
mod security;
mod workloads;
