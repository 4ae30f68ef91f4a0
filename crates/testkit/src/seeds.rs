//! The seeds of a random test. `SPOOL_SEEDS=5000` runs more of them, and `SPOOL_SEEDS=17..18` just one.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `trial` for each seed, and returns the seeds that it used. A failure names its seed.
pub fn run_seeds(default: Range<u64>, mut trial: impl FnMut(u64)) -> Range<u64> {
    let number = |text: &str| text.trim().parse().expect("SPOOL_SEEDS is a count, or a range such as 17..18");
    let seeds = std::env::var("SPOOL_SEEDS").map_or(default, |text| {
        let (first, end) = text.split_once("..").unwrap_or(("0", &text));
        number(first)..number(end)
    });
    assert!(!seeds.is_empty(), "SPOOL_SEEDS={seeds:?} holds no seed");
    for seed in seeds.clone() {
        let outcome = catch_unwind(AssertUnwindSafe(|| trial(seed)));
        assert!(outcome.is_ok(), "run it again with SPOOL_SEEDS={seed}..{}", seed + 1);
    }
    seeds
}
