//! Starts the shards: they recover the data directories between them, then each opens the logs that it owns.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, bail};
use spool_config::Settings;
use spool_engine::{DiskDebt, Era, Recovered, Recovery, Store, StoreConfig, UringDisk, recover};
use spool_metadata::Image;
use spool_quorum::Controller;
use spool_runtime::Executor;
use uuid::Uuid;

use super::descriptors::Descriptors;
use super::mailbox::{Deliveries, Mailbox, ShardId};
use super::owners::Owners;
use super::{Shard, fatal, unix_ms, upkeep};
use crate::repair_advice::Advice;

/// Logs by data directory.
type Logs = Vec<Vec<Recovered>>;
/// A data directory's place in the settings, and its logs.
type Directory = (usize, Vec<Recovered>);

#[derive(Clone)]
struct Plan {
    settings: Arc<Settings>,
    image: Arc<Image>,
    controller: Controller,
    mailboxes: Arc<[Mailbox]>,
    config: StoreConfig,
    era: Era,
    /// By data directory.
    debts: Vec<DiskDebt>,
}

/// A shard's two meetings with the thread that starts it. Both report what it recovered, which the second time is
/// nothing.
struct Meeting {
    report: mpsc::Sender<Result<Vec<Directory>>>,
    share: mpsc::Receiver<Logs>,
}

pub(super) fn start_shards(
    settings: Arc<Settings>,
    image: Arc<Image>,
    controller: Controller,
) -> Result<Arc<[Mailbox]>> {
    let (mailboxes, deliveries): (Vec<_>, Vec<_>) = settings.cores.iter().map(|_| Mailbox::new()).unzip();
    let (config, debts) = (store_config(&settings, &image), debts(&settings)?);
    let era = Era::new(Uuid::new_v4().as_u64_pair().1);
    let plan = Plan { settings, image, controller, mailboxes: mailboxes.into(), config, era, debts };

    let (report, reports) = mpsc::channel();
    let mut shares = Vec::new();
    for (nth, deliveries) in deliveries.into_iter().enumerate() {
        let (give, share) = mpsc::channel();
        shares.push(give);
        let (plan, meeting) = (plan.clone(), Meeting { report: report.clone(), share });
        let run = move || {
            let _guard = fatal::ExitOnPanic;
            let Settings { cores, pins_cores, .. } = &*plan.settings;
            let executor = if *pins_cores { Executor::on_core(cores[nth]) } else { Executor::new() };
            let executor = executor.map_err(anyhow::Error::from);
            if let Err(error) = executor.and_then(|executor| executor.run(plan.run(ShardId(nth), &meeting, deliveries)))
            {
                meeting.report.send(Err(error)).ok();
            }
        };
        std::thread::Builder::new().name(format!("shard-{nth}")).spawn(run).context("cannot start a thread")?;
    }
    let meet = || reports.iter().take(shares.len()).collect::<Result<Vec<_>>>();
    for (logs, share) in plan.deal(meet()?.into_iter().flatten())?.into_iter().zip(&shares) {
        share.send(logs).ok();
    }
    meet()?;
    Ok(plan.mailboxes)
}

impl Plan {
    async fn run(&self, id: ShardId, meeting: &Meeting, deliveries: Deliveries) -> Result<()> {
        let (settings, mut recovered) = (&self.settings, Vec::new());
        for (nth, root) in settings.log_dirs.iter().enumerate().skip(id.0).step_by(settings.cores.len()) {
            let recovery = Recovery {
                root,
                era: self.era,
                slots: settings.cores.len() as u32,
                now_ms: unix_ms(),
                config: &self.config,
                is_deleted: &|topic| self.image.is_deleted(topic),
                replicas: &|| self.image.replicas_of(settings.node_id).collect(),
            };
            let logs = recover(&UringDisk, recovery).await;
            recovered.push((nth, logs.with_context(|| format!("cannot recover {}", root.display()))?));
        }
        meeting.report.send(Ok(recovered)).ok();

        let mut stores = Vec::new();
        for ((root, debt), logs) in settings.log_dirs.iter().zip(&self.debts).zip(meeting.share.recv()?) {
            let store = Store::open(UringDisk, root, (self.era, id.0 as u32), logs, self.config.clone(), debt.clone());
            stores.push(Rc::new(store.await?));
        }
        for store in stores.clone() {
            spool_runtime::spawn(async move { store.run().await.unwrap_or_else(|error| fatal::die(error)) });
        }
        let shard = Shard::new(id, settings.clone(), self.controller.clone(), self.mailboxes.clone(), stores);
        shard.apply_image(self.image.clone());
        upkeep::start(&shard);
        meeting.report.send(Ok(Vec::new())).ok();
        deliveries.run(&shard).await;
        Ok(())
    }

    /// Gives each log to its owner. A log that the metadata does not know stays on disk as it is, unserved.
    fn deal(&self, recovered: impl Iterator<Item = Directory>) -> Result<Vec<Logs>> {
        let (shards, directories) = (self.settings.cores.len(), &self.settings.log_dirs);
        let mut shares: Vec<Logs> = (0..shards).map(|_| directories.iter().map(|_| Vec::new()).collect()).collect();
        let (mut homes, owners) = (HashMap::new(), Owners::of(&self.image, shards, self.settings.node_id));
        let mut logs: Vec<_> = recovered.flat_map(|(nth, logs)| logs.into_iter().map(move |log| (nth, log))).collect();
        logs.sort_by_key(|(directory, log)| (log.is_presumed(), *directory));
        Advice::new(&self.settings).give_on(logs.iter().filter_map(|(_, log)| log.fault()));
        for (directory, log) in logs {
            let (id, path) = (log.id(), directories[directory].display());
            if log.is_presumed() && homes.contains_key(&id) {
                continue;
            }
            if let Some(other) = homes.insert(id, directory) {
                bail!("partition {id} is in both {} and {path}; remove one of them", directories[other].display());
            }
            match owners.owner(id) {
                Some(owner) => shares[owner.0][directory].push(log),
                None => tracing::warn!("{path} holds partition {id}, which the metadata does not know; leaving it"),
            }
        }
        Ok(shares)
    }
}

fn store_config(settings: &Settings, image: &Image) -> StoreConfig {
    let journal_bytes = settings.memory.journal_bytes as u64;
    StoreConfig {
        journal_bytes,
        checkpoint_journal_bytes: journal_bytes / 3,
        tail_cache_bytes: (settings.memory.tail_cache_bytes / settings.log_dirs.len()) as u64,
        index_cache_bytes: settings.memory.index_bytes,
        open_files: Descriptors::of(settings).open_segments,
        max_producers: settings.limits.producers / settings.log_dirs.len(),
        format_version: image.feature_level.0,
        ..StoreConfig::default()
    }
}

/// Directories on one file system share its free space.
fn debts(settings: &Settings) -> Result<Vec<DiskDebt>> {
    let mut by_device = HashMap::<u64, DiskDebt>::new();
    let debt = |path: &std::path::PathBuf| {
        let about = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(by_device.entry(about.dev()).or_default().clone())
    };
    settings.log_dirs.iter().map(debt).collect()
}
