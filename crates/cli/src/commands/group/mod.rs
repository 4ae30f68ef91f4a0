//! `spool group`.

mod describe;
mod members;
mod seek;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use kafka_protocol::messages::{DeleteGroupsRequest, ListGroupsRequest};
use serde::Serialize;
use serde_json::json;
use spool_client::{ClientError, Cluster, Route};
use spool_protocol::{only, text};
use spool_text::output::{Output, Table, printable};

use super::Common;
pub use members::membership;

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

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    pub name: String,
    state: String,
    protocol: String,
}

pub fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let (cluster, output) = (&mut common.connect()?, common.output());
    match action {
        Action::List => {
            let groups = cluster.retry(list)?;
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

/// Each broker knows only the groups that it coordinates.
pub fn list(cluster: &mut Cluster) -> Result<Vec<Listed>, ClientError> {
    let mut groups = Vec::new();
    for broker in cluster.brokers().clone().into_keys() {
        let response = cluster.send(Route::Broker(broker), &ListGroupsRequest::default())?;
        ClientError::check(response.error_code, None)?;
        groups.extend(response.groups.iter().map(|group| Listed {
            name: group.group_id.to_string(),
            state: group.group_state.to_string(),
            protocol: if group.group_type.is_empty() { "classic".into() } else { group.group_type.to_lowercase() },
        }));
    }
    groups.sort();
    Ok(groups)
}

fn delete(cluster: &mut Cluster, output: Output, group: &str) -> Result<()> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
    let deleted = cluster.retry(|cluster| {
        ClientError::check(only(&cluster.send(Route::Coordinator(group), &request)?.results)?.error_code, None)
    });
    deleted.with_context(|| format!("cannot delete the group {group:?}"))?;
    output.print(&json!({ "name": group, "deleted": true }), format_args!("Deleted group {}.", printable(group)))
}
