//! What one broker does for the whole cluster: it backs the metadata up, and deletes what no partition owns any more.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use spool_config::RemoteSettings;
use spool_metadata::{DeletedTopic, FeatureLevel, Home};
use spool_remote::{Backup, BackupList, BucketError, delete_folder, delete_other_folders};
use spool_runtime::{ThrottledWarning, now, random_uuid, sleep, sleep_until, spawn, timeout, unix_ms};
use uuid::Uuid;

use crate::bucket::Bucket;
use crate::replica::Replicas;

const LONGEST_TICK: Duration = Duration::from_secs(1);
/// The high watermarks only tell a restore how much it has lost, so a broker that is down must not hold the backup up.
const ENDS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Backups {
    replicas: Rc<Replicas>,
    bucket: Bucket,
    settings: RemoteSettings,
    /// When the last backup was taken, or else when the duty came to this broker.
    fresh_at: Cell<Option<Instant>>,
}

/// When a deleted topic's objects may go. An upload that was under way has ended by then.
pub(super) fn kept_until_ms(deleted: &DeletedTopic, settings: &RemoteSettings) -> i64 {
    deleted.deleted_ms.saturating_add(settings.deleted_topic_retention.max(settings.delete_delay).as_millis() as i64)
}

async fn list(bucket: &Bucket, home: Uuid) -> Result<BackupList, BucketError> {
    let store = bucket.catalog.bucket.clone();
    bucket.run(async move { BackupList::of(&store, home).await }).await
}

/// Waits for `delay`, and until no backup names an object that the metadata had let go of before this call.
pub(super) async fn outlast_backups(
    bucket: &Bucket,
    home: Uuid,
    settings: &RemoteSettings,
    delay: Duration,
) -> Result<(), BucketError> {
    let earlier = list(bucket, home).await?;
    sleep(delay).await;
    while !list(bucket, home).await.is_ok_and(|backups| backups.has_replaced(&earlier)) {
        sleep(settings.backup_interval).await;
    }
    Ok(())
}

impl Backups {
    pub fn start(replicas: &Rc<Replicas>, bucket: &Bucket, settings: &RemoteSettings) -> Rc<Self> {
        let (replicas, bucket, settings) = (replicas.clone(), bucket.clone(), settings.clone());
        let this = Rc::new(Self { replicas, bucket, settings, fresh_at: Cell::new(None) });
        spawn(this.clone().keep_backing_up());
        spawn(this.clone().keep_purging());
        this
    }

    pub fn age(&self) -> Option<Duration> {
        self.fresh_at.get().map(spool_runtime::elapsed)
    }

    /// Two brokers may think so for a moment, which does no harm.
    fn has_duty(&self) -> bool {
        let image = self.replicas.image();
        let first = image.brokers().find(|broker| broker.is_active()).map(|broker| broker.id);
        first == Some(self.replicas.settings.node_id) && image.feature_level >= FeatureLevel::V2
    }

    async fn keep_backing_up(self: Rc<Self>) {
        let (warning, interval) = (ThrottledWarning::at_once(), self.settings.backup_interval);
        loop {
            let (began, mut pause) = (now(), interval.min(LONGEST_TICK));
            if self.has_duty() {
                self.fresh_at.update(|known| known.or(Some(began)));
                match self.back_up().await {
                    Ok(()) => {
                        self.fresh_at.set(Some(began));
                        pause = interval;
                    }
                    Err(error) => warning.log(format_args!("cannot back the metadata up for now: {error:#}")),
                }
            } else {
                self.fresh_at.set(None);
            }
            sleep_until(began + pause).await;
        }
    }

    async fn back_up(&self) -> Result<()> {
        let controller = &self.replicas.controller;
        let home = controller.change(|draft| draft.ensure_home()).await??;
        let (earlier, taken_ms) = (list(&self.bucket, home.id).await?, unix_ms());
        // This proves that the image is the newest, so a broker that is cut off cannot write an old one.
        controller.change(|_| ()).await?;
        let image = self.replicas.image();
        let ends =
            timeout(ENDS_TIMEOUT, self.replicas.ends(Vec::from_iter(image.remote.tiers().map(|(id, _)| id)))).await;
        let mut high_watermarks =
            Vec::from_iter(ends.into_iter().flatten().map(|(id, end)| (id.topic, id.partition, end)));
        high_watermarks.sort_unstable();
        let topic_defaults = image.topic_defaults(&self.replicas.settings);
        let backup = Backup { home: home.id, taken_ms, image, topic_defaults, high_watermarks };
        let (store, random) = (self.bucket.catalog.bucket.clone(), random_uuid().as_u64_pair().1);
        Ok(self.bucket.run(async move { backup.write(&store, earlier, random).await }).await?)
    }

    async fn keep_purging(self: Rc<Self>) {
        let (warning, mut has_cleared_homes) = (ThrottledWarning::at_once(), false);
        loop {
            sleep(self.settings.backup_interval).await;
            let Some(home) = self.replicas.image().remote.home().cloned().filter(|_| self.has_duty()) else { continue };
            let purge = async {
                self.purge_deleted_topics(&home).await?;
                if !has_cleared_homes && home.owned().len() > 1 {
                    self.clear_earlier_homes(&home).await?;
                    has_cleared_homes = true;
                }
                anyhow::Ok(())
            };
            if let Err(error) = purge.await {
                warning.log(format_args!("cannot delete the objects of deleted topics for now: {error:#}"));
            }
        }
    }

    async fn purge_deleted_topics(&self, home: &Home) -> Result<()> {
        let image = self.replicas.image();
        let expired = image.remote.deleted_topics().filter(|it| unix_ms() >= kept_until_ms(it, &self.settings));
        let mut purging = Vec::new();
        for topic in Vec::from_iter(expired.map(|deleted| deleted.topic.clone())) {
            let id = topic.id;
            if self.replicas.controller.change(move |draft| draft.begin_purge(id)).await? {
                purging.push(topic);
            }
        }
        if !purging.is_empty() {
            outlast_backups(&self.bucket, home.id, &self.settings, Duration::ZERO).await?;
        }
        for topic in purging {
            let id = topic.id;
            for folder in BTreeSet::from_iter(image.remote.tiers_of(id).map(|(_, tier)| tier.folder)) {
                for home in home.owned() {
                    let store = self.bucket.catalog.bucket.clone();
                    self.bucket.run(async move { delete_folder(&store, home, folder).await }).await?;
                }
            }
            self.replicas.controller.change(move |draft| draft.forget_deleted(id)).await?;
            tracing::info!("the objects of the deleted topic {} have left the bucket", topic.name);
        }
        Ok(())
    }

    /// Deletes what the restore had no use for. No tier can come to name it, since the restore has ended.
    async fn clear_earlier_homes(&self, home: &Home) -> Result<()> {
        let kept = BTreeSet::from_iter(self.replicas.image().remote.tiers().map(|(_, tier)| tier.folder));
        // The earlier cluster's backups are the only ones until this one has written its own.
        outlast_backups(&self.bucket, home.id, &self.settings, Duration::ZERO).await?;
        for earlier in home.owned().into_iter().skip(1) {
            let (store, kept) = (self.bucket.catalog.bucket.clone(), kept.clone());
            self.bucket.run(async move { delete_other_folders(&store, earlier, &kept).await }).await?;
        }
        Ok(())
    }
}
