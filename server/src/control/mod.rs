//! The controller: the one place where metadata changes. It runs on the control thread, and shards send it requests.

mod log_store;
mod quorum;
mod reply;
mod state_machine;
pub mod stored;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::sync::mpsc;

pub use self::quorum::Quorum;
use crate::metadata::{Draft, Image, NewTopic, Refusal, Topic, new_public_id};
use crate::settings::Settings;

/// How many waiting requests may share one log entry.
const BATCH_LIMIT: usize = 256;

/// Changes a draft, and returns what answers the requester once the draft is committed.
type Request = Box<dyn FnOnce(&mut Draft) -> Box<dyn FnOnce()> + Send>;

/// A shard's way to change metadata. An answer comes once the change is durable and every shard has the new image.
#[derive(Clone, Debug)]
pub struct Controller {
    /// Bounded by the number of requests that each connection may have in flight.
    requests: mpsc::UnboundedSender<Request>,
}

/// The control thread's end of a [`Controller`].
pub struct Inbox {
    requests: mpsc::UnboundedReceiver<Request>,
}

impl Controller {
    pub fn new() -> (Self, Inbox) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { requests: sender }, Inbox { requests: receiver })
    }

    /// Runs `change` on the newest metadata and commits what it did. An error means that the outcome is unknown.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Draft) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = reply::channel();
        // If the controller has stopped, the request is dropped here, which cancels the answer.
        drop(self.requests.send(Box::new(move |draft| {
            let outcome = change(draft);
            Box::new(move || reply.send(outcome))
        })));
        answer.await.map_err(|_| Refusal::new(ResponseError::RequestTimedOut, "The broker is stopping."))
    }

    /// Runs `change` for each item, in one commit, and returns the outcomes in order.
    pub async fn change_each<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<Result<I, Refusal>>,
        validate_only: bool,
        change: impl Fn(&mut Draft, I) -> Result<T, Refusal> + Send + 'static,
    ) -> Vec<Result<T, Refusal>> {
        if items.iter().all(Result::is_err) {
            return items.into_iter().filter_map(Result::err).map(Err).collect();
        }
        let count = items.len();
        let change_all = move |draft: &mut Draft| items.into_iter().map(|item| change(draft, item?)).collect();
        let outcomes = self.change(move |draft| draft.attempt(validate_only, change_all)).await;
        outcomes.unwrap_or_else(|refusal| (0..count).map(|_| Err(refusal.clone())).collect())
    }

    /// A block of producer ids that no broker has had or will have.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.change(|draft| draft.allocate_producer_ids()).await
    }

    /// Returns the topic, after creating it if there is none of that name.
    pub async fn ensure_topic(
        &self,
        name: &str,
        partitions: i32,
        configs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Arc<Topic>, Refusal> {
        let configs = configs.into_iter().map(|(name, value)| (name.into(), Some(value.into()))).collect();
        let new = NewTopic { partitions, configs, ..NewTopic::with_defaults(name) };
        self.change(|draft| ensure_topic(draft, new)).await?
    }
}

pub fn ensure_topic(draft: &mut Draft, new: NewTopic) -> Result<Arc<Topic>, Refusal> {
    match draft.image().topic(&new.name) {
        Some(topic) => Ok(topic.clone()),
        None => draft.create_topic(new_public_id(), new),
    }
}

impl Inbox {
    /// Serves requests until the metadata log fails or every [`Controller`] is gone.
    pub async fn serve(
        mut self,
        quorum: &Quorum,
        settings: &Settings,
        publish: impl AsyncFn(Arc<Image>),
    ) -> anyhow::Result<()> {
        let mut batch = Vec::new();
        while self.requests.recv_many(&mut batch, BATCH_LIMIT).await > 0 {
            let mut draft = Draft::new(quorum.image(), settings);
            let answers: Vec<_> = batch.drain(..).map(|request| request(&mut draft)).collect();
            let records = draft.into_records();
            if !records.is_empty() {
                quorum.commit(records).await?;
                publish(quorum.image()).await;
            }
            answers.into_iter().for_each(|answer| answer());
        }
        Ok(())
    }
}
