//! The `loadgen` binary.

fn main() -> std::process::ExitCode {
    spool_loadgen::main(std::env::args_os().collect())
}
