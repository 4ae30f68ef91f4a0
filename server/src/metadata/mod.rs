//! Cluster metadata: an immutable image, the records that change it, and the rules for making them. No I/O.

mod config_changes;
mod draft;
mod image;
mod record;
#[cfg(test)]
mod tests;
mod topic_config;

pub use self::config_changes::{ConfigChange, ConfigEdit};
pub use self::draft::{Draft, NewTopic, Refusal, check_topic_name, new_public_id};
pub use self::image::{Configs, Directory, Image, Topic, is_internal_topic};
pub use self::record::{ConfigOwner, Record};
pub use self::topic_config::{ConfigLayer, ConfigSource, TopicConfig};
