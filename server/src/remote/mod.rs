//! Tiered storage's work in the background. `docs/internals/tiered-storage.md` gives the design.

mod backups;
pub mod command;
mod lag;
mod leaders;
mod reload;
pub mod restore;
mod retention;
mod sweeper;
mod upload;

use std::rc::Rc;

use spool_metadata::{Image, TierKind};
use spool_runtime::{ShardId, Sharded, spawn};

use self::backups::Backups;
pub use self::lag::Sample;
use self::leaders::Leaders;
use crate::replica::Replicas;

/// A shard's tasks for the bucket. Without tiered storage it has none.
pub struct Remote {
    replicas: Rc<Replicas>,
    leaders: Option<Rc<Leaders>>,
    backups: Option<Rc<Backups>>,
}

impl Remote {
    pub fn start(replicas: &Rc<Replicas>) -> Self {
        let mut remote = Self { replicas: replicas.clone(), leaders: None, backups: None };
        if let Some((reader, settings)) = replicas.bucket.as_ref().zip(replicas.settings.remote.as_ref()) {
            let bucket = &reader.bucket;
            let leaders = Rc::downgrade(remote.leaders.insert(Leaders::start(replicas, bucket, settings)));
            let uploads = move || leaders.upgrade().map(|it| it.uploads()).unwrap_or_default();
            replicas.traffic.uploads.get_or_init(|| Box::new(uploads));
            remote.backups = (replicas.shard_id() == ShardId(0)).then(|| Backups::start(replicas, bucket, settings));
            spawn(sweeper::run(replicas.clone(), bucket.clone(), settings.clone()));
        }
        remote.on_image(&Image::default());
        remote
    }

    pub fn on_image(&self, before: &Image) {
        if self.leaders.is_some() || self.replicas.shard_id() != ShardId(0) {
            return;
        }
        let (image, hosted) = (self.replicas.image(), self.replicas.hosted());
        let configured = |topic: &&std::sync::Arc<spool_metadata::Topic>| {
            before.topic_by_id(topic.id).is_none_or(|old| old.configs != topic.configs)
        };
        let mut topics =
            image.topics_changed_since(before).filter(configured).filter_map(|topic| hosted.topic(topic.id));
        if let Some(tiered) = topics.find(|topic| topic.config.tiering.kind == TierKind::Tiered) {
            tracing::error!(
                "the topic {} is tiered, but this broker has no bucket. It will neither upload nor delete that topic's \
                 records, nor serve those in the bucket. Set remote.log.storage.system.enable and spool.remote.url",
                tiered.topic.name
            );
        }
    }
}
