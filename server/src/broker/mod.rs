//! The shards: one thread per core, each with its own partitions and connections.

mod accept;
mod admit;
mod budget;
mod cleaner;
mod connection;
mod descriptors;
mod fatal;
mod hosted;
mod inbox;
mod intake;
mod mailbox;
mod overtaking;
mod owners;
mod partition;
mod peer;
mod progress;
mod seats;
mod shard;
mod socket;
mod startup;
mod upkeep;

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use futures::channel::oneshot;
use futures::future::select;
use spool_config::Settings;
use spool_engine::Signal;
use spool_metadata::Image;
use spool_quorum::Controller;

pub use self::budget::{Account, Claim};
pub use self::hosted::{Hosted, HostedTopic};
pub use self::intake::Claims;
pub use self::mailbox::{Job, Mailbox, ShardId};
pub use self::partition::{Acks, Partition, Refused, storage_error};
pub use self::peer::{HangUp, Peer};
pub use self::shard::Shard;
pub use self::socket::{Piece, memory_of};

/// Everything acknowledged is durable already, so a stop that hangs on a disk may give up.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Broker {
    publisher: Publisher,
}

/// Hands new metadata to every shard.
#[derive(Clone)]
pub struct Publisher {
    mailboxes: Arc<[Mailbox]>,
}

impl Broker {
    /// Recovers the data directories and starts serving. Each listener comes with its place in the settings.
    pub fn start(
        settings: Arc<Settings>,
        image: Arc<Image>,
        controller: Controller,
        listeners: Vec<(usize, TcpListener)>,
    ) -> anyhow::Result<Self> {
        let mailboxes = startup::start_shards(settings, image, controller)?;
        mailboxes[0].post(move |shard| accept::start(shard, listeners));
        Ok(Self { publisher: Publisher { mailboxes } })
    }

    pub fn mailboxes(&self) -> Vec<Mailbox> {
        self.publisher.mailboxes.to_vec()
    }

    pub fn publisher(&self) -> Publisher {
        self.publisher.clone()
    }

    /// Closes every store, so that the next start has no journal to replay. The threads end with the process.
    pub fn stop(self) -> anyhow::Result<()> {
        let (closed, outcomes) = mpsc::channel();
        for mailbox in self.publisher.mailboxes.iter() {
            let closed = closed.clone();
            mailbox.post(move |shard| {
                let shard = shard.clone();
                spool_runtime::spawn(async move { drop(closed.send(shard.close().await)) });
            });
        }
        for _ in self.publisher.mailboxes.iter() {
            outcomes.recv_timeout(STOP_TIMEOUT).context("a disk did not finish its writes in time")??;
        }
        Ok(())
    }
}

impl Publisher {
    /// Completes when every shard uses `image`.
    pub async fn publish(&self, image: Arc<Image>) {
        self.on_every_shard(move |shard| shard.apply_image(image)).await;
    }

    /// Completes when every shard has answered.
    pub async fn ping(&self) {
        self.on_every_shard(|_| ()).await;
    }

    async fn on_every_shard(&self, work: impl FnOnce(&Rc<Shard>) + Clone + Send + 'static) {
        let applied = self.mailboxes.iter().map(|mailbox| {
            let (work, (done, applied)) = (work.clone(), oneshot::channel());
            mailbox.post(move |shard| {
                work(shard);
                done.send(()).ok();
            });
            applied
        });
        futures::future::join_all(applied).await;
    }
}

/// Waits for the signal, but no longer than `time`.
pub async fn sleep_or(signal: &Signal, time: Duration) {
    select(signal.wait(), spool_runtime::sleep(time)).await;
}

/// Milliseconds since the Unix epoch.
pub fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}
