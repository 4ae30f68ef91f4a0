//! `spool log repair`: decides whether a node may be repaired, and carries that out.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use clap::Args;
use spool_engine::Era;
use spool_quorum::offline::Remedy;
use spool_text::output::{Output, note};
use uuid::Uuid;

use super::Node;
use super::report::Report;

/// All that a node keeps in a data directory. They are moved in this order, so that after a crash
/// halfway the node finds its identity without its metadata, and refuses to start.
const CONTENTS: [&str; 6] = ["metadata", "journal", "topics", "meta.properties", "identity.spare", "identity"];
const COPY_INSTEAD: &str = "Add --copy-again, and the node copies everything from the others at its next start";

#[derive(Debug, Args)]
pub(super) struct Consent {
    /// Make the repair
    #[arg(long)]
    yes: bool,
    /// Repair a member of a cluster, whose other replicas may then be truncated to match it
    #[arg(long)]
    last_copy: bool,
    /// If a repair would give anything up, set all the data aside, so that the node copies it from its cluster
    #[arg(long, conflicts_with = "last_copy")]
    copy_again: bool,
}

pub(super) fn run(node: &Node, consent: &Consent) -> Result<()> {
    let (control, verdicts) = (&node.control, node.verify()?);
    let report = Report::new(node, &verdicts);
    Output::Text.print(&report, &report)?;
    let loses_metadata = control.needs(Remedy::None) || control.needs(Remedy::Truncate);
    if consent.copy_again && (loses_metadata || control.image.is_none() || report.costs_records()) {
        return set_aside(node, consent);
    } else if report.is_clean() {
        return Ok(());
    }
    let instead = if control.is_only_voter() { "Restore its data directories from a backup" } else { COPY_INSTEAD };
    ensure!(
        !control.is_shared || !loses_metadata,
        "nothing was changed: a member of a cluster must not forget a part of its metadata. {instead}"
    );
    ensure!(
        !control.needs(Remedy::None),
        "nothing was changed: restore the files that are beyond repair from a backup first"
    );
    ensure!(control.image.is_some(), "nothing was changed: list all of the node's data directories");
    ensure!(
        !control.is_shared || consent.last_copy || !report.costs_records(),
        "nothing was changed: this node is a member of a cluster, which would trust the repaired logs. Start it, and \
         it copies the partitions that it finds damaged. {instead}. If no other broker has these records, add --last-copy"
    );
    ensure!(consent.yes, "nothing was changed. Add --yes to make the repair");

    let now = Utc::now();
    for (directory, verdict) in node.paths.iter().zip(verdicts) {
        let has_damage = verdict.damage().next().is_some();
        if has_damage || control.flaws.iter().any(|flaw| flaw.path.starts_with(directory)) {
            let keep = create_keep(directory, now)?;
            control.repair(directory, &keep)?;
            if has_damage {
                verdict.repair(&keep, Era::new(Uuid::new_v4().as_u64_pair().1), now.timestamp_millis())?;
            }
            note(format_args!("Repaired {}. The old files are in {}", directory.display(), keep.display()));
        }
    }
    Ok(())
}

/// The node then starts as a new one, unless the controller finds that it had a partition's last copy.
fn set_aside(node: &Node, consent: &Consent) -> Result<()> {
    ensure!(
        !node.control.is_only_voter(),
        "nothing was changed: this node is the only voter, so there is no other to copy from. Leave out --copy-again"
    );
    ensure!(consent.yes, "nothing was changed. Add --yes to set all of this node's data aside");
    let now = Utc::now();
    let keeps = node.paths.iter().map(|directory| create_keep(directory, now)).collect::<Result<Vec<_>>>()?;
    for name in CONTENTS {
        for (directory, keep) in node.paths.iter().zip(&keeps).filter(|(directory, _)| directory.join(name).exists()) {
            let path = directory.join(name);
            fs::rename(&path, keep.join(name))
                .and_then(|()| [keep, directory].into_iter().try_for_each(|parent| File::open(parent)?.sync_all()))
                .with_context(|| format!("cannot move {} into {}", path.display(), keep.display()))?;
        }
    }
    keeps.iter().for_each(|keep| note(format_args!("The old files are in {}", keep.display())));
    note(format_args!("Start the node, and it copies everything from the others"));
    Ok(())
}

fn create_keep(directory: &Path, now: DateTime<Utc>) -> Result<PathBuf> {
    let keep = directory.join(now.format("damaged-%Y%m%dT%H%M%S%.3fZ").to_string());
    // The metadata holds users' credentials.
    let created = DirBuilder::new().mode(0o700).create(&keep).and_then(|()| File::open(directory)?.sync_all());
    created.with_context(|| format!("cannot create {}", keep.display()))?;
    Ok(keep)
}
