//! `spool consume`.

mod printer;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args, value_parser};
use signal_hook::consts::{SIGINT, SIGTERM};
use spool_client::{Consumer, GroupMember, Offsets, Position};
use spool_text::output::note;

use super::position::{Place, choose_partitions, parse_time};
use super::{Common, parse_separator};
use printer::Printer;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const NEW_PARTITION_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("start"))]
#[command(after_help = "Examples:
  spool consume orders                                  follow new records
  spool consume orders --from-beginning --exit-at-end   print all, then stop
  spool consume orders --since 15m --json
  spool consume orders --partition 3 --offset 1200 -n 1
  spool consume orders --group billing --from-beginning")]
pub struct Arguments {
    /// The topic's name
    topic: String,
    /// Start at the oldest record, not the end. With --group, only where the group has no offset
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset
    #[arg(short, long, group = "start", value_parser = value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Start at this age (15m, 2h, 7d), local time ('2030-01-31 14:00') or RFC 3339 time
    #[arg(long, group = "start", value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Read only this partition; may be repeated
    #[arg(short, long, value_name = "NUMBER", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Share the partitions with this consumer group and resume at its offsets, which `spool group seek` moves
    #[arg(short, long, conflicts_with_all = ["offset", "since", "partition"])]
    group: Option<String>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    max_records: Option<u64>,
    /// Stop at the topic's present end instead of waiting for more
    #[arg(short, long)]
    exit_at_end: bool,
    /// Print each record's key and SEPARATOR before its value (\t is a tab)
    #[arg(short, long, value_name = "SEPARATOR", value_parser = parse_separator, conflicts_with = "json")]
    key_separator: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Arguments {
    fn start(&self) -> Place {
        Place::from_options(self.from_beginning, self.offset, self.since)
    }
}

/// Prints what a consumer fetches, until `--max-records` or `--exit-at-end` says to stop.
struct Reader<'a> {
    arguments: &'a Arguments,
    consumer: Consumer,
    printer: Printer,
    records_left: u64,
}

impl<'a> Reader<'a> {
    fn new(arguments: &'a Arguments) -> Result<Self> {
        Ok(Self {
            arguments,
            consumer: Consumer::new(arguments.common.connect()?, &arguments.topic)?,
            printer: Printer::new(arguments.common.output(), arguments.key_separator.clone()),
            records_left: arguments.max_records.unwrap_or(u64::MAX),
        })
    }

    /// Starts on `partitions`, each at its `committed` offset or else at `start`.
    fn assign(&mut self, partitions: &[i32], start: Place, committed: &BTreeMap<i32, i64>) -> Result<()> {
        let (resumed, fresh): (Vec<i32>, Vec<i32>) = partitions.iter().partition(|index| committed.contains_key(index));
        self.consumer.seek(resumed.into_iter().map(|partition| (partition, committed[&partition])));
        self.seek(&fresh, start)?;
        if self.arguments.exit_at_end {
            self.consumer.stop_at_current_end(partitions)?;
        }
        Ok(())
    }

    fn seek(&mut self, partitions: &[i32], place: Place) -> Result<()> {
        let offsets = place.resolve(self.consumer.cluster(), &self.arguments.topic, partitions)?;
        self.consumer.seek(offsets);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.records_left == 0 || (self.arguments.exit_at_end && self.consumer.has_reached_end())
    }

    fn poll(&mut self) -> Result<()> {
        let out_of_range = self.consumer.poll(|partition, record| {
            if self.records_left == 0 {
                return anyhow::Ok(ControlFlow::Break(()));
            }
            self.printer.print(&self.arguments.topic, partition, record)?;
            self.records_left -= 1;
            Ok(ControlFlow::Continue(()))
        })?;
        for (partition, offset) in out_of_range {
            self.seek(&[partition], Place::Offset(offset))?;
        }
        Ok(self.printer.flush()?)
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut reader = Reader::new(&arguments)?;
    let Some(group) = &arguments.group else {
        let outcome = read_alone(&arguments, &mut reader);
        return outcome.with_context(|| format!("cannot read the topic {:?}", arguments.topic));
    };

    let mut member = GroupMember::new(arguments.common.connect()?, group, &[&arguments.topic]);
    let interrupted = watch_signals()?;
    let outcome = read_in_group(&arguments, &mut reader, &mut member, &interrupted);
    // If this fails, the coordinator removes the member when its session times out.
    let _ = member.leave();
    outcome.with_context(|| format!("cannot read in the group {group:?}"))
}

fn read_alone(arguments: &Arguments, reader: &mut Reader) -> Result<()> {
    let partitions = choose_partitions(reader.consumer.topic(), &arguments.partition)?;
    reader.assign(&partitions, arguments.start(), &BTreeMap::new())?;
    let follows_new_partitions = arguments.partition.is_empty() && !arguments.exit_at_end;
    let mut looked = Instant::now();
    while !reader.is_done() {
        reader.poll()?;
        if follows_new_partitions && looked.elapsed() >= NEW_PARTITION_INTERVAL {
            let new: Vec<i32> =
                reader.consumer.refresh_topic()?.partition_numbers().skip(reader.consumer.positions().len()).collect();
            reader.assign(&new, Place::At(Position::Earliest), &BTreeMap::new())?;
            looked = Instant::now();
        }
    }
    Ok(())
}

/// Commits only what has been printed, so after a failure records may be repeated but are never skipped.
fn read_in_group(
    arguments: &Arguments,
    reader: &mut Reader,
    member: &mut GroupMember,
    interrupted: &AtomicBool,
) -> Result<()> {
    let topic = &arguments.topic;
    let stops = |reader: &Reader| reader.is_done() || interrupted.load(Ordering::Relaxed);
    loop {
        let partitions = member.join()?.remove(topic).unwrap_or_default();
        let mut committed = member.committed()?.remove(topic).unwrap_or_default();
        reader.consumer.unassign_all();
        reader.consumer.refresh_topic()?;
        reader.assign(&partitions, arguments.start(), &committed)?;

        let mut commit = |member: &mut GroupMember, reader: &Reader| -> Result<bool> {
            let mut moved = reader.consumer.positions().clone();
            moved.retain(|partition, offset| committed.get(partition) != Some(offset));
            let accepted = moved.is_empty() || member.commit(&Offsets::from([(topic.clone(), moved.clone())]))?;
            if accepted {
                committed.extend(moved);
            }
            Ok(accepted)
        };
        let mut next_commit = Instant::now();
        while !stops(reader) && member.heartbeat()? {
            if Instant::now() >= next_commit {
                commit(member, reader)?;
                next_commit = Instant::now() + COMMIT_INTERVAL;
            }
            reader.poll()?;
        }
        if !commit(member, reader)? {
            note("The group rebalanced before the last records were committed, so they will be read again.");
        }
        if stops(reader) {
            return Ok(());
        }
    }
}

/// The first signal sets the flag, to leave time for a commit. A second one ends the process.
fn watch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}
