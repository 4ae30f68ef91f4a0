//! Carries an answer from the control thread to a task on a shard.
//!
//! A task's waker that is used on another thread can race with the end of its task. So answers go to one relay task
//! on each shard, which never ends, and the relay wakes the task that waits.

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};

type Delivery = Box<dyn FnOnce() + Send>;

thread_local! {
    static RELAY: mpsc::UnboundedSender<Delivery> = {
        let (sender, deliveries) = mpsc::unbounded::<Delivery>();
        crate::spawn(deliveries.for_each(async |deliver| deliver()));
        sender
    };
}

/// The sending half. Dropping it unanswered cancels the receiver, also by way of the relay.
pub struct Reply<T: Send + 'static> {
    relay: mpsc::UnboundedSender<Delivery>,
    sender: Option<oneshot::Sender<T>>,
}

/// Must be called on a shard.
pub fn channel<T: Send>() -> (Reply<T>, oneshot::Receiver<T>) {
    let (sender, receiver) = oneshot::channel();
    (Reply { relay: RELAY.with(Clone::clone), sender: Some(sender) }, receiver)
}

impl<T: Send> Reply<T> {
    pub fn send(mut self, answer: T) {
        self.on_shard(move |sender| drop(sender.send(answer)));
    }

    fn on_shard(&mut self, finish: impl FnOnce(oneshot::Sender<T>) + Send + 'static) {
        if let Some(sender) = self.sender.take() {
            // This fails only when the shard has stopped, and then nobody waits.
            let _ = self.relay.unbounded_send(Box::new(move || finish(sender)));
        }
    }
}

impl<T: Send> Drop for Reply<T> {
    fn drop(&mut self) {
        self.on_shard(drop);
    }
}
