//! Applies committed entries to the image, and keeps its snapshot.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use serde::{Deserialize, Serialize};
use spool_metadata::Image;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::disk::{BlockingFiles, when_there_is_room};
use super::log_writer::LogWriter;
use super::two_copies;
use crate::types::{Contents, Proposal, RaftId, Types, Version};

pub(crate) const KIND: &str = "metadata-snapshot";

/// The state that results from the committed entries.
#[derive(Clone, Debug, Default)]
pub(crate) struct Applied {
    pub version: Version,
    pub image: Arc<Image>,
    /// Every node that has been a voter, so that one which an operator removed is not promoted as if it were new.
    pub ever_voters: BTreeSet<RaftId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotFile {
    pub applied: SnapshotMetaOf<Types>,
    pub contents: Contents,
}

impl From<SnapshotFile> for SnapshotOf<Types, Contents> {
    fn from(file: SnapshotFile) -> Self {
        Snapshot { meta: file.applied, snapshot: file.contents }
    }
}

struct SnapshotStore {
    disk: Arc<dyn BlockingFiles>,
    path: PathBuf,
    /// The last entry in the file. A snapshot being built can be overtaken by one from the leader.
    saved: Mutex<Option<LogIdOf<Types>>>,
}

impl SnapshotStore {
    fn read(&self) -> io::Result<Option<SnapshotFile>> {
        // A read repairs a copy that differs from the other, so it must not overlap a save.
        let _saved = self.saved.lock().expect("no panic while a snapshot is saved");
        two_copies::read_one(&*self.disk, &self.path, KIND)
    }

    async fn save(self: Arc<Self>, file: SnapshotFile) -> io::Result<SnapshotFile> {
        let save = move || {
            let mut saved = self.saved.lock().expect("no panic while a snapshot is saved");
            if *saved <= file.applied.last_log_id {
                when_there_is_room(|| two_copies::replace(&*self.disk, &self.path, KIND, &file))?;
                *saved = file.applied.last_log_id;
            }
            Ok(file)
        };
        spawn_blocking(save).await?
    }
}

/// Lives in memory. A start loads the snapshot, and Raft then applies the log that follows it.
pub(crate) struct StateMachine {
    snapshots: Arc<SnapshotStore>,
    log: LogWriter,
    position: SnapshotMetaOf<Types>,
    applied: watch::Sender<Applied>,
}

impl StateMachine {
    pub fn open(disk: Arc<dyn BlockingFiles>, directory: &Path, log: LogWriter) -> io::Result<Self> {
        let snapshots = Arc::new(SnapshotStore { disk, path: directory.join("snapshot"), saved: Mutex::default() });
        let mut machine = Self { snapshots, log, position: Default::default(), applied: Default::default() };
        if let Some(file) = machine.snapshots.read()? {
            machine.load(file);
        }
        Ok(machine)
    }

    pub fn subscribe(&self) -> watch::Receiver<Applied> {
        self.applied.subscribe()
    }

    fn load(&mut self, file: SnapshotFile) {
        self.position = file.applied;
        let Contents { version, records, ever_voters } = file.contents;
        self.applied.send_replace(Applied { version, image: Arc::new(records.into_iter().collect()), ever_voters });
    }

    fn accept(&self, index: u64, proposal: Proposal) -> bool {
        self.applied.send_if_modified(|applied| {
            if proposal.base != applied.version {
                return false;
            }
            let image = Arc::make_mut(&mut applied.image);
            proposal.records.into_iter().for_each(|record| image.apply(record));
            applied.version = index;
            true
        })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Contents;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.position.last_log_id, self.position.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        // Once the commit is durable, no restart shows an older image than one that was acted on.
        self.log.flushed().await?;
        while let Some((entry, responder)) = entries.try_next().await? {
            self.position.last_log_id = Some(entry.log_id);
            let accepted = match entry.payload {
                EntryPayload::Blank => true,
                EntryPayload::Normal(proposal) => self.accept(entry.log_id.index, proposal),
                EntryPayload::Membership(members) => {
                    self.applied.send_modify(|applied| applied.ever_voters.extend(members.voter_ids()));
                    self.position.last_membership = StoredMembership::new(Some(entry.log_id), members);
                    true
                }
            };
            if let Some(responder) = responder {
                responder.send(accepted);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let applied = self.applied.borrow().clone();
        SnapshotBuilder { snapshots: self.snapshots.clone(), position: self.position.clone(), applied }
    }

    async fn install_snapshot(&mut self, position: &SnapshotMetaOf<Types>, contents: Contents) -> io::Result<()> {
        let file = self.snapshots.clone().save(SnapshotFile { applied: position.clone(), contents }).await?;
        self.load(file);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Contents>>> {
        let snapshots = self.snapshots.clone();
        Ok(spawn_blocking(move || snapshots.read()).await??.map(Snapshot::from))
    }
}

pub(crate) struct SnapshotBuilder {
    snapshots: Arc<SnapshotStore>,
    position: SnapshotMetaOf<Types>,
    applied: Applied,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Contents;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Contents>> {
        let Applied { version, image, ever_voters } = self.applied.clone();
        let contents = Contents { version, records: image.to_records(), ever_voters };
        Ok(self.snapshots.clone().save(SnapshotFile { applied: self.position.clone(), contents }).await?.into())
    }
}
