//! `spool metadata`: the cluster's state as a tree of paths, laid out as Kafka once kept it in ZooKeeper.

mod tree;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use spool_text::output::{Output, printable};

use super::Common;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  spool metadata ls /brokers/topics
  spool metadata get /brokers/topics/orders/partitions/0/state
  spool metadata get /controller")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the names below a path
    #[command(after_help = "Example:\n  spool metadata ls /brokers/ids")]
    Ls {
        /// A path such as /brokers/ids
        #[arg(default_value = "/")]
        path: String,
    },
    /// Print what a path holds, as JSON
    #[command(after_help = "Example:\n  spool metadata get /consumers/billing/offsets/orders/0")]
    Get {
        /// A path such as /controller
        path: String,
    },
}

pub fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let (Action::Ls { path } | Action::Get { path }) = &action;
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).map(unescape).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let entry = tree::look_up(&mut common.connect()?, &names)?;
    let entry = entry.with_context(|| format!("there is nothing at {path:?}\nSee `spool metadata ls /`."))?;
    match action {
        Action::Ls { .. } => {
            let children: Vec<_> = entry.children.iter().map(|name| escape(name)).collect();
            let lines: String = children.iter().map(|name| printable(name) + "\n").collect();
            common.output().print(&children, lines)
        }
        Action::Get { .. } => {
            let value = entry.value.with_context(|| format!("{path:?} holds only other paths; list them with `ls`"))?;
            Output::Json.print(&value, "")
        }
    }
}

/// A group's name may hold a slash.
fn escape(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}

fn unescape(name: &str) -> String {
    name.replace("%2F", "/").replace("%2f", "/").replace("%25", "%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_is_one_step_of_a_path() {
        for name in ["plain", "a/b", "100%", "%2F", "%252F/"] {
            assert!(!escape(name).contains('/'));
            assert_eq!(unescape(&escape(name)), name);
        }
    }
}
