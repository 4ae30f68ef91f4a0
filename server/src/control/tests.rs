use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use uuid::Uuid;

use super::log_store::LogStore;
use super::quorum::{ENTRIES_PER_SNAPSHOT, Types};
use super::state_machine::StateMachine;
use super::*;
use crate::metadata::Record;

struct FreshStores;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for FreshStores {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let directory = tempfile::tempdir().unwrap();
        let (log, machine) = (LogStore::open(directory.path()).unwrap(), StateMachine::open(directory.path()).unwrap());
        Ok((directory, log, machine))
    }
}

/// glommio can miss a wake-up when its preemption timer fires, so this one never does.
fn shard() -> glommio::LocalExecutorBuilder {
    glommio::LocalExecutorBuilder::default().io_memory(0).preempt_timer(Duration::from_secs(3600))
}

async fn open(directory: &Path) -> Quorum {
    Quorum::open(directory, 1, Uuid::max()).await.unwrap()
}

async fn create(quorum: &Quorum, name: &str) {
    let settings = Settings::with_overrides(&[]);
    let mut draft = Draft::new(quorum.image(), &settings);
    draft.add_broker(1);
    ensure_topic(&mut draft, NewTopic::with_defaults(name)).unwrap();
    quorum.commit(draft.into_records()).await.unwrap();
}

fn names(quorum: &Quorum) -> Vec<String> {
    quorum.image().topics().map(|topic| topic.name.clone()).collect()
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
        quorum.commit(vec![Record::NextProducerId(id as i64)]).await.unwrap();
    }
    create(&quorum, "after").await;
    let image = quorum.image();
    quorum.close().await.unwrap();

    let read = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(read("snapshot").contains("before") && !read("log").contains("before"));
    let quorum = open(directory.path()).await;
    assert_eq!(quorum.image(), image);
    quorum.close().await.unwrap();

    for name in ["log", "snapshot"] {
        let (path, aside) = (directory.path().join(name), directory.path().join("aside"));
        std::fs::rename(&path, &aside).unwrap();
        assert!(Quorum::open(directory.path(), 1, Uuid::max()).await.is_err(), "started without the {name}");
        std::fs::rename(&aside, &path).unwrap();
    }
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
    let line_ends = (0..whole.len()).filter(|&end| whole[..=end].ends_with(b"]\n"));
    for length in line_ends.flat_map(|end| [end + 1, whole.len().min(end + 20)]) {
        std::fs::write(&path, &whole[..length]).unwrap();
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

/// These files were written by the first release. Every later one must read them.
#[tokio::test]
async fn files_of_format_1_are_read() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("log"), include_bytes!("fixtures/log-1")).unwrap();
    std::fs::write(directory.path().join("snapshot"), include_bytes!("fixtures/snapshot-1")).unwrap();
    let (image, settings) = (open(directory.path()).await.image(), Settings::with_overrides(&[]));

    let topic = image.topic("kept").unwrap();
    let config = image.topic_config(topic, &settings);
    assert_eq!((topic.ordinal, topic.partitions.len(), image.deleted_topics().len()), (1, 2, 1));
    assert_eq!((config.retention_ms, config.segment_ms, config.delete_retention_ms), (Some(1), 2, 3));
    assert_eq!((image.cluster_id.as_str(), image.directories(1).len()), ("cluster", 1));
    assert_eq!(Draft::new(image, &settings).allocate_producer_ids().start, 7000);
}

#[tokio::test]
async fn a_log_from_another_directory_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    open(directory.path()).await.close().await.unwrap();
    let error = Quorum::open(directory.path(), 1, Uuid::nil()).await.err().unwrap();
    assert!(error.to_string().contains("another broker"), "{error}");
}

#[tokio::test]
async fn a_shard_is_answered_only_after_the_image_is_published() {
    const TASKS: usize = 200;
    let directory = tempfile::tempdir().unwrap();
    let quorum = open(directory.path()).await;
    let settings = Settings::with_overrides(&[]);
    quorum.commit(Draft::with_brokers(&settings, 1).into_records()).await.unwrap();
    let (controller, inbox) = Controller::new();
    let published = Arc::new(AtomicUsize::new(0));
    let seen = published.clone();
    let shard = shard().spawn(async move || {
        let tasks = (0..TASKS).map(|number| {
            let (controller, seen) = (controller.clone(), seen.clone());
            glommio::spawn_local(async move {
                let topic = controller.ensure_topic(&format!("t{number}"), 1, [("retention.ms", "1")]).await.unwrap();
                assert!(seen.load(Ordering::SeqCst) as u64 > topic.ordinal);
                controller.allocate_producer_ids().await.unwrap().start
            })
        });
        futures::future::join_all(tasks).await
    });
    let publish = async |image: Arc<Image>| {
        tokio::time::sleep(Duration::from_millis(5)).await;
        published.store(image.topics().count(), Ordering::SeqCst);
    };
    inbox.serve(&quorum, &Settings::with_overrides(&[]), publish).await.unwrap();

    let first_ids = std::collections::BTreeSet::from_iter(shard.unwrap().join().unwrap());
    assert_eq!(first_ids.len(), TASKS);
}

#[test]
fn a_stopped_controller_tells_the_client_to_retry() {
    let (controller, _) = Controller::new();
    let refusal = shard().make().unwrap().run(controller.allocate_producer_ids()).unwrap_err();
    assert!(refusal.error.is_retriable());
}
