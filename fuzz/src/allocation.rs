//! Counts what each thread has allocated, so that a target can assert a bound on it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

pub const MIB: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    /// Bytes held now, and the most that were, both since the count began.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(bytes: isize) {
    let (held, peak) = HELD.get();
    let held = held.saturating_add(bytes);
    HELD.set((held, peak.max(held)));
}

// SAFETY: each call goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Panics if `job` ever holds more than `max_bytes`. Calls do not nest.
#[track_caller]
pub fn within<T>(max_bytes: usize, job: impl FnOnce() -> T) -> T {
    HELD.set((0, 0));
    let outcome = job();
    let (_, peak) = HELD.get();
    assert!(peak as usize <= max_bytes, "{peak} bytes were allocated, and the bound is {max_bytes}");
    outcome
}
