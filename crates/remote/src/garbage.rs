//! Finds and deletes the objects that no tier names, or ever will.
//!
//! The rules hold for any state that was once committed, however old. So a deposed leader does no harm, and a caller
//! gives readers and backups their time by using a state that it has kept for that long.

use std::collections::BTreeSet;
use std::sync::Arc;

use spool_metadata::RangeName;
use uuid::Uuid;

use crate::bucket::{Bucket, BucketError, Listing, PAGE_OBJECTS};
use crate::names;
use crate::ranges::Ranges;

/// An earlier sweep has left no orphan of this generation that begins before `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Swept {
    generation: u32,
    end: i64,
}

impl Ranges {
    /// `leader_epoch` is the partition's, from the same image as the tier.
    pub(crate) async fn is_garbage(&self, name: &RangeName, leader_epoch: i32) -> Result<bool, BucketError> {
        let tier = &self.tier;
        Ok(match name.generation {
            earlier if earlier < tier.generation => true,
            current if current == tier.generation && name.end <= tier.start => true,
            current if current == tier.generation && name.from < tier.end => {
                self.first(name.from, |_| true).await?.is_none_or(|entry| entry.name != *name)
            }
            // It may be on its way to a commit, unless its leader has been replaced.
            _ => name.leader_epoch < leader_epoch,
        })
    }

    /// Whether a leader of this epoch has begun to upload a generation after the tier's, which no sweep would delete.
    pub async fn has_later_generation(&self, home: Uuid, leader_epoch: i32) -> Result<bool, BucketError> {
        let mut listing = Listing::new(&self.catalog.bucket, self.folder.path(home));
        listing.skip_past(self.folder.before(home, self.tier.generation + 1, 0));
        while let Some(object) = listing.next().await? {
            if self.folder.parse(home, &object.name).is_some_and(|name| name.leader_epoch == leader_epoch) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes the partition's garbage in these homes, and returns how many objects that was.
    pub async fn sweep(&self, homes: &[Uuid], leader_epoch: i32, swept: Swept) -> Result<(usize, Swept), BucketError> {
        let mut deletion = Deletion::new(&self.catalog.bucket);
        for &home in homes {
            let mut listing = Listing::new(&self.catalog.bucket, self.folder.path(home));
            while let Some(object) = listing.next().await? {
                let Some(name) = self.folder.parse(home, &object.name) else { continue };
                if self.is_garbage(&name, leader_epoch).await? {
                    deletion.add(object.name).await?;
                } else if name.generation == swept.generation && (self.tier.start..swept.end).contains(&name.from) {
                    listing.skip_past(self.folder.before(home, swept.generation, swept.end));
                }
            }
        }
        Ok((deletion.finish().await?, Swept { generation: self.tier.generation, end: self.tier.end }))
    }
}

/// Deletes all objects of the topic whose tiers have this `folder`, and returns how many that was.
pub async fn delete_folder(bucket: &Arc<dyn Bucket>, home: Uuid, folder: Uuid) -> Result<usize, BucketError> {
    delete_all(bucket, names::topic_in(home, folder)).await
}

/// Deletes a home's backups, and its topics but for these.
pub async fn delete_other_folders(
    bucket: &Arc<dyn Bucket>,
    home: Uuid,
    kept: &BTreeSet<Uuid>,
) -> Result<usize, BucketError> {
    let mut count = delete_all(bucket, format!("{}/{home}", names::BACKUPS)).await?;
    let mut listing = Listing::new(bucket, names::records_of(home));
    while let Some(object) = listing.next().await? {
        if let Some(folder) = object.name.split('/').nth(2).and_then(|folder| folder.parse().ok()) {
            count += if kept.contains(&folder) { 0 } else { delete_folder(bucket, home, folder).await? };
            listing.skip_past(names::end_of(&names::topic_in(home, folder)));
        }
    }
    Ok(count)
}

async fn delete_all(bucket: &Arc<dyn Bucket>, folder: String) -> Result<usize, BucketError> {
    let (mut listing, mut deletion) = (Listing::new(bucket, folder), Deletion::new(bucket));
    while let Some(object) = listing.next().await? {
        deletion.add(object.name).await?;
    }
    deletion.finish().await
}

/// Deletes a page of objects at a time.
struct Deletion<'a> {
    bucket: &'a Arc<dyn Bucket>,
    names: Vec<String>,
    count: usize,
}

impl<'a> Deletion<'a> {
    fn new(bucket: &'a Arc<dyn Bucket>) -> Self {
        Self { bucket, names: Vec::new(), count: 0 }
    }

    async fn add(&mut self, name: String) -> Result<(), BucketError> {
        self.names.push(name);
        self.count += 1;
        if self.names.len() == PAGE_OBJECTS {
            self.bucket.delete(std::mem::take(&mut self.names)).await?;
        }
        Ok(())
    }

    async fn finish(self) -> Result<usize, BucketError> {
        if !self.names.is_empty() {
            self.bucket.delete(self.names).await?;
        }
        Ok(self.count)
    }
}
