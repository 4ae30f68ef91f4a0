//! Messages between shards.
//!
//! Only each shard's one receiving task is ever woken from another thread, since a task's waker that crosses
//! threads can race with the end of its task. Mailboxes need no bound of their own: every message belongs to a request,
//! and connections limit their requests.

use std::rc::Rc;

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::future::{Either, join_all};

use super::Shard;

type Message = Box<dyn FnOnce(&Rc<Shard>) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId(pub(super) usize);

#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Message>);

pub(super) struct Deliveries(mpsc::UnboundedReceiver<Message>);

impl Mailbox {
    pub(super) fn new() -> (Self, Deliveries) {
        let (sender, receiver) = mpsc::unbounded();
        (Self(sender), Deliveries(receiver))
    }

    /// Messages from one thread run in the order of their posting.
    pub fn post(&self, message: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        // A shard goes only with the whole process.
        let _ = self.0.unbounded_send(Box::new(message));
    }
}

impl Deliveries {
    pub async fn run(mut self, shard: &Rc<Shard>) {
        while let Some(message) = self.0.next().await {
            message(shard);
        }
    }
}

/// One item of a request: work for a shard, or an answer that needs none.
pub enum Job<T, R> {
    At(ShardId, T),
    Done(R),
}

impl Shard {
    pub fn mailbox(&self) -> Mailbox {
        self.mailboxes[self.id.0].clone()
    }

    pub fn post_to_all(&self, message: impl FnOnce(&Rc<Shard>) + Clone + Send + 'static) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(message.clone()));
    }

    /// Runs `work` on a shard. `work` itself is called in the order of these calls, whenever its future is awaited.
    pub fn call<R, F, W>(self: &Rc<Self>, target: ShardId, work: W) -> impl Future<Output = R> + use<R, F, W>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
        W: FnOnce(Rc<Shard>) -> F + Send + 'static,
    {
        if target == self.id {
            return Either::Left(work(self.clone()));
        }
        let (home, (answer, answered)) = (self.id, oneshot::channel());
        self.mailboxes[target.0].post(move |shard| {
            let (result, shard) = (work(shard.clone()), shard.clone());
            let reply = async move {
                let result = result.await;
                shard.mailboxes[home.0].post(move |_| drop(answer.send(result)));
            };
            spool_runtime::spawn(reply);
        });
        Either::Right(async move { answered.await.expect("shards end only with the process") })
    }

    /// Sends each shard its jobs in one message, and gives the answers in the order of `jobs`. `work` answers each
    /// item that it is given, in order.
    pub fn scatter<T, R, F, W>(
        self: &Rc<Self>,
        jobs: Vec<Job<T, R>>,
        work: W,
    ) -> impl Future<Output = Vec<R>> + use<T, R, F, W>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: Future<Output = Vec<R>> + 'static,
        W: FnOnce(Rc<Shard>, Vec<T>) -> F + Clone + Send + 'static,
    {
        let (count, mut done) = (jobs.len(), Vec::new());
        let mut shares: Vec<(ShardId, Vec<T>)> = Vec::new();
        let mut share_of = vec![None; self.mailboxes.len()];
        let mut place = |job| match job {
            Job::Done(answer) => {
                done.push(answer);
                None
            }
            Job::At(shard, item) => {
                let nth = *share_of[shard.0].get_or_insert_with(|| {
                    shares.push((shard, Vec::with_capacity(count.div_ceil(self.mailboxes.len()))));
                    shares.len() as u32 - 1
                });
                shares[nth as usize].1.push(item);
                Some(nth)
            }
        };
        let order: Vec<_> = jobs.into_iter().map(&mut place).collect();
        // Other shards start on their shares before this one does its own.
        let own = shares.iter().position(|(shard, _)| *shard == self.id).map(|nth| (nth, shares.remove(nth)));
        let send = |(target, items)| {
            let work = work.clone();
            self.call(target, move |shard| work(shard, items))
        };
        let mut calls: Vec<_> = shares.into_iter().map(send).collect();
        if let Some((nth, share)) = own {
            calls.insert(nth, send(share));
        }
        async move {
            if calls.len() == 1 && done.is_empty() {
                return calls.swap_remove(0).await;
            }
            let mut answers: Vec<_> = join_all(calls).await.into_iter().map(Vec::into_iter).collect();
            let mut done = done.into_iter();
            let next = |share: Option<u32>| share.map_or(&mut done, |nth| &mut answers[nth as usize]).next();
            order.into_iter().map(next).map(|answer| answer.expect("each job is answered")).collect()
        }
    }
}
