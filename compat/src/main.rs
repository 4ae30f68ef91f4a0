//! The program behind `compat/run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use spool_compat::{Broker, Comparison, check_client};

/// Starts a Spool broker on scratch data and checks it.
#[derive(Parser)]
struct Arguments {
    /// The broker's binary
    #[arg(long)]
    spool: PathBuf,
    /// A directory on a real disk
    #[arg(long)]
    scratch: PathBuf,
    #[command(subcommand)]
    check: Check,
}

#[derive(Subcommand)]
enum Check {
    /// Runs the scenario with one real client
    Client {
        program: OsString,
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Compares Spool's answers with Apache Kafka's
    Differential {
        /// The path of compat/kafka
        launcher: PathBuf,
    },
}

fn main() -> ExitCode {
    // Cargo builds only a package's own binaries for its tests, so this one doubles as the broker.
    if std::env::args_os().nth(1).is_some_and(|first| first == "serve") {
        return spool::run(std::env::args_os());
    }
    match run(Arguments::parse()) {
        Ok(summary) => {
            println!("{summary}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { spool, scratch, check }: Arguments) -> Result<String> {
    let spool = Broker::spool(&spool, &scratch)?;
    let outcome = match check {
        Check::Client { program, arguments } => {
            let mut command = Command::new(program);
            command.args(arguments);
            check_client(&spool, command)
        }
        Check::Differential { launcher } => Comparison::run(&spool, &Broker::kafka(&launcher, &scratch)?)?.judge(),
    };
    outcome.inspect_err(|_| eprintln!("Spool's log:\n{}", spool.log()))
}
