//! One run, from set-up to clean-up.

use crate::{RunArgs, RunResult};

/// Whether a run reports on standard error while it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    EachSecond,
    Silent,
}

/// Carries out one run and cleans up after it. It writes the `--json` and `--hdr-log` files, but prints no summary.
///
/// Loss, a missed rate and Ctrl-C are reported in the result. A caller that makes several runs should stop at one
/// that is `interrupted`. The scratch broker is the current executable, so this works only under [`main`](crate::main).
pub fn run(_args: &RunArgs, _progress: Progress) -> anyhow::Result<RunResult> {
    anyhow::bail!("this build cannot generate load")
}
