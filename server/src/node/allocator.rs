//! Makes the allocator thrifty when memory is short.

use mimalloc::sys::{mi_option_allow_thp, mi_option_purge_delay};
use spool_config::Memory;

/// Huge pages and freed memory that is kept for reuse both save CPU time, and together can double what is resident.
pub(super) fn fit(memory: &Memory) {
    if memory.is_tight {
        mimalloc::option_set(mi_option_purge_delay, 0);
        mimalloc::option_set_enabled(mi_option_allow_thp, false);
        // This also covers what the allocator has mapped already.
        rustix::thread::disable_transparent_huge_pages(true).ok();
    }
}
