//! Where a partition's replicas are, and which of them may safely be elected leader.

use serde::{Deserialize, Serialize};
use spool_engine::PartitionId;
use uuid::Uuid;

pub const NO_LEADER: i32 = -1;

/// Every member of `isr` and of `eligible` has every committed record on its disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// A partition's only replica stays its leader while it is fenced, so that a restart changes no partition.
    /// `Image::leader_of` gives the leader that clients are told of.
    pub leader: i32,
    pub leader_epoch: i32,
    /// Raised by every change.
    #[serde(default)]
    pub partition_epoch: i32,
    /// The first is the preferred leader. During a reassignment: the target, then `removing`.
    pub replicas: Vec<i32>,
    /// Empty exactly when there is no leader.
    pub isr: Vec<i32>,
    /// Eligible leader replicas (KIP-966): those that left the ISR after it fell below `min.insync.replicas` and
    /// commits stopped. Latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub eligible: Vec<i32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adding: Vec<i32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<i32>,
    /// The last leader epoch that began by giving up committed records, or 0. Only a log that ends in an earlier epoch
    /// may be truncated below its high watermark.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unclean_epoch: i32,
    /// Set when a replica that was out of the ISR is elected, since it may have missed a DeleteRecords. The leader
    /// raises its log start offset to this.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub least_log_start_offset: i64,
    /// For an internal topic, the brokers that an operator moved the partition off. Automatic growth avoids them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vacated: Vec<i32>,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

/// A leader's proposal, which holds only for the state of the partition that it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    #[serde(with = "PartitionIdFields")]
    pub id: PartitionId,
    pub leader: i32,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    /// Each member with the broker epoch in which it caught up (KIP-903), or -1 if it is a member already.
    pub isr: Vec<(i32, i64)>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PartitionId")]
pub(super) struct PartitionIdFields {
    topic: Uuid,
    partition: i32,
}

impl Partition {
    /// A new partition, led by the first of `isr`.
    pub fn new(replicas: Vec<i32>, isr: Vec<i32>) -> Self {
        let (leader, none) = (isr.first().copied().unwrap_or(NO_LEADER), Vec::new);
        Self {
            leader,
            leader_epoch: 0,
            partition_epoch: 0,
            replicas,
            isr,
            eligible: none(),
            adding: none(),
            removing: none(),
            unclean_epoch: 0,
            least_log_start_offset: 0,
            vacated: none(),
        }
    }

    pub fn is_reassigning(&self) -> bool {
        !(self.adding.is_empty() && self.removing.is_empty())
    }

    /// The replicas that the partition will have once any reassignment is complete.
    pub(super) fn target(&self) -> &[i32] {
        &self.replicas[..self.replicas.len() - self.removing.len()]
    }

    pub(super) fn may_gain(&self, node_id: i32) -> bool {
        !self.replicas.contains(&node_id) && !self.vacated.contains(&node_id)
    }

    /// An unclean election: from the next leader epoch, any records that `leader` lacks are lost.
    pub(super) fn restart_uncleanly(&mut self, leader: i32) {
        (self.isr, self.eligible) = (vec![leader], Vec::new());
        self.unclean_epoch = self.leader_epoch + 1;
        self.least_log_start_offset = 0;
    }

    /// The *holders*: the replicas that are known to have every committed record, which are the ISR and the eligible.
    pub fn holders(&self) -> impl Iterator<Item = i32> {
        self.isr.iter().chain(&self.eligible).copied()
    }

    /// Moves members from the ISR to the eligible replicas. Their logs must be intact.
    pub(super) fn shrink_isr(&mut self, leaves: impl Fn(i32) -> bool) {
        self.eligible.splice(..0, self.isr.iter().copied().filter(|&id| leaves(id)));
        self.isr.retain(|&id| !leaves(id));
    }

    /// Removes replicas from both the ISR and the eligible replicas, since their logs may lack committed records.
    pub(super) fn distrust(&mut self, is_gone: impl Fn(i32) -> bool) {
        self.isr.retain(|&id| !is_gone(id));
        self.eligible.retain(|&id| !is_gone(id));
    }

    pub(super) fn drop_replicas(&mut self, dropped: &[i32]) {
        self.distrust(|id| dropped.contains(&id));
        for list in [&mut self.replicas, &mut self.adding, &mut self.removing] {
            list.retain(|id| !dropped.contains(id));
        }
    }
}
