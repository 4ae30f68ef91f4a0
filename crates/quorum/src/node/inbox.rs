//! The control thread's side of the shards: it takes their requests to the leader, and brings them each new image.

use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use spool_metadata::{Draft, Image, Refusal};
use spool_runtime::control_thread::{timeout, timeout_at};
use spool_runtime::{now, reply};

use super::consensus::Consensus;
use crate::messages::{Answer, Ask, PATIENCE, no_quorum, unexpected};
use crate::types::Proposal;

/// How many waiting changes may share one log entry.
const BATCH_LIMIT: usize = 256;

/// A change that may have to be drafted more than once. Only its last draft counts.
pub(crate) trait Change: Send {
    fn draft(&mut self, draft: &mut Draft);
    fn finish(self: Box<Self>, committed: Result<(), Refusal>);
}

pub(crate) struct Drafting<F, T: Send + 'static> {
    pub change: F,
    pub outcome: Option<T>,
    pub reply: reply::Sender<Result<T, Refusal>>,
}

impl<F: FnOnce(&mut Draft) -> T + Clone + Send, T: Send> Change for Drafting<F, T> {
    fn draft(&mut self, draft: &mut Draft) {
        self.outcome = Some(self.change.clone()(draft));
    }

    fn finish(self: Box<Self>, committed: Result<(), Refusal>) {
        let Self { outcome, reply, .. } = *self;
        reply.send(committed.map(|()| outcome.expect("a committed change was drafted")));
    }
}

pub(crate) type Question = (Ask, reply::Sender<Result<Answer, Refusal>>);

/// The control thread's end of a [`crate::Controller`]. Dropping it tells every waiting shard that the broker is
/// stopping.
pub struct Inbox {
    pub(crate) changes: mpsc::UnboundedReceiver<Box<dyn Change>>,
    pub(crate) questions: mpsc::UnboundedReceiver<Question>,
}

impl Inbox {
    /// Serves until every `Controller` is gone. The shards have `image` already.
    pub async fn serve(self, quorum: &Arc<impl Consensus>, image: Arc<Image>, publish: impl AsyncFn(Arc<Image>)) {
        let changes = self.changes.ready_chunks(BATCH_LIMIT).for_each(async |mut batch| {
            let committed = commit(quorum, &mut batch).await;
            batch.into_iter().for_each(|change| change.finish(committed.clone()));
        });
        let questions =
            self.questions.for_each_concurrent(None, async |(ask, reply)| reply.send(relay(quorum, ask).await));
        tokio::select! {
            biased;
            _ = futures::future::join(changes, questions) => {}
            () = keep_publishing(quorum, image, publish) => {}
        }
    }
}

/// Drafts the changes on this node's image. The leader commits them only if that image is still the newest.
async fn commit(quorum: &Arc<impl Consensus>, batch: &mut [Box<dyn Change>]) -> Result<(), Refusal> {
    let deadline = now() + PATIENCE;
    loop {
        let (base, mut draft) = (quorum.version(), Draft::new(quorum.image(), &quorum.node().settings));
        batch.iter_mut().for_each(|change| change.draft(&mut draft));
        match relay(quorum, Ask::Propose(Proposal { base, records: draft.into_records() })).await? {
            Answer::Done(_) => return Ok(()),
            Answer::Stale(_) if now() > deadline => return Err(no_quorum()),
            Answer::Stale(version) => {
                timeout_at(deadline, quorum.until_applied(version)).await.ok_or_else(no_quorum)?
            }
            other => return Err(unexpected(&other)),
        }
    }
}

/// Sends a request to the leader, and returns once every shard has the image that goes with the response.
async fn relay(quorum: &Arc<impl Consensus>, ask: Ask) -> Result<Answer, Refusal> {
    let answer = quorum.ask(ask).await?;
    let version = match &answer {
        Answer::Done(version) => *version,
        Answer::Decided(decision) => decision.version,
        Answer::Stale(_) | Answer::Status(_) => 0,
    };
    timeout(PATIENCE, quorum.node().until_published(version)).await.map(|()| answer).ok_or_else(no_quorum)
}

async fn keep_publishing(quorum: &Arc<impl Consensus>, mut published: Arc<Image>, publish: impl AsyncFn(Arc<Image>)) {
    loop {
        let (version, image) = (quorum.version(), quorum.image());
        if !Arc::ptr_eq(&image, &published) {
            publish(image.clone()).await;
            published = image;
        }
        quorum.node().published.send_replace(version);
        quorum.until_applied(version + 1).await;
    }
}
