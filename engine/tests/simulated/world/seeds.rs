//! Counts the crash points of a random test.

use std::ops::Range;

/// `trial` returns its number of crash points, and their sum is printed.
pub fn run_seeds(what: &str, default: Range<u64>, trial: impl Fn(u64) -> u64) {
    let mut crash_points = 0;
    let seeds = spool_testkit::run_seeds(default, |seed| crash_points += trial(seed));
    println!("{what}: {crash_points} crash points in seeds {seeds:?}");
}
