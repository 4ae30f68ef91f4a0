//! `spool remote`: looks at a bucket with a broker's settings. It needs no cluster, and changes nothing.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use spool_config::{Settings, Sources};
use spool_metadata::Topic;
use spool_remote::{Backup, BucketError, Catalog, Verified};
use spool_runtime::unix_ms;
use spool_text::output::{Output, Table, counted, joined, printable, size};
use spool_text::units::format_age;
use uuid::Uuid;

const CONCURRENT_PARTITIONS: usize = 8;
const INDEX_CACHE_BYTES: usize = 64 << 20;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Check that every record in the bucket can be read, as a restore would find it. It fails if one cannot
    #[command(after_help = "Examples:
  spool remote verify /etc/spool/server.properties
  spool remote verify /etc/spool/server.properties --quick --topic orders")]
    Verify(Arguments),
}

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Only the backup with this id [default: that of every cluster]
    #[arg(long, value_name = "ID")]
    from: Option<Uuid>,
    /// Only this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Read the indexes and check each object's size, but download no records
    #[arg(long)]
    quick: bool,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Checked {
    id: Uuid,
    cluster_id: String,
    taken_ms: i64,
    topics: Vec<CheckedTopic>,
    /// Each names its object.
    faults: Vec<String>,
}

#[derive(Serialize)]
struct CheckedTopic {
    name: String,
    offsets: i64,
    ranges: u64,
    bytes: u64,
    unused_objects: u64,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Verify(arguments) = self;
        let settings = Settings::load(&arguments.sources)?.0.remote;
        let settings = settings.context("these settings name no bucket; give a broker's server.properties")?;
        let catalog = Catalog::new(spool_remote::open(&settings)?, INDEX_CACHE_BYTES);
        let all = block_on(async {
            let mut homes = Backup::homes(&catalog.bucket).await?;
            homes.retain(|home| arguments.from.is_none_or(|from| from == *home));
            ensure!(
                !homes.is_empty(),
                "{} has no {}backup",
                settings.url,
                if arguments.from.is_some() { "such " } else { "" }
            );
            stream::iter(homes).then(|home| verify(&catalog, home, &arguments)).try_collect::<Vec<_>>().await
        })??;
        let output = if arguments.json { Output::Json } else { Output::Text };
        output.print(&all, joined(all.iter().map(Checked::describe), "\n"))?;
        let faults: usize = all.iter().map(|checked| checked.faults.len()).sum();
        ensure!(faults == 0, "{} cannot be read", counted(faults, "object"));
        if let Some(name) = &arguments.topic {
            ensure!(all.iter().any(|checked| !checked.topics.is_empty()), "the bucket has nothing of a topic {name}");
        }
        Ok(())
    }
}

/// Runs requests to a bucket in a process that is no broker.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name that is still being looked up must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcome)
}

async fn verify(catalog: &Catalog, home: Uuid, arguments: &Arguments) -> Result<Checked> {
    let mut checked = Checked { id: home, ..Checked::default() };
    let backup = match Backup::newest(&catalog.bucket, home).await {
        Ok((backup, faults)) => {
            checked.faults.extend(faults.iter().map(ToString::to_string));
            backup
        }
        Err(fault) if fault.is_damage() => return Ok(Checked { faults: vec![fault.to_string()], ..checked }),
        Err(error) => return Err(error.into()),
    };
    (checked.cluster_id, checked.taken_ms) = (backup.image.cluster_id.clone(), backup.taken_ms);
    let topics = backup.image.topics().filter(|it| arguments.topic.as_ref().is_none_or(|name| *name == it.name));
    let partitions = topics.flat_map(|topic| (0..topic.partitions.len() as i32).map(move |number| (topic, number)));
    let backup = &backup;
    let check = async |(topic, partition)| {
        verify_partition(catalog, backup, topic, partition, !arguments.quick).await.map(|it| (topic, partition, it))
    };
    let mut outcomes = stream::iter(partitions).map(check).buffered(CONCURRENT_PARTITIONS);
    while let Some((topic, partition, outcome)) = outcomes.try_next().await? {
        let Some((offsets, verified)) = outcome else { continue };
        let name = &topic.name;
        if checked.topics.last().is_none_or(|last| last.name != *name) {
            checked.topics.push(CheckedTopic {
                name: name.clone(),
                offsets: 0,
                ranges: 0,
                bytes: 0,
                unused_objects: 0,
            });
        }
        let total = checked.topics.last_mut().expect("it has just been added");
        total.offsets += offsets;
        total.ranges += verified.ranges;
        total.bytes += verified.bytes;
        total.unused_objects += verified.unused_objects;
        let faults =
            verified.faults.iter().map(|(end, fault)| format!("{name}-{partition}, before offset {end}: {fault}"));
        checked.faults.extend(faults);
    }
    Ok(checked)
}

/// Also gives the number of its offsets. `None` if the bucket has nothing of it.
async fn verify_partition(
    catalog: &Catalog,
    backup: &Backup,
    topic: &Arc<Topic>,
    partition: i32,
    reads_records: bool,
) -> Result<Option<(i64, Verified)>, BucketError> {
    let Some(tier) = catalog.survey(backup, topic, partition).await?.map(Arc::new) else { return Ok(None) };
    let leader_epoch = topic.partitions[partition as usize].leader_epoch;
    let mut verified = catalog.ranges(partition, tier.clone()).verify(backup.home, leader_epoch, reads_records).await?;
    if !verified.faults.is_empty() {
        // A running cluster may have let go of those objects while they were being checked.
        let (later, _) = Backup::newest(&catalog.bucket, backup.home).await?;
        let is_gone = |end: i64| match later.tier(topic, partition) {
            Some(now) => now.generation > tier.generation || now.start >= end,
            None => later.image.topic_by_id(topic.id).is_none(),
        };
        verified.faults.retain(|(end, _)| !is_gone(*end));
    }
    Ok(Some((tier.end - tier.start, verified)))
}

impl Checked {
    fn describe(&self) -> String {
        let age = format_age((unix_ms() - self.taken_ms).max(0) as u64);
        let mut text = match self.taken_ms {
            0 => format!("Backup {}\n", self.id),
            _ => format!("Backup {} of the cluster {}, taken {age} ago\n", self.id, printable(&self.cluster_id)),
        };
        let rows = self.topics.iter().map(|it| {
            [
                it.name.clone(),
                it.offsets.to_string(),
                it.ranges.to_string(),
                size(it.bytes as i64),
                it.unused_objects.to_string(),
            ]
        });
        if !self.topics.is_empty() {
            text += &Table::new(["TOPIC", ">OFFSETS", ">RANGES", ">SIZE", ">UNUSED OBJECTS"], rows).to_string();
        }
        let faults = String::from_iter(self.faults.iter().map(|fault| format!("FAULT: {}\n", printable(fault))));
        text + if faults.is_empty() { "No fault was found.\n" } else { &faults }
    }
}
