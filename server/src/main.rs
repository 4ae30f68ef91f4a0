//! The `spool` binary.

fn main() -> std::process::ExitCode {
    spool::run(std::env::args_os())
}
