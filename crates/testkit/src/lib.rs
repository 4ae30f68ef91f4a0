//! What the tests of several crates share.

mod disk;
pub mod file_system;
mod files;
pub mod seeds;

pub use disk::{CachedFile, Effect, FakeDisk, Op};
pub use files::with_files;
pub use seeds::run_seeds;
