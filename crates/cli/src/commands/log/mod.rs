//! `spool log`: reads and repairs the data directories of a stopped node.

mod dump;
mod repair;
mod report;

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use spool_config::data_directory::lock;
use spool_engine::{Inspection, PartitionId, Verdict};
use spool_quorum::offline::Examination;
use spool_text::output::{Output, printable};
use uuid::Uuid;

use self::report::Report;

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
        #[command(flatten)]
        consent: repair::Consent,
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
    spool_config::data_directory::keep_new_files_private();
    match arguments.action {
        Action::Verify { directories, json } => {
            let node = Node::open(directories)?;
            let report = Report::new(&node, &node.verify()?);
            (if json { Output::Json } else { Output::Text }).print(&report, &report)?;
            ensure!(report.is_clean(), "there is damage. `spool log repair` says what can be done");
            Ok(())
        }
        Action::Dump { directories, choice } => dump::run(&Node::open(directories)?, &choice),
        Action::Repair { directories, consent } => repair::run(&Node::open(directories)?, &consent),
    }
}

impl Node {
    fn open(Directories { paths }: Directories) -> Result<Self> {
        let (mut control, mut locks) = (Examination::default(), Vec::new());
        for path in &paths {
            ensure!(
                ["identity", "journal", "lock"].iter().any(|name| path.join(name).exists()),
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
