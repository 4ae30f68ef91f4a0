//! The cluster's metadata in the bucket.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spool_metadata::{Configs, Image, Record};
use uuid::Uuid;

use crate::bucket::{Bucket, BucketError, Listing};
use crate::envelope::{self, BACKUP};
use crate::names::BACKUPS;

/// The earlier ones are for when the last is damaged.
const KEPT: usize = 3;

pub struct Backup {
    pub home: Uuid,
    pub taken_ms: i64,
    pub image: Arc<Image>,
    /// What a topic without settings got.
    pub topic_defaults: Configs,
    /// Of the partitions that have a tier and had a leader, by topic id and number.
    pub high_watermarks: Vec<(Uuid, i32, i64)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    taken_ms: i64,
    topic_defaults: Configs,
    high_watermarks: Vec<(Uuid, i32, i64)>,
    records: Vec<Record>,
}

/// A home's backups at one moment, each with its number, oldest first.
///
/// A writer lists before it reads the metadata, and takes the next number. So a backup's content is newer than the backup
/// before it, whatever the clocks say and however long a write hangs.
#[derive(PartialEq, Eq)]
pub struct BackupList(Vec<(u64, String)>);

impl BackupList {
    pub async fn of(bucket: &Arc<dyn Bucket>, home: Uuid) -> Result<Self, BucketError> {
        let (mut listing, mut names) = (Listing::new(bucket, format!("{BACKUPS}/{home}")), Vec::new());
        while let Some(object) = listing.next().await? {
            let file = object.name.rsplit('/').next().and_then(|file| file.strip_suffix(".backup"));
            if let Some(number) = file.and_then(|file| file.split_once('-')?.0.parse().ok()) {
                names.push((number, object.name));
            }
        }
        Ok(Self(names))
    }

    /// Whether each backup that is kept knows of all that was committed before `earlier` was listed.
    pub fn has_replaced(&self, earlier: &Self) -> bool {
        // The first one after `earlier` may have been on its way.
        self.next_number() > earlier.next_number() + KEPT as u64
    }

    fn next_number(&self) -> u64 {
        self.0.last().map_or(0, |(number, _)| number + 1)
    }
}

impl Backup {
    /// `earlier` must have been listed before the image was read. Its oldest are deleted.
    pub async fn write(self, bucket: &Arc<dyn Bucket>, earlier: BackupList, random: u64) -> Result<(), BucketError> {
        let Self { home, taken_ms, image, topic_defaults, high_watermarks } = self;
        let stored = Stored { taken_ms, topic_defaults, high_watermarks, records: image.to_backup() };
        let mut object = envelope::stamp(BACKUP);
        envelope::put_section(&mut object, &serde_json::to_vec(&stored).expect("the metadata log holds the same"));
        drop(stored);
        let number = earlier.next_number();
        bucket.put(format!("{BACKUPS}/{home}/{number:020}-{random:016x}.backup"), vec![object.into()]).await?;
        let surplus = Vec::from_iter(earlier.0.into_iter().rev().skip(KEPT - 1).map(|(_, name)| name));
        if surplus.is_empty() { Ok(()) } else { bucket.delete(surplus).await }
    }

    /// The homes that have a backup.
    pub async fn homes(bucket: &Arc<dyn Bucket>) -> Result<Vec<Uuid>, BucketError> {
        let (mut listing, mut homes) = (Listing::new(bucket, BACKUPS.into()), Vec::<Uuid>::new());
        while let Some(object) = listing.next().await? {
            homes.extend(object.name.split('/').nth(1).and_then(|home| home.parse::<Uuid>().ok()));
        }
        homes.dedup();
        Ok(homes)
    }

    /// The home's newest backup that can be read, and what is wrong with any newer one.
    pub async fn newest(bucket: &Arc<dyn Bucket>, home: Uuid) -> Result<(Self, Vec<BucketError>), BucketError> {
        let mut names = BackupList::of(bucket, home).await?;
        loop {
            let mut faults = Vec::new();
            for (_, name) in names.0.iter().rev() {
                match bucket.get(name.clone(), None).await.and_then(|object| Self::decode(&object, home, name)) {
                    Ok(backup) => return Ok((backup, faults)),
                    // A running cluster has replaced it since it was listed.
                    Err(BucketError::Missing { .. }) => {}
                    Err(fault) if fault.is_damage() => faults.push(fault),
                    Err(error) => return Err(error),
                }
            }
            let tried = std::mem::replace(&mut names, BackupList::of(bucket, home).await?);
            if tried == names {
                let none = BucketError::Missing { name: format!("{BACKUPS}/{home}/*.backup") };
                return Err(faults.into_iter().next().unwrap_or(none));
            }
        }
    }

    fn decode(mut input: &[u8], home: Uuid, name: &str) -> Result<Self, BucketError> {
        envelope::take_stamp(&mut input, BACKUP, name)?;
        let stored = serde_json::from_slice(envelope::take_section(&mut input, name)?);
        let Stored { taken_ms, topic_defaults, high_watermarks, records } =
            stored.map_err(|_| BucketError::damaged(name, "it has records that this version does not know"))?;
        Ok(Self { home, taken_ms, image: Arc::new(Image::from_iter(records)), topic_defaults, high_watermarks })
    }
}
