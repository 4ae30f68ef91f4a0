//! What the log and the snapshot keep from one start to the next.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use spool_metadata::NewTopic;
use tempfile::TempDir;

use super::*;
use crate::node::consensus::Consensus;
use crate::raft::quorum::ENTRIES_PER_SNAPSHOT;
use crate::storage::log_store::LogStore;
use crate::storage::state_machine::StateMachine;
use crate::storage::{log_file, two_copies};
use crate::types::Types;
use crate::{RealFiles, ensure_topic};

struct FreshStores;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for FreshStores {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let directory = tempfile::tempdir().unwrap();
        let log = LogStore::open(Arc::new(RealFiles), directory.path()).unwrap();
        let machine = StateMachine::open(Arc::new(RealFiles), directory.path(), log.writer()).unwrap();
        Ok((directory, log, machine))
    }
}

async fn create(quorum: &Arc<Quorum>, name: &str) {
    let settings = Settings::with_overrides(&[]);
    let mut draft = Draft::new(quorum.image(), &settings);
    draft.add_broker(1);
    ensure_topic(&mut draft, NewTopic::with_defaults(name)).unwrap();
    commit(quorum, draft.into_records()).await;
}

fn names(quorum: &Quorum) -> Vec<String> {
    quorum.image().topics().map(|topic| topic.name.clone()).collect()
}

fn write_both(path: &Path, bytes: &[u8]) {
    two_copies::both(path).iter().for_each(|copy| std::fs::write(copy, bytes).unwrap());
}

/// A snapshot is taken, and the log shortened, some time after the commit that makes it due.
async fn wait_for_log(directory: &Path, is_shortened: impl Fn(&str) -> bool) {
    let wait = async {
        while !is_shortened(&String::from_utf8_lossy(&std::fs::read(directory.join("log")).unwrap())) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the log is shortened");
}

#[tokio::test]
async fn the_stores_pass_openrafts_conformance_suite() {
    Suite::test_all(FreshStores).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_shortens_the_log_and_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let quorum = open(directory.path()).await;
    create(&quorum, "before").await;
    for id in 0..ENTRIES_PER_SNAPSHOT + 20 {
        commit(&quorum, vec![Record::NextProducerId(id as i64)]).await;
    }
    create(&quorum, "after").await;
    wait_for_log(directory.path(), |log| !log.contains("before")).await;
    let image = quorum.image();
    quorum.close().await.unwrap();

    let read = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(read("snapshot").contains("before") && !read("log").contains("before"));
    let quorum = open(directory.path()).await;
    assert_eq!(quorum.image(), image);
    quorum.close().await.unwrap();

    for name in ["log", "snapshot"] {
        let path = directory.path().join(name);
        let bytes = std::fs::read(&path).unwrap();
        two_copies::both(&path).iter().for_each(|copy| std::fs::remove_file(copy).unwrap());
        let outcome = try_open(directory.path(), Uuid::max(), &Settings::with_overrides(&[])).await;
        assert!(outcome.is_err(), "started without the {name}");
        write_both(&path, &bytes);
    }
}

#[tokio::test]
async fn a_log_of_few_but_large_entries_is_shortened_too() {
    let (directory, mut settings) = (tempfile::tempdir().unwrap(), Settings::with_overrides(&[]));
    settings.memory.partition_bytes = 400_000;
    let quorum = try_open(directory.path(), Uuid::max(), &settings).await.unwrap();
    for digit in 0..10 {
        commit(&quorum, vec![Record::ClusterId(digit.to_string().repeat(50_000))]).await;
    }
    wait_for_log(directory.path(), |log| log.len() <= 100_000).await;
    quorum.close().await.unwrap();
    assert!(open(directory.path()).await.image().cluster_id == "9".repeat(50_000));
}

#[tokio::test]
async fn a_crash_after_any_write_leaves_a_log_that_starts_and_keeps_what_was_acknowledged() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let quorum = open(directory.path()).await;
    create(&quorum, "first").await;
    let acknowledged_bytes = std::fs::read(&path).unwrap().len();
    create(&quorum, "second").await;
    quorum.close().await.unwrap();

    let whole = std::fs::read(&path).unwrap();
    let line_ends: Vec<_> = (0..whole.len()).filter(|&end| whole[..=end].ends_with(b"]\n")).collect();
    assert_eq!(line_ends.last(), Some(&(whole.len() - 1)));
    for length in line_ends.into_iter().flat_map(|end| [end + 1, whole.len().min(end + 20)]) {
        write_both(&path, &whole[..length]);
        std::fs::remove_file(log_file::note_path(&path)).unwrap();
        let quorum = open(directory.path()).await;
        create(&quorum, "later").await;
        let survivors = names(&quorum);
        assert!(length < acknowledged_bytes || survivors.contains(&"first".into()), "cut at {length}");
        quorum.close().await.unwrap();

        let quorum = open(directory.path()).await;
        assert_eq!(names(&quorum), survivors, "cut at {length}");
        quorum.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_log_that_has_lost_its_end_is_repaired_from_its_other_copy_or_else_refused() {
    let directory = tempfile::tempdir().unwrap();
    let (quorum, path) = (open(directory.path()).await, directory.path().join("log"));
    create(&quorum, "first").await;
    quorum.close().await.unwrap();
    let whole = std::fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 5] ^= 1;
    for bytes in (0..whole.len()).map(|length| &whole[..length]).chain([&flipped[..]]) {
        write_both(&path, bytes);
        let error = LogStore::open(Arc::new(RealFiles), directory.path()).err().unwrap();
        assert!(error.to_string().contains("log: it is damaged at byte "), "{error}");

        let copies = two_copies::both(&path);
        std::fs::write(&copies[bytes.len() % 2], &whole).unwrap();
        LogStore::open(Arc::new(RealFiles), directory.path()).unwrap();
        assert!(copies.iter().all(|copy| std::fs::read(copy).unwrap() == whole), "cut at {}", bytes.len());
    }
}

/// These files were written by the first release. Every later one must read them.
#[tokio::test]
async fn files_of_format_1_are_read() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("log"), include_bytes!("../fixtures/log-1")).unwrap();
    std::fs::write(directory.path().join("snapshot"), include_bytes!("../fixtures/snapshot-1")).unwrap();
    let (image, settings) = (open(directory.path()).await.image(), Settings::with_overrides(&[]));

    let topic = image.topic("kept").unwrap();
    let config = image.topic_config(topic, &settings);
    let deletions = image.to_records().into_iter().filter(|record| matches!(record, Record::DeleteTopic(_)));
    assert_eq!((topic.partitions.len(), deletions.count()), (2, 1));
    assert_eq!((config.retention_ms, config.segment_ms, config.delete_retention_ms), (Some(1), 2, 3));
    assert_eq!((image.cluster_id.as_str(), image.directories(1).len()), ("cluster", 1));
    assert_eq!(Draft::new(image, &settings).allocate_producer_ids().start, 7000);
}

#[tokio::test]
async fn a_log_from_another_directory_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    open(directory.path()).await.close().await.unwrap();
    let error = try_open(directory.path(), Uuid::nil(), &Settings::with_overrides(&[])).await.err().unwrap();
    assert!(error.to_string().contains("another broker"), "{error}");
}
