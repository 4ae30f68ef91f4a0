//! A Kafka-compatible broker that puts every acknowledged record on disk.
//!
//! This library is no public interface. It exists so that loadgen, the benchmarks and the tests can hold a broker.

mod access;
mod api;
mod broker;
mod cli;
mod codes;
mod commands;
mod control;
mod controller;
mod coordination;
mod doctor;
mod groups;
mod http;
mod machine;
mod metadata;
mod metrics;
mod names;
mod quotas;
mod repair_advice;
mod replication;
mod security;
mod serve;
mod settings;
#[cfg(test)]
mod simulation;
mod transactions;

#[doc(hidden)]
pub use cli::run;
#[doc(hidden)]
pub use settings::fuzzing;
