//! A Kafka-compatible broker that puts every acknowledged record on disk.

mod metadata;
mod settings;

use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the `spool` command line. The first argument is the program's name.
pub fn run(_arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    ExitCode::FAILURE
}
