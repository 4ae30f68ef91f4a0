//! `spool group`.

mod describe;
mod seek;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;
use spool_client::Cluster;
use spool_text::output::{Output, Table, printable};

use super::Common;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  spool group list
  spool group describe billing
  spool group seek billing --to-time 2h")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the consumer groups
    #[command(after_help = "Example:\n  spool group list --json | jq -r '.[].name'")]
    List,
    /// Show a group's members, and each partition's committed offset, lag and owner
    #[command(after_help = "Example:\n  spool group describe billing --json | jq .lag")]
    Describe {
        /// The group's name
        group: String,
    },
    /// Move the committed offsets of a group that has no members
    Seek(seek::Arguments),
    /// Delete a group that has no members, with its committed offsets
    #[command(after_help = "Example:\n  spool group delete billing")]
    Delete {
        /// The group's name
        group: String,
    },
}

pub fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let (cluster, output) = (&mut common.connect()?, common.output());
    match action {
        Action::List => {
            let groups = cluster.list_groups()?;
            let rows = groups.iter().map(|group| [&group.name, &group.state, &group.protocol].map(String::clone));
            output.print(&groups, Table::new(["GROUP", "STATE", "PROTOCOL"], rows))
        }
        Action::Describe { group } => {
            let description = describe::describe(cluster, &group)?;
            output.print(&description, &description)
        }
        Action::Seek(arguments) => seek::run(cluster, output, &arguments),
        Action::Delete { group } => delete(cluster, output, &group),
    }
}

fn delete(cluster: &mut Cluster, output: Output, group: &str) -> Result<()> {
    let deleted = cluster.retry(|cluster| cluster.delete_group(group));
    deleted.with_context(|| format!("cannot delete the group {group:?}"))?;
    output.print(&json!({ "name": group, "deleted": true }), format_args!("Deleted group {}.", printable(group)))
}
