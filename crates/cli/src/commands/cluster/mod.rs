//! `spool cluster`.

mod dev;
mod moves;
mod placement;
mod replication_factors;
mod status;

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};

use super::Common;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  spool cluster dev --brokers 3
  spool cluster status
  spool cluster decommission 4")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

// The common options come with each action, because `dev` gives `--brokers` another meaning.
#[derive(Debug, Subcommand)]
enum Action {
    /// Run a cluster on this machine's loopback address, for trying things out
    Dev(dev::Arguments),
    /// Show the brokers, the controller, the quorum and the partitions that lack a replica
    #[command(after_help = "Examples:
  spool cluster status --json | jq .healthy
  spool cluster status --wait --timeout 10m")]
    Status {
        /// Wait until every broker is up and every replica is in sync, and fail if --timeout passes first
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Spread replicas and leaders evenly over the brokers and their racks
    #[command(after_help = "Example:\n  spool cluster rebalance --dry-run")]
    Rebalance {
        /// Print the moves and make none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Move every replica off a broker and, once it is stopped, remove it from the cluster
    #[command(after_help = "Example:\n  spool cluster decommission 4")]
    Decommission {
        /// The broker's node.id
        #[arg(value_parser = value_parser!(i32).range(0..))]
        id: i32,
        /// Print the moves and make none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        common: Common,
    },
}

pub fn run(Arguments { action }: Arguments) -> Result<()> {
    match action {
        Action::Dev(arguments) => dev::run(&arguments),
        Action::Status { wait, common } => status::run(&mut common.connect()?, common.output(), wait),
        Action::Rebalance { dry_run, common } => moves::rebalance(&mut common.connect()?, common.output(), dry_run),
        Action::Decommission { id, dry_run, common } => {
            moves::decommission(&mut common.connect()?, common.output(), id, dry_run)
        }
    }
}
