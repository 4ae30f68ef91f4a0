//! The `spool` binary.

/// mimalloc reuses record buffers without page faults, and puts them on huge pages, which direct I/O pins cheaply.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    spool::run(std::env::args_os())
}
