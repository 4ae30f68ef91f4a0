//! A broker's machine: its disk, and the process that may be running on it.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use send_wrapper::SendWrapper;
use spool_config::Settings;
use spool_engine::{PartitionId, SharedDisk, StoreConfig};
use spool_metadata::{Directory, Registration};
use spool_quorum::{Consensus, Lifecycle};
use spool_runtime::Listening;
use spool_runtime::simulation::{Host, Listener, Scheduler};
use spool_testkit::FakeDisk;
use tokio::sync::watch;
use uuid::Uuid;

use super::bucket::FaultyBucket;
use super::quorum::{Metadata, Observer, Quorum, until};
use crate::bucket::Bucket;
use crate::http::metrics::Node;
use crate::node::running::Parts;
use crate::node::storage::Storage;
use crate::replica::{Replica, Replicas};

const KIB: u64 = 1 << 10;
pub const DATA_DIRECTORY: &str = "data";

pub struct Machine {
    pub id: i32,
    scheduler: Rc<Scheduler>,
    quorum: Arc<Quorum>,
    settings: Arc<Settings>,
    bucket: FaultyBucket,
    pub volume: Volume,
    process: Option<Rc<Process>>,
}

/// All that a node has stored.
pub struct Volume {
    pub disk: FakeDisk,
    pub directory_id: Uuid,
    metadata: watch::Sender<Metadata>,
}

struct Process {
    observer: Arc<Observer>,
    /// Filled once the broker serves.
    shards: RefCell<Vec<Rc<Replicas>>>,
    exit: RefCell<Option<Result<()>>>,
}

impl Volume {
    /// In half of them, the segments are on a file system of their own.
    pub fn blank() -> Self {
        let disk = FakeDisk::default();
        disk.mount(Path::new(DATA_DIRECTORY));
        if fastrand::bool() {
            disk.mount(&Path::new(DATA_DIRECTORY).join("topics"));
        }
        Self { disk, directory_id: spool_runtime::random_uuid(), metadata: Default::default() }
    }

    pub fn snapshot(&self) -> Self {
        let metadata = watch::Sender::new(self.metadata.borrow().clone());
        Self { disk: self.disk.snapshot(), directory_id: self.directory_id, metadata }
    }
}

impl Machine {
    pub fn new(scheduler: Rc<Scheduler>, quorum: Arc<Quorum>, settings: Settings, bucket: FaultyBucket) -> Self {
        let (id, settings) = (settings.node_id, Arc::new(settings));
        Self { id, scheduler, quorum, settings, bucket, volume: Volume::blank(), process: None }
    }

    pub fn host(&self) -> Host {
        self.id as Host
    }

    /// Does nothing if it runs.
    pub fn start(&mut self) {
        if self.process.is_some() {
            return;
        }
        tracing::info!("starting broker {}", self.id);
        let observer = Observer::new(self.quorum.clone(), &self.settings, self.volume.metadata.clone());
        let process = Rc::new(Process { observer, shards: RefCell::default(), exit: RefCell::default() });
        let storage = Storage {
            disk: self.volume.disk.clone(),
            config: small_stores(),
            shared_disks: vec![SharedDisk::default()],
            bucket: self
                .settings
                .remote
                .as_ref()
                .map(|it| Bucket::without_threads(Arc::new(self.bucket.clone()), &self.settings, it)),
        };
        let life = process.clone().run(self.settings.clone(), storage, self.volume.directory_id);
        self.process = Some(process.clone());
        self.scheduler.spawn_on(self.host(), async move { drop(process.exit.replace(Some(life.await))) });
    }

    /// As SIGTERM.
    pub fn ask_to_stop(&self) {
        self.process.iter().for_each(|process| process.observer.end(Ok(())));
    }

    /// As SIGKILL.
    pub fn kill(&mut self) {
        self.scheduler.kill(self.host());
        self.process = None;
        self.volume.disk.drop_caches();
    }

    pub fn lose_power(&mut self) {
        self.kill();
        self.volume.disk.lose_power();
    }

    pub fn replace_volume(&mut self, volume: Volume) {
        self.kill();
        self.volume = volume;
    }

    /// How the process ended, if it has done so by itself since the last call.
    pub fn reap(&mut self) -> Option<Result<()>> {
        let exit = self.process.as_ref()?.exit.take()?;
        self.kill();
        Some(exit)
    }

    /// Whether it is unfenced, has not been asked to stop, and knows the newest metadata.
    pub fn serves(&self) -> bool {
        let newest = self.quorum.metadata();
        self.process.as_ref().is_some_and(|process| {
            let shards = process.shards.borrow();
            shards.len() == self.settings.cores.len()
                && shards.iter().all(|replicas| Arc::ptr_eq(&replicas.image(), &newest.image))
                && newest.image.broker(self.id).is_some_and(|broker| broker.is_active())
                && process.observer.ending.borrow().is_none()
        })
    }

    pub fn replica(&self, id: PartitionId) -> Option<Replica> {
        self.process.as_ref()?.shards.borrow().iter().find_map(|replicas| replicas.hosted().log(id).cloned())
    }
}

impl Process {
    async fn run(self: Rc<Self>, settings: Arc<Settings>, storage: Storage, directory_id: Uuid) -> Result<()> {
        let observer = &self.observer;
        let last_broker_epoch = Some(observer.image().broker_epoch(settings.node_id));
        observer.catch_up().await;
        let directories = vec![Directory { id: directory_id, path: DATA_DIRECTORY.into() }];
        let registration = Registration::new(&settings, "simulated", directory_id, directories);
        let lifecycle = Lifecycle::begin(observer, Registration { last_broker_epoch, ..registration }).await?;
        let on_serving = |node: Node| {
            for mailbox in node.shards {
                let process = SendWrapper::new(self.clone());
                mailbox.post(move |server| process.shards.borrow_mut().push(server.api.replicas.clone()));
            }
        };
        let end = async {
            until(&observer.ending, Option::is_some).await;
            observer.ending.borrow().clone().unwrap_or(Ok(())).map_err(|reason| anyhow!(reason))
        };
        let parts = Parts { settings, storage, listeners: vec![Listening::Simulated(Listener::bind())] };
        parts.run(observer, &lifecycle, on_serving, end).await
    }
}

/// So small that a few records reach every limit. A batch of 4 KiB goes past the journal.
fn small_stores() -> StoreConfig {
    StoreConfig {
        journal_bytes: 256 * KIB,
        checkpoint_journal_bytes: 96 * KIB,
        checkpoint_appended_bytes: 256 * KIB,
        bypass_bytes: 4 * KIB,
        write_behind_bytes: 8 * KIB,
        tail_cache_bytes: 4 * KIB,
        index_interval_bytes: KIB,
        open_files: 4,
        separate_syncs: 2,
        ..StoreConfig::default()
    }
}
