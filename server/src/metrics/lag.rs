//! Finds the high watermarks that a group's lag is measured from.

use rustc_hash::FxHashMap;
use spool_engine::PartitionId;

use super::Node;
use super::sample::Sample;

/// High watermarks, each as the partition's leader has it.
pub(super) type Ends = FxHashMap<PartitionId, i64>;

pub(super) async fn ends(node: &Node, samples: &[Sample]) -> Ends {
    let mut ends = Ends::default();
    for sample in samples {
        let is_led = |id| sample.state(id).is_some_and(|(_, state)| state.leader == node.settings.node_id);
        let led = sample.replicas.iter().filter(|replica| is_led(replica.id));
        ends.extend(led.filter_map(|replica| Some((replica.id, replica.high_watermark?))));
    }
    ends
}
