//! What the tests of several crates share.

mod files;
pub mod seeds;

pub use files::with_files;
pub use seeds::run_seeds;
