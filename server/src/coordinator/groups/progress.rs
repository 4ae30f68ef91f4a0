//! How far each group has read, for the metrics.

use spool_coordinators::groups::GroupProgress;

use super::OFFSETS_TOPIC;
use crate::coordinator::{Coordinators, Lease};

/// The shard's groups, copied one at a time. It waits for no disk, so groups that are still loading are left out.
pub(crate) async fn progress(coordinators: &Coordinators) -> Vec<GroupProgress> {
    let mut all = Vec::<GroupProgress>::new();
    for lease in Lease::all(coordinators, OFFSETS_TOPIC) {
        let first = all.len();
        loop {
            let last = all[first..].last().map(|group| group.id.as_str());
            let Some(group) = coordinators.groups.peek(lease, |coordinator| coordinator.progress_after(last)) else {
                break;
            };
            let is_large = group.offsets.len() > 16 || group.offsets.iter().any(|(_, offsets)| offsets.len() > 256);
            all.push(group);
            if is_large || all.len().is_multiple_of(32) {
                spool_runtime::yield_if_busy().await;
            }
        }
    }
    all
}
