//! The one way to wake a shard's task from another thread.
//!
//! A glommio waker that is used on another thread can race with the end of its task. So answers go to one relay task
//! on each shard, which never ends, and the relay wakes the task that waits.

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};

use crate::executor::task::spawn;
use crate::if_simulated;

type Relay = mpsc::UnboundedSender<Box<dyn FnOnce() + Send>>;

thread_local! {
    static RELAY: Relay = {
        let (relay, deliveries): (Relay, _) = mpsc::unbounded();
        spawn(deliveries.for_each(async |deliver| deliver()));
        relay
    };
}

/// Dropping this without sending cancels the receiver, also by way of the relay.
pub struct Sender<T: Send + 'static> {
    relay: Option<Relay>,
    sender: Option<oneshot::Sender<T>>,
}

/// Must be called on the shard that waits.
pub fn channel<T: Send>() -> (Sender<T>, oneshot::Receiver<T>) {
    let (sender, receiver) = oneshot::channel();
    if_simulated!(|_| (Sender { relay: None, sender: Some(sender) }, receiver));
    (Sender { relay: Some(RELAY.with(Clone::clone)), sender: Some(sender) }, receiver)
}

impl<T: Send> Sender<T> {
    pub fn send(mut self, answer: T) {
        self.on_shard(move |sender| drop(sender.send(answer)));
    }

    fn on_shard(&mut self, finish: impl FnOnce(oneshot::Sender<T>) + Send + 'static) {
        match (self.sender.take().filter(|sender| !sender.is_canceled()), &self.relay) {
            // This fails only when the shard has stopped, and then nobody waits.
            (Some(sender), Some(relay)) => drop(relay.unbounded_send(Box::new(move || finish(sender)))),
            (Some(sender), None) => finish(sender),
            (None, _) => {}
        }
    }
}

impl<T: Send> Drop for Sender<T> {
    fn drop(&mut self) {
        self.on_shard(drop);
    }
}
