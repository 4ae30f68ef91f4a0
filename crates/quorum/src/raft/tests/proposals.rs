//! How a change that is proposed gets its answer.

use std::sync::Mutex;

use spool_metadata::Image;

use super::*;
use crate::Controller;
use crate::node::consensus::Consensus;

fn on_shard<T: Send + 'static>(work: impl AsyncFnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
    std::thread::spawn(|| spool_runtime::Executor::new().unwrap().run(work()))
}

#[tokio::test]
async fn a_shard_is_answered_only_after_the_image_is_published() {
    const TASKS: usize = 200;
    let directory = tempfile::tempdir().unwrap();
    let quorum = open(directory.path()).await;
    let settings = Settings::with_overrides(&[]);
    commit(&quorum, Draft::with_brokers(&settings, 1).into_records()).await;
    let (controller, inbox) = Controller::new(quorum.node());
    let published = Arc::new(Mutex::new(quorum.image()));
    let seen = published.clone();
    let shard = on_shard(async move || {
        let tasks = (0..TASKS).map(|number| {
            let (controller, seen, name) = (controller.clone(), seen.clone(), format!("t{number}"));
            let (done, first_id) = futures::channel::oneshot::channel();
            spool_runtime::spawn(async move {
                controller.ensure_topic(&name, 1, [("retention.ms", "1")]).await.unwrap();
                assert!(seen.lock().unwrap().topic(&name).is_some());
                done.send(controller.allocate_producer_ids().await.unwrap().start).unwrap();
            });
            first_id
        });
        futures::future::try_join_all(tasks).await.unwrap()
    });
    let publish = async |image: Arc<Image>| {
        tokio::time::sleep(Duration::from_millis(5)).await;
        *published.lock().unwrap() = image;
    };
    inbox.serve(&quorum, quorum.image(), publish).await;

    let first_ids = std::collections::BTreeSet::from_iter(shard.join().unwrap());
    assert_eq!(first_ids.len(), TASKS);
}

#[tokio::test]
async fn a_stopped_controller_tells_the_client_to_retry() {
    let directory = tempfile::tempdir().unwrap();
    let (controller, _) = Controller::new(open(directory.path()).await.node());
    let shard = on_shard(async move || controller.allocate_producer_ids().await);
    assert!(shard.join().unwrap().unwrap_err().error.is_retriable());
}

#[tokio::test]
async fn an_entry_that_was_drafted_on_an_older_image_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let quorum = open(directory.path()).await;
    let stale = Proposal { base: quorum.version(), records: vec![Record::ClusterId("stale".into())] };
    commit(&quorum, vec![Record::ClusterId("first".into())]).await;
    assert!(matches!(quorum.ask(Ask::Propose(stale.clone())).await, Ok(Answer::Stale(_))));
    assert!(!quorum.raft.client_write(stale).await.unwrap().data);
    quorum.close().await.unwrap();
    assert_eq!(open(directory.path()).await.image().cluster_id, "first");
}
