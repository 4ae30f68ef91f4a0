//! Setting up the cluster for a run, and everything about it that the stages share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use spool_auth::ClientSecurity;

use crate::args::RunArgs;
use crate::clock::{Clock, SECOND, micros};
use crate::cluster::{Admin, OwnTopics, Router, Routes, Topics, topic_names};
use crate::disk::{Storage, retention_cap};
use crate::local::scratch::{ScratchBroker, ScratchDirectory};
use crate::local::{Placement, describe_host};
use crate::result::Conditions;
use crate::traffic::KeySpace;

const RETENTION_CHECK_MS: &str = "log.retention.check.interval.ms";
const SCRATCH_RETENTION_CHECK_MS: u64 = 1_000;

/// Dropping this removes whatever the run made.
pub struct Site {
    pub conditions: Conditions,
    pub placement: Placement,
    pub clock: Clock,
    pub topics: Arc<Topics>,
    pub router: Router,
    pub keys: KeySpace,
    pub timeout: Duration,
    pub security: ClientSecurity,
    /// The brokers' processes, if they are on this machine.
    pub broker_pids: Vec<u32>,
    /// What a reader of the result should know about the set-up.
    pub notes: Vec<String>,
    pub scratch: Option<ScratchBroker>,
    _own_topics: OwnTopics,
}

impl Site {
    /// Returns once every partition has a leader.
    pub fn prepare(args: &RunArgs) -> anyhow::Result<(Self, Admin)> {
        let (placement, security) = (Placement::choose(args)?, args.security.load()?);
        let mut broker_settings: BTreeMap<_, _> = args.broker_set.iter().cloned().collect();
        let (scratch, scratch_cap) = match args.brokers.is_empty() {
            true => Some(start_scratch(args, &placement, &mut broker_settings)?).unzip(),
            false => (None, None),
        };
        let bootstrap = scratch.as_ref().map_or(args.brokers.join(","), |scratch| scratch.address.clone());
        let mut admin = Admin::connect(&bootstrap, args.timeout, &security)?;

        let names = topic_names(args);
        let mut args = args.clone();
        let missing = find_missing_topics(&mut args, &names, &mut admin)?;
        args.validate()?;
        let is_new = missing.len() == names.len();
        let cap = scratch_cap.map_or_else(|| retention_cap(&args, admin.storage(), is_new), Ok)?;
        let topic_config: BTreeMap<_, _> = cap.clone().into_iter().chain(args.topic_config.clone()).collect();
        let mut own_topics = OwnTopics::new(admin.client_with_full_timeout()?);
        for name in &missing {
            let created = own_topics.create(name, &args.workload, &topic_config);
            if scratch.is_some() {
                own_topics.disown();
            }
            created?;
        }
        let topics = Arc::new(Topics::new(names, args.workload.partitions));
        let routes = admin.retry(|admin| admin.routes(&topics, &Routes::default()))?;

        let mut notes = Vec::new();
        let mut note = |applies: bool, note: &str| notes.extend(applies.then(|| note.to_owned()));
        note(cfg!(debug_assertions), "This is a debug build: measure with --release.");
        note(placement.is_shared(), "The broker and the generator share a core, so each slows the other.");
        let is_in_memory = scratch.as_ref().is_some_and(|scratch| scratch.directory.is_in_memory());
        note(is_in_memory, "The broker's data is in memory, not on a disk, so nothing here measures durability.");
        note(!cap.is_empty(), "Retention is capped to fit the disk, so the broker may have deleted data meanwhile.");
        note(security.tls.is_some(), "The connections were encrypted with TLS.");
        note(!is_new, "The topic existed, so it keeps its own partitions, replicas and settings, and is not deleted.");

        let broker_count = admin.cluster().brokers().len();
        let is_partial = (1..broker_count).contains(&args.broker_pid.len());
        note(is_partial, "--broker-pid names only some of the brokers, so their cost per record is too low.");

        let conditions = Conditions {
            label: args.label,
            loadgen_version: env!("CARGO_PKG_VERSION").to_owned(),
            workload: args.workload,
            topic_config: if missing.is_empty() { BTreeMap::new() } else { topic_config },
            brokers: args.brokers,
            broker_count: broker_count as u32,
            broker_settings,
            broker_cores: placement.broker.clone(),
            generator_cores: placement.generator.clone(),
            file_system: scratch.as_ref().and_then(|scratch| scratch.directory.file_system.clone()),
            host: describe_host(),
        };
        let site = Self {
            keys: KeySpace::new(&conditions.workload),
            conditions,
            placement,
            clock: Clock::start(),
            topics,
            router: Router::new(routes),
            timeout: args.timeout,
            security,
            broker_pids: scratch.as_ref().map_or(args.broker_pid, |scratch| vec![scratch.pid]),
            notes,
            scratch,
            _own_topics: own_topics,
        };
        Ok((site, admin))
    }

    /// How long a connection may be silent before it is replaced, leaving time to try another broker.
    pub fn request_timeout(&self) -> u64 {
        (micros(self.timeout) / 2).max(SECOND)
    }
}

/// Also returns the retention cap, which is settled first so that a run that cannot fit starts nothing.
fn start_scratch(
    args: &RunArgs,
    placement: &Placement,
    settings: &mut BTreeMap<String, String>,
) -> anyhow::Result<(ScratchBroker, BTreeMap<String, String>)> {
    let directory = ScratchDirectory::create(args.data_dir.as_deref())?;
    let check_ms = settings.get(RETENTION_CHECK_MS).and_then(|ms| ms.parse().ok());
    let check_ms = check_ms.unwrap_or(SCRATCH_RETENTION_CHECK_MS);
    let storage = Storage { free_bytes: directory.free_bytes(), deletion_delay: Duration::from_millis(check_ms) };
    let cap = retention_cap(args, storage, true)?;
    if !cap.is_empty() || args.topic_config.iter().any(|(key, _)| key.starts_with("retention.")) {
        settings.entry(RETENTION_CHECK_MS.to_owned()).or_insert(check_ms.to_string());
    }
    Ok((ScratchBroker::start(directory, &placement.broker, settings, args.timeout)?, cap))
}

/// Returns the topics that are yet to be made. Those that exist decide the number of partitions.
fn find_missing_topics(args: &mut RunArgs, names: &[String], admin: &mut Admin) -> anyhow::Result<Vec<String>> {
    let (mut missing, mut existing) = (Vec::new(), None);
    for name in names {
        let Some(partitions) = admin.partition_count(name)? else {
            missing.push(name.clone());
            continue;
        };
        let (first, expected) = *existing.get_or_insert((name, partitions));
        ensure!(partitions == expected, "{first} has {expected} partitions but {name} has {partitions}");
        args.workload.partitions =
            Some(partitions).filter(|&count| count > 0).context("the topic has no partitions")?;
    }
    Ok(missing)
}
