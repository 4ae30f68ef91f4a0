//! Everything that is asked of the cluster apart from producing and fetching. These calls block.

mod admin;
mod groups;
mod router;
mod scout;
mod topics;

pub use admin::Admin;
pub use groups::Groups;
pub use router::{Endpoint, Router, Routes};
pub use topics::{OwnTopics, Topics, topic_names};
