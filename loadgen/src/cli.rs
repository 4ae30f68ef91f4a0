//! The command line.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{Progress, RunArgs};

/// The exit status when a command could not be carried out. Status 1 means that it ran and the verdict was bad.
const CANNOT_RUN: u8 = 2;

/// An open-loop load generator and capacity planner for Kafka-protocol brokers
#[derive(Parser)]
#[command(name = "loadgen", version, args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Make one run, as `loadgen` does without a command
    Run(Box<RunArgs>),
    #[command(flatten)]
    Analysis(crate::analysis::Command),
}

/// Runs the `loadgen` command line. The first argument is the program's name.
pub fn main(arguments: Vec<OsString>) -> ExitCode {
    dispatch(arguments).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(CANNOT_RUN)
    })
}

fn dispatch(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let cli = Cli::parse_from(arguments);
    match cli.command {
        None => run_once(&cli.run),
        Some(Command::Run(args)) => run_once(&args),
        Some(Command::Analysis(command)) => command.run(),
    }
}

fn run_once(args: &RunArgs) -> anyhow::Result<ExitCode> {
    let result = crate::run(args, Progress::EachSecond)?;
    Ok(if result.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
