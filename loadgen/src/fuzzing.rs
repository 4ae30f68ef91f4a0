//! The way in for the fuzz target.

use clap::Parser;
use spool_text::file as text_file;

use crate::args::RunArgs;
use crate::openmessaging;
use crate::workload::Workload;

/// The flags that the contents of a workload file stand for.
pub fn translate_workload(file: &[u8]) -> Result<Vec<String>, String> {
    Ok(openmessaging::translate(&text_file::decode(file)).map_err(|error| format!("{error:#}"))?.0)
}

/// Checks a run's flags without opening a file that they name, and returns whether the run could start.
///
/// # Panics
/// If a result could not record the load so that it is read back.
pub fn check_flags(flags: &[String]) -> bool {
    let args = RunArgs::try_parse_from(std::iter::once("loadgen").chain(flags.iter().map(String::as_str)));
    let Some(RunArgs { workload, .. }) = args.ok().filter(|args| args.validate().is_ok()) else { return false };
    let json = serde_json::to_value(&workload).expect("a workload is plain data");
    let read: Workload = serde_json::from_value(json).expect("a result's workload can be read");
    // Durations pass through a float, which may cost a nanosecond.
    let exact = |it: &Workload| (it.rate, it.arrivals, it.keys, it.size, it.backlog, it.group.clone());
    assert_eq!(exact(&read), exact(&workload));
    true
}
