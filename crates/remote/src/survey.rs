//! Finds what was uploaded after a backup was taken.

use std::collections::BTreeSet;
use std::sync::Arc;

use spool_metadata::{RangeName, Tier, TierKind, Topic};

use crate::backup::Backup;
use crate::bucket::{BucketError, Listing};
use crate::catalog::Catalog;
use crate::names::Folder;

impl Catalog {
    /// The partition's tier with all that the bucket has of it, or `None` if it has nothing.
    ///
    /// The last upload may never have been committed. Its records were, so it is as good as one that was.
    pub async fn survey(&self, backup: &Backup, topic: &Topic, partition: i32) -> Result<Option<Tier>, BucketError> {
        let known = backup.tier(topic, partition).filter(|tier| tier.kind == backup.kind_of(topic));
        if backup.kind_of(topic) == TierKind::Off {
            return Ok(None);
        }
        let earlier = backup.tier(topic, partition);
        let folder = Folder { topic: earlier.map_or(topic.id, |tier| tier.folder), partition };
        let mut listing = Listing::new(&self.bucket, folder.path(backup.home));
        if let Some(tier) = earlier {
            listing.skip_past(folder.before(backup.home, tier.generation, tier.end));
        }
        // An earlier leader could commit no more, and an unclean election may have given up its records.
        let leader_epoch = topic.partition(partition).map_or(0, |about| about.leader_epoch);
        let (mut data, mut indexes) = (BTreeSet::new(), Vec::new());
        while let Some(object) = listing.next().await? {
            match folder.parse(backup.home, &object.name).filter(|name| name.leader_epoch >= leader_epoch) {
                Some(name) if object.name == folder.data(&name) => drop(data.insert(name)),
                other => indexes.extend(other),
            }
        }
        indexes.retain(|name| data.contains(name));
        // A later leader knows of every commit, and may have gone on with a generation that an earlier one tried to replace.
        indexes.sort_by_key(|name| (name.leader_epoch, name.generation, name.end));
        let present = BTreeSet::from_iter(indexes.iter().copied());
        for name in indexes.iter().rev() {
            match self.tier_ending_in(folder, name, known, &present).await {
                Ok(Some(tier)) if tier.kind == backup.kind_of(topic) => return Ok(Some(tier)),
                Err(error) if !error.is_damage() => return Err(error),
                _ => {}
            }
        }
        Ok(known.or(earlier).map(|tier| Tier::clone(tier)))
    }

    /// `None` unless the range completes an upload, and all that it lists after `known` is `present`.
    async fn tier_ending_in(
        &self,
        folder: Folder,
        name: &RangeName,
        known: Option<&Arc<Tier>>,
        present: &BTreeSet<RangeName>,
    ) -> Result<Option<Tier>, BucketError> {
        let (index, _) = self.index_and_history(folder, name).await?;
        let known = known.filter(|tier| tier.generation == name.generation);
        let start = known.map_or(index.start, |tier| tier.start.max(index.start));
        let RangeName { generation, end, .. } = *name;
        let tier =
            Tier { kind: index.kind, folder: folder.topic, generation, start, end, bytes: 0, head: Some(index.head()) };
        let ranges = self.ranges(folder.partition, Arc::new(tier.clone()));
        let mut offset = known.map_or(start, |tier| tier.end);
        while let Some(entry) = ranges.first(offset, |_| true).await?.filter(|entry| present.contains(&entry.name)) {
            offset = entry.name.end;
        }
        let Some(first) = ranges.first(start, |_| true).await?.filter(|_| index.is_last_of_upload && offset == end)
        else {
            return Ok(None);
        };
        Ok(Some(Tier { bytes: index.own().bytes_through - first.bytes_before, ..tier }))
    }
}

impl Backup {
    pub fn tier(&self, topic: &Topic, partition: i32) -> Option<&Arc<Tier>> {
        self.image.remote.tier(spool_engine::PartitionId { topic: topic.id, partition })
    }

    /// What the bucket was to the topic, by its settings and its cluster's.
    pub fn kind_of(&self, topic: &Topic) -> TierKind {
        let value = |name: &str| topic.configs.get(name).or(self.topic_defaults.get(name)).map_or("", String::as_str);
        match value("remote.storage.enable") {
            "true" => TierKind::Tiered,
            _ if value("cleanup.policy").contains("compact") => TierKind::Copy,
            _ => TierKind::Off,
        }
    }
}
