//! A Kafka-compatible broker that puts every acknowledged record on disk.
//!
//! This library is no public interface. It exists so that loadgen, the benchmarks and the tests can hold a broker.

mod access;
mod api;
mod broker;
mod cli;
mod coordinator;
mod doctor;
mod http;
mod metrics;
mod quotas;
mod repair_advice;
mod replication;
mod serve;
#[cfg(test)]
mod simulation;

#[doc(hidden)]
pub use cli::run;
