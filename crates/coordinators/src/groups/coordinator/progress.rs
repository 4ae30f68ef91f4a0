//! Copies out one group's committed offsets.

use std::ops::Bound;

use super::Coordinator;
use crate::groups::group::Membership;

pub struct GroupProgress {
    pub id: String,
    pub state: &'static str,
    /// By topic, each partition with its committed offset.
    pub offsets: Vec<(String, Vec<(i32, i64)>)>,
}

impl Coordinator {
    /// The next group in order of id.
    pub fn progress_after(&self, last: Option<&str>) -> Option<GroupProgress> {
        let after = last.map_or(Bound::Unbounded, Bound::Excluded);
        let (id, group) = self.groups.range::<str, _>((after, Bound::Unbounded)).next()?;
        let state = match &group.membership {
            Membership::Classic(group) => group.state(),
            Membership::Consumer(group) => group.state(),
        };
        let offsets = group.offsets.topics().iter().map(|(topic, partitions)| {
            (topic.clone(), partitions.iter().map(|(&number, committed)| (number, committed.offset)).collect())
        });
        Some(GroupProgress { id: id.clone(), state, offsets: offsets.collect() })
    }
}
