//! A Kafka-compatible broker that puts every acknowledged record on disk.

mod api;
mod broker;
mod cli;
mod commands;
mod control;
mod controller;
mod groups;
mod metadata;
mod security;
mod serve;
mod settings;

pub use cli::run;
