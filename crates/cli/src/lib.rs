//! The operator's commands. They reach a broker only over the network, or its files while it is stopped.

pub mod commands;

pub use commands::Command;
