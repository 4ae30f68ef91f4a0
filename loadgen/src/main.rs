//! The `loadgen` binary.

/// The same as the `spool` binary's, since the scratch broker is this program too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    spool_loadgen::main(std::env::args_os().collect())
}
