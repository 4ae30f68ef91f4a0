//! Examinations of an only voter whose log has been shortened after a snapshot.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use spool_config::Settings;
use spool_metadata::{Draft, Record, Registration};
use tempfile::TempDir;

use super::{Examination, Remedy};
use crate::RealFiles;
use crate::node::consensus::Consensus;
use crate::raft::quorum::Quorum;
use crate::raft::tests::{commit, try_open};
use crate::storage::log_store::LogStore;
use crate::storage::{stored, two_copies};

struct Node {
    directory: TempDir,
    older_snapshot: Vec<u8>,
}

impl Node {
    /// It is broker 1, and any others are down.
    async fn stopped(brokers: i32) -> Self {
        let (directory, settings) = (tempfile::tempdir().unwrap(), Settings::with_overrides(&[]));
        let (id, metadata) = (Registration::sample(1, 0, 0).directory_id, directory.path().join("metadata"));
        two_copies::replace(&RealFiles, &directory.path().join("identity"), "identity", &json!({ "directory_id": id }))
            .unwrap();
        let quorum = try_open(&metadata, id, &settings).await.unwrap();
        commit_and_shorten(&quorum, Draft::with_brokers(&settings, brokers).into_records()).await;
        let older_snapshot = fs::read(metadata.join("snapshot")).unwrap();
        commit_and_shorten(&quorum, vec![Record::NextProducerId(1)]).await;
        quorum.close().await.unwrap();
        Self { directory, older_snapshot }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join("metadata").join(name)
    }

    fn edit_log(&self, edit: impl FnOnce(String) -> String) {
        let text = edit(fs::read_to_string(self.path("log")).unwrap());
        two_copies::both(&self.path("log")).iter().for_each(|copy| fs::write(copy, &text).unwrap());
    }

    fn examine(&self) -> io::Result<Examination> {
        let mut examination = Examination::default();
        examination.add(self.directory.path()).map(|()| examination)
    }
}

async fn commit_and_shorten(quorum: &Arc<Quorum>, records: Vec<Record>) {
    commit(quorum, records).await;
    let (index, wait) = (quorum.version(), quorum.raft.wait(Some(Duration::from_secs(60))));
    quorum.raft.trigger().snapshot().await.unwrap();
    wait.metrics(|now| now.snapshot.is_some_and(|last| last.index >= index), "a snapshot").await.unwrap();
    quorum.raft.trigger().purge_log(index).await.unwrap();
    wait.metrics(|now| now.purged.is_some_and(|last| last.index >= index), "a purge").await.unwrap();
}

#[tokio::test]
async fn a_log_is_not_cut_before_its_first_value() {
    let node = Node::stopped(1).await;
    node.edit_log(|log| log.replacen("Committed", "#########", 1));
    let examination = node.examine().unwrap();
    assert!(examination.needs(Remedy::None) && !examination.needs(Remedy::Truncate));
}

#[tokio::test]
async fn an_intact_line_that_is_not_understood_is_no_damage() {
    let node = Node::stopped(1).await;
    node.edit_log(|log| log + &stored::encode(&["FromALaterRelease"]).unwrap());
    let at_start = LogStore::open(Arc::new(RealFiles), &node.path("")).err();
    for error in [node.examine().err(), at_start] {
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Unsupported));
    }
}

#[tokio::test]
async fn a_broker_that_is_down_still_shares_the_log() {
    for (brokers, is_shared) in [(1, false), (2, true)] {
        let examination = Node::stopped(brokers).await.examine().unwrap();
        assert!(examination.flaws.is_empty() && examination.is_only_voter());
        assert_eq!(examination.is_shared, is_shared);
    }
}

#[tokio::test]
async fn a_snapshot_from_too_old_a_backup_is_reported() {
    let node = Node::stopped(1).await;
    fs::write(node.path("snapshot"), &node.older_snapshot).unwrap();
    let reasons: Vec<_> = node.examine().unwrap().flaws.into_iter().map(|flaw| flaw.reason).collect();
    assert_eq!(reasons, ["it ends before the log starts"]);
}
