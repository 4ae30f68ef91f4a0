//! Sets how soon the allocator gives freed memory back.

use std::ffi::c_long;

use mimalloc::sys::{mi_option_allow_thp, mi_option_purge_delay};
use spool_config::Settings;

/// Uploads come seconds apart, and each fills tens of MiB. Faulting those in afresh would stall the shard every time.
const PURGE_DELAY_WITH_BUCKET_MS: c_long = 60_000;

/// Huge pages and freed memory that is kept for reuse both save CPU time, and together can double what is resident.
pub(super) fn fit(settings: &Settings) {
    if settings.memory.is_tight {
        mimalloc::option_set(mi_option_purge_delay, 0);
        mimalloc::option_set_enabled(mi_option_allow_thp, false);
        // This also covers what the allocator has mapped already.
        rustix::thread::disable_transparent_huge_pages(true).ok();
    } else if settings.remote.is_some() {
        mimalloc::option_set(mi_option_purge_delay, PURGE_DELAY_WITH_BUCKET_MS);
    }
}
