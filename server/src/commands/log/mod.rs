//! `spool log`: reads and repairs the data directories of a stopped node.

mod dump;
mod report;

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use spool_engine::{Era, Inspection, PartitionId, Verdict};
use uuid::Uuid;

use self::report::Report;
use super::output::{Output, note, printable};
use crate::control::offline::{Examination, Remedy};
use crate::serve::lock;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  spool log verify /var/lib/spool
  spool log dump /var/lib/spool --topic orders --partition 0 --records
  spool log repair /var/lib/spool --yes")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Check every file, and report each damage with its position. Changes nothing
    Verify {
        #[command(flatten)]
        directories: Directories,
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Print the stored batches, or their records too
    Dump {
        #[command(flatten)]
        directories: Directories,
        #[command(flatten)]
        choice: dump::Choice,
    },
    /// Say what a repair would give up, and with --yes make it. The damaged files are kept
    Repair {
        #[command(flatten)]
        directories: Directories,
        /// Make the repair
        #[arg(long)]
        yes: bool,
        /// Repair a member of a cluster, whose other replicas may then be cut to match it
        #[arg(long)]
        last_copy: bool,
    },
}

#[derive(Debug, Args)]
struct Directories {
    /// All the data directories of one node
    #[arg(required = true, value_name = "DIRECTORY", value_delimiter = ',')]
    paths: Vec<PathBuf>,
}

/// A node's directories, locked for as long as this value lives.
struct Node {
    paths: Vec<PathBuf>,
    control: Examination,
    _locks: Vec<File>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    match arguments.action {
        Action::Verify { directories, json } => {
            let node = Node::open(directories)?;
            let report = Report::new(&node, &node.verify()?);
            (if json { Output::Json } else { Output::Text }).print(&report, &report)?;
            ensure!(report.is_clean(), "there is damage. `spool log repair` says what can be done");
            Ok(())
        }
        Action::Dump { directories, choice } => dump::run(&Node::open(directories)?, &choice),
        Action::Repair { directories, yes, last_copy } => repair(&Node::open(directories)?, yes, last_copy),
    }
}

fn repair(node: &Node, yes: bool, last_copy: bool) -> Result<()> {
    let verdicts = node.verify()?;
    let report = Report::new(node, &verdicts);
    Output::Text.print(&report, &report)?;
    if report.is_clean() {
        return Ok(());
    }
    let needs = |remedy| node.control.flaws.iter().any(|flaw| flaw.remedy == remedy);
    let copy_instead = "Empty the node's directories and start it, and it copies everything from the others";
    ensure!(
        !node.control.is_shared || !(needs(Remedy::None) || needs(Remedy::Cut)),
        "nothing was changed: a member of a cluster must not forget a part of its metadata. {copy_instead}"
    );
    ensure!(!needs(Remedy::None), "nothing was changed: restore the files that are beyond repair from a backup first");
    ensure!(node.control.image.is_some(), "nothing was changed: list all of the node's data directories");
    ensure!(
        !node.control.is_shared || last_copy || !report.costs_records(),
        "nothing was changed: this node is a member of a cluster, which would trust the repaired logs. {copy_instead}. \
         If no other broker has these records, add --last-copy"
    );
    ensure!(yes, "nothing was changed. Add --yes to make the repair");

    let now = chrono::Utc::now();
    for (directory, verdict) in node.paths.iter().zip(verdicts) {
        let has_damage = verdict.damage().next().is_some();
        if has_damage || node.control.flaws.iter().any(|flaw| flaw.path.starts_with(directory)) {
            let keep = directory.join(now.format("damaged-%Y%m%dT%H%M%S%.3fZ").to_string());
            // The metadata holds users' credentials.
            DirBuilder::new().mode(0o700).create(&keep).with_context(|| format!("cannot create {}", keep.display()))?;
            node.control.repair(directory, &keep)?;
            if has_damage {
                verdict.repair(&keep, Era::new(Uuid::new_v4().as_u64_pair().1), now.timestamp_millis())?;
            }
            note(format_args!("Repaired {}. The old files are in {}", directory.display(), keep.display()));
        }
    }
    Ok(())
}

impl Node {
    fn open(Directories { paths }: Directories) -> Result<Self> {
        let (mut control, mut locks) = (Examination::default(), Vec::new());
        for path in &paths {
            ensure!(
                ["identity", "journal"].iter().any(|name| path.join(name).exists()),
                "{} is not a Spool data directory",
                path.display()
            );
            locks.push(lock(path).with_context(|| format!("cannot use the data directory {}", path.display()))?);
            control.add(path)?;
        }
        Ok(Self { paths, control, _locks: locks })
    }

    fn inspect(&self) -> impl Iterator<Item = Result<Inspection>> {
        let image = self.control.image.as_ref();
        let is_deleted = move |topic| image.is_some_and(|image| image.is_deleted(topic));
        self.paths.iter().map(move |path| Ok(Inspection::open(path, &is_deleted)?))
    }

    fn verify(&self) -> Result<Vec<Verdict>> {
        self.inspect().map(|inspection| Ok(inspection?.verify()?)).collect()
    }

    /// Its id, if the metadata does not say.
    fn topic_name(&self, id: Uuid) -> String {
        let topic = self.control.image.as_ref().and_then(|image| image.topic_by_id(id));
        topic.map_or_else(|| id.to_string(), |topic| printable(&topic.name))
    }

    fn partition_name(&self, id: PartitionId) -> String {
        format!("{}-{}", self.topic_name(id.topic), id.partition)
    }
}
