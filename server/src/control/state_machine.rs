//! Applies committed entries to the image, and keeps its snapshot.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::quorum::{Records, Types};
use super::stored;
use crate::metadata::Image;

const KIND: &str = "metadata-snapshot";

#[derive(Serialize, Deserialize)]
struct SnapshotFile {
    applied: SnapshotMetaOf<Types>,
    records: Records,
}

impl From<SnapshotFile> for SnapshotOf<Types, Records> {
    fn from(file: SnapshotFile) -> Self {
        Snapshot { meta: file.applied, snapshot: file.records }
    }
}

/// Lives in memory. A start loads the snapshot, and Raft then applies the log that follows it.
pub(super) struct StateMachine {
    snapshot_path: PathBuf,
    applied: SnapshotMetaOf<Types>,
    image: watch::Sender<Arc<Image>>,
}

impl StateMachine {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let snapshot_path = directory.join("snapshot");
        let mut machine = Self { snapshot_path, applied: Default::default(), image: Default::default() };
        if let Some(file) = stored::read_one(&machine.snapshot_path, KIND)? {
            machine.load(file);
        }
        Ok(machine)
    }

    /// Always holds the image with every applied entry in it.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.image.subscribe()
    }

    fn load(&mut self, file: SnapshotFile) {
        self.applied = file.applied;
        self.image.send_replace(Arc::new(file.records.0.into_iter().collect()));
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Records;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Records(records)) => self.image.send_modify(|image| {
                    let image = Arc::make_mut(image);
                    records.into_iter().for_each(|record| image.apply(record));
                }),
                EntryPayload::Membership(members) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let image = self.image.borrow().clone();
        SnapshotBuilder { path: self.snapshot_path.clone(), applied: self.applied.clone(), image }
    }

    async fn install_snapshot(&mut self, applied: &SnapshotMetaOf<Types>, records: Records) -> io::Result<()> {
        let file = SnapshotFile { applied: applied.clone(), records };
        stored::replace(&self.snapshot_path, KIND, &file)?;
        self.load(file);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Records>>> {
        Ok(stored::read_one::<SnapshotFile>(&self.snapshot_path, KIND)?.map(Snapshot::from))
    }
}

pub(super) struct SnapshotBuilder {
    path: PathBuf,
    applied: SnapshotMetaOf<Types>,
    image: Arc<Image>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Records;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Records>> {
        let file = SnapshotFile { applied: self.applied.clone(), records: Records(self.image.to_records()) };
        stored::replace(&self.path, KIND, &file)?;
        Ok(file.into())
    }
}
