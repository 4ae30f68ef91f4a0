//! A file system in memory that keeps what is written apart from what is durable, and can lose power. The engine's
//! tests and those of the metadata log both run on it.

mod file;
mod tree;

pub use file::File;
pub use tree::{Directory, Node, SharedFile};
