//! One run, from set-up to clean-up.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use spool_text::units::format_bytes;

use crate::args::RunArgs;
use crate::client::ProducerReport;
use crate::cluster::Admin;
use crate::driver::{self, Ending, Recorder};
use crate::groups::Groups;
use crate::local::{Placement, evict_open_files, signals, sys};
use crate::measure::{Faults, Ledger};
use crate::progress::Progress;
use crate::result::RunResult;
use crate::site::Site;
use crate::stage::{Reader, Stage};
use crate::traffic::{MAX_RUN_TIME, Spread, Stamp};
use crate::verdict::{self, Findings};
use crate::workload::{Acks, Rate, Workload};

/// Carries out one run and cleans up after it. It writes the `--json` and `--hdr-log` files, but prints no summary.
///
/// Loss, a missed rate and Ctrl-C are reported in the result. A caller that makes several runs should stop at one
/// that is `interrupted`. The scratch broker is the current executable, so this works only in the `loadgen` binary.
pub fn run(args: &RunArgs, progress: Progress) -> anyhow::Result<RunResult> {
    args.validate()?;
    let json_file = args.json.as_deref().filter(|_| !args.json_to_stdout());
    json_file.into_iter().chain(args.hdr_log.as_deref()).try_for_each(check_writable)?;
    signals::catch();
    signals::check()?;
    sys::raise_open_file_limit()?;

    let (site, admin) = Site::prepare(args)?;
    let _confinement = Placement::confine_to(&site.placement.generator)?;
    let result = Run { site: &site, workload: &site.conditions.workload, admin, progress }.measure(args)?;

    let json = serde_json::to_string_pretty(&result)? + "\n";
    if let Some(path) = json_file {
        fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))?;
    } else if args.json_to_stdout() {
        std::io::stdout().write_all(json.as_bytes())?;
    }
    Ok(result)
}

/// Fails before the run instead of after it, and leaves an existing file unchanged.
fn check_writable(path: &Path) -> anyhow::Result<()> {
    let existed = path.symlink_metadata().is_ok();
    let opened = OpenOptions::new().append(true).create(true).open(path);
    opened
        .and_then(|_| if existed { Ok(()) } else { fs::remove_file(path) })
        .with_context(|| format!("cannot write {}", path.display()))
}

struct Run<'a> {
    site: &'a Site,
    workload: &'a Workload,
    admin: Admin,
    progress: Progress,
}

/// Records that were written ahead of the load, and the reader that will drain them.
struct Backlog {
    reader: Arc<Reader>,
    producers: ProducerReport,
}

impl Run<'_> {
    fn measure(&mut self, args: &RunArgs) -> anyhow::Result<RunResult> {
        let (site, workload) = (self.site, self.workload);
        let backlog = (workload.backlog > 0).then(|| self.write_backlog()).transpose()?;
        let (tag, start_offsets) = (Stamp::random_tag(), self.end_offsets()?);
        let new_reader = |_| Reader::new(Ledger::tail(tag, self.writers(), &start_offsets), workload.consumers);
        let tails: Vec<_> = (0..workload.readers).filter(|_| workload.consumers > 0).map(new_reader).collect();
        let groups = match &workload.group {
            Some(name) => {
                self.progress.show(format_args!("forming the consumer group"));
                Some(Groups::form(name, &tails, &site.topics, &start_offsets, &mut self.admin, site.timeout)?)
            }
            None => {
                tails.iter().for_each(|reader| reader.assign_ranges(site.topics.total_partitions()));
                None
            }
        };

        let readers = tails.iter().chain(backlog.as_ref().map(|backlog| &backlog.reader)).cloned().collect();
        let mut recorder = Recorder::new(site, groups.as_ref(), self.progress, args.hdr_log.as_deref())?;
        let stage = Stage::new(site, workload.clone(), tag, readers);
        let outcome = driver::run_stage(&stage, &mut self.admin, Some(&mut recorder))?;
        let totals = recorder.finish(&outcome.timeline)?;
        let group = groups.map(Groups::finish);

        let is_complete = outcome.ending == Ending::Complete;
        let by_reader = tails.iter().map(|reader| reader.ledger.faults(&outcome.producers.written, is_complete));
        let mut faults = by_reader.fold(Faults::default(), |worst, faults| worst.combine(faults, u64::max));
        let mut notes = site.notes.clone();
        if is_complete && site.router.was_disrupted() && !tails.is_empty() {
            let again = self.read_again(tag, &start_offsets, &outcome.producers, &mut notes);
            faults = faults.combine(again, u64::max);
        }
        let backlog = backlog.map(|Backlog { reader, producers }| {
            let found = reader.ledger.faults(&producers.written, reader.ledger.is_finished());
            faults = faults.combine(found, u64::saturating_add);
            (producers.acked_records, reader.ledger.finished_at())
        });
        Ok(verdict::assemble(site, Findings { outcome, totals, faults, backlog, group, notes }))
    }

    fn writers(&self) -> usize {
        Spread::of(self.workload).writers_per_topic()
    }

    fn end_offsets(&mut self) -> anyhow::Result<Vec<i64>> {
        self.admin.retry(|admin| admin.end_offsets(&self.site.topics)).context("cannot list the topic's offsets")
    }

    /// A reader of everything from `from` to the present end of the log.
    fn catch_up_reader(&mut self, tag: u32, from: &[i64]) -> anyhow::Result<Arc<Reader>> {
        let ledger = Ledger::catch_up(tag, self.writers(), from, &self.end_offsets()?);
        let reader = Reader::new(ledger, self.workload.consumers.max(1));
        reader.assign_ranges(self.site.topics.total_partitions());
        Ok(reader)
    }

    /// A stage outside the measurement, which goes as fast as it can for as long as it takes.
    fn untimed(&self) -> Workload {
        Workload { rate: Rate::Max, warmup: Duration::ZERO, duration: MAX_RUN_TIME, ..self.workload.clone() }
    }

    fn write_backlog(&mut self) -> anyhow::Result<Backlog> {
        let workload = self.workload;
        self.progress.show(format_args!("writing a backlog of {}", format_bytes(workload.backlog)));
        let (tag, from) = (Stamp::random_tag(), self.end_offsets()?);
        let mut stage = Stage::new(self.site, Workload { acks: Acks::All, ..self.untimed() }, tag, Vec::new());
        stage.records_per_producer = workload.backlog.div_ceil(workload.size * u64::from(workload.producers));
        let outcome = driver::run_stage(&stage, &mut self.admin, None)?;
        if let Ending::GaveUp(_, reason) = outcome.ending {
            bail!("cannot write the backlog: {reason}");
        }
        let reader = self.catch_up_reader(tag, &from)?;
        self.site.broker_pids.iter().copied().filter(|_| workload.cold).try_for_each(evict_open_files)?;
        Ok(Backlog { reader, producers: outcome.producers })
    }

    /// A broker that restarts can lose records that the readers already have, which only a second reading finds.
    fn read_again(&mut self, tag: u32, from: &[i64], producers: &ProducerReport, notes: &mut Vec<String>) -> Faults {
        self.progress.show(format_args!("a connection broke or a leader moved: reading everything again"));
        let read = self.catch_up_reader(tag, from).and_then(|reader| {
            let stage = Stage::new(self.site, Workload { producers: 0, ..self.untimed() }, tag, vec![reader.clone()]);
            match driver::run_stage(&stage, &mut self.admin, None)?.ending {
                Ending::Complete => Ok(reader.ledger.faults(&producers.written, true)),
                Ending::Interrupted(_) => bail!("interrupted"),
                Ending::GaveUp(_, reason) => bail!(reason),
            }
        });
        let cause = "A connection broke or a leader moved";
        match read {
            Ok(faults) => {
                notes.push(format!("{cause}, so all that the log still retains was read and checked a second time."));
                Faults { unread: 0, ..faults }
            }
            Err(error) => {
                notes.push(format!("{cause}, and the log could not be checked a second time: {error:#}."));
                Faults { unread: producers.acked_records, ..Faults::default() }
            }
        }
    }
}
