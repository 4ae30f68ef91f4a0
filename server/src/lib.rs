//! A Kafka-compatible broker that puts every acknowledged record on disk.

mod access;
mod api;
mod broker;
mod cli;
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
mod quotas;
mod replication;
mod security;
mod serve;
mod settings;
#[cfg(test)]
mod simulation;
mod transactions;

pub use cli::run;
