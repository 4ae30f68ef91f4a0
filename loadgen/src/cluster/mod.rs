//! Everything that is asked of the cluster apart from producing and fetching. These calls block.

mod admin;
mod metadata;
mod router;
mod topics;

pub use admin::Admin;
pub use router::{Endpoint, Router, Routes};
pub use topics::{OwnTopics, Topics, topic_names};

pub const CLIENT_ID: &str = "loadgen";
/// The last version whose lengths have a fixed size, so that they can be filled in afterwards.
pub const PRODUCE_VERSION: i16 = 8;
/// Has sessions and zstd, and still names topics.
pub const FETCH_VERSION: i16 = 11;
