//! Runs a trial for each seed. `SPOOL_SEEDS=5000` or `SPOOL_SEEDS=41..42` picks other seeds.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

/// `trial` returns its number of crash points, and their sum is printed.
pub fn run_seeds(what: &str, default: Range<u64>, trial: impl Fn(u64) -> u64 + RefUnwindSafe) {
    let number = |text: &str| text.trim().parse().expect("SPOOL_SEEDS is a count, or a range such as 41..42");
    let seeds = std::env::var("SPOOL_SEEDS").map_or(default, |text| {
        let (first, end) = text.split_once("..").unwrap_or(("0", &text));
        number(first)..number(end)
    });
    assert!(!seeds.is_empty(), "SPOOL_SEEDS={seeds:?} holds no seed");
    let run = |seed| {
        catch_unwind(|| trial(seed)).unwrap_or_else(|_| panic!("run it again with SPOOL_SEEDS={seed}..{}", seed + 1))
    };
    println!("{what}: {} crash points in seeds {seeds:?}", seeds.clone().map(run).sum::<u64>());
}
