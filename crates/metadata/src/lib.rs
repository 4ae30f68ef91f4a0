//! The cluster's metadata, and the active controller's decisions about it. No I/O.

pub mod cluster;
pub mod controller;

pub use cluster::*;
