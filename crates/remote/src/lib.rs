//! Tiered storage: the bucket, the objects in it, and what is decided about them.
//!
//! Nothing here knows of shards or logs. `docs/internals/tiered-storage.md` gives the design and the byte layouts.

mod backup;
mod bucket;
mod catalog;
mod cloud;
mod envelope;
#[doc(hidden)]
pub mod fuzzing;
mod garbage;
mod index;
mod memory;
mod names;
mod range;
mod ranges;
pub mod restore;
mod search;
mod survey;
#[cfg(test)]
mod tests;
mod verify;

pub use backup::{Backup, BackupList};
pub use bucket::{Bucket, BucketError, Listed, Listing, PAGE_OBJECTS, Pending};
pub use catalog::Catalog;
pub use cloud::open;
pub use garbage::{Swept, delete_folder, delete_other_folders};
pub use index::{Aborted, Index, OpenTransaction};
pub use memory::MemoryBucket;
pub use names::Folder;
pub use range::{RangeBuilder, Upload};
pub use ranges::{Limits, Ranges};
pub use verify::Verified;
