//! A node's settings, and the limits of the machine that their defaults follow.

pub mod data_directory;
pub mod machine;
mod settings;

pub use settings::*;
