//! The size of ISR below which a partition commits nothing.

use super::feature_level::FeatureLevel;
use super::image::{Image, Topic};
use super::partition::Partition;
use super::record::ConfigOwner;
use super::topic_config::{MIN_ISR, parsed};

/// A topic's `min.insync.replicas`, as one broker sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MinIsr {
    pub(super) configured: Option<usize>,
    /// Leaders and the controller must agree on the rule, so it changes only with the feature level.
    pub(super) level: FeatureLevel,
}

impl MinIsr {
    pub fn of(self, partition: &Partition) -> usize {
        self.among(partition.replicas.len(), partition.adding.len())
    }

    /// Replicas that are being added do not count, or a move to more replicas would stop all writes while it copies.
    fn among(self, replicas: usize, adding: usize) -> usize {
        if self.level < FeatureLevel::V2 {
            return self.configured.unwrap_or(1).min(replicas);
        }
        let established = (replicas - adding).max(1);
        self.configured.unwrap_or(if established >= 3 { 2 } else { 1 }).min(established)
    }
}

impl Image {
    /// The lowest `min.insync.replicas` that any of `replicas` would apply as leader. Their configuration files may
    /// differ, and a replica stays eligible only for as long as no leader can commit without it.
    pub(super) fn least_min_isr(&self, topic: &Topic, replicas: &[i32], adding: usize) -> usize {
        let on_broker = |id: i32| {
            let layers = [&topic.configs, self.configs(ConfigOwner::Broker(id)), self.configs(ConfigOwner::Cluster)];
            let configured = match layers.into_iter().find_map(|configs| configs.get(MIN_ISR)) {
                Some(value) => Some(parsed(value.clone())),
                None => self.broker(id).map(|it| (!it.has_default_min_isr).then_some(it.min_insync_replicas))?,
            };
            Some(MinIsr { configured, level: self.feature_level }.among(replicas.len(), adding))
        };
        replicas.iter().filter_map(|&id| on_broker(id)).min().unwrap_or(1)
    }
}
