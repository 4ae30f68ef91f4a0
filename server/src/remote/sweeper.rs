//! Deletes the objects that the partitions which this shard leads have let go of, or never took.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, stream};
use spool_config::RemoteSettings;
use spool_engine::PartitionId;
use spool_metadata::{Home, Tier};
use spool_remote::Swept;
use spool_runtime::{ThrottledWarning, sleep};
use uuid::Uuid;

use super::backups::outlast_backups;
use crate::bucket::Bucket;
use crate::replica::Replicas;

const CONCURRENT_SWEEPS: usize = 4;
/// A deposed leader's upload may land after its place was swept. So now and then everything is listed.
const ROUNDS_BETWEEN_FULL_SWEEPS: u32 = 48;

/// What one image said of a partition.
#[derive(Clone, PartialEq)]
struct State {
    tier: Arc<Tier>,
    leader_epoch: i32,
    homes: Vec<Uuid>,
}

/// It goes by metadata so old that every reader and every backup has moved on.
pub(super) async fn run(replicas: Rc<Replicas>, bucket: Bucket, settings: RemoteSettings) {
    let (mut done, warning) = (BTreeMap::<PartitionId, (State, Swept)>::new(), ThrottledWarning::at_once());
    let warn = |error| warning.log(format_args!("cannot delete unused objects for now: {error}"));
    for round in 1_u32.. {
        let states = states(&replicas);
        done.retain(|id, _| states.contains_key(id) && !round.is_multiple_of(ROUNDS_BETWEEN_FULL_SWEEPS));
        let due = Vec::from_iter(states.into_iter().filter_map(|(id, state)| match done.get(&id) {
            Some((old, _)) if *old == state => None,
            Some((old, swept)) if (old.leader_epoch, &old.homes) == (state.leader_epoch, &state.homes) => {
                Some((id, state, *swept))
            }
            _ => Some((id, state, Swept::default())),
        }));
        let Some(&home) = due.first().and_then(|(_, state, _)| state.homes.first()) else {
            sleep(settings.delete_delay).await;
            continue;
        };
        if let Err(error) = outlast_backups(&bucket, home, &settings, settings.delete_delay).await {
            warn(error);
            sleep(settings.backup_interval).await;
            continue;
        }
        let sweep = async |(id, state, swept): (PartitionId, State, Swept)| {
            let (ranges, State { leader_epoch, homes, .. }) =
                (bucket.catalog.ranges(id.partition, state.tier.clone()), state.clone());
            (id, state, bucket.run(async move { ranges.sweep(&homes, leader_epoch, swept).await }).await)
        };
        let mut outcomes = stream::iter(due).map(sweep).buffer_unordered(CONCURRENT_SWEEPS);
        while let Some((id, state, outcome)) = outcomes.next().await {
            match outcome {
                Ok((_, swept)) => drop(done.insert(id, (state, swept))),
                // A later leader may have deleted the indexes that this state names.
                Err(_) if replicas.image().partition(id).is_none_or(|it| it.leader_epoch != state.leader_epoch) => {}
                Err(error) => warn(error),
            }
        }
    }
}

fn states(replicas: &Replicas) -> BTreeMap<PartitionId, State> {
    let (image, hosted) = (replicas.image(), replicas.hosted());
    let homes = image.remote.home().map(Home::owned).unwrap_or_default();
    let own = image.remote.tiers().filter(|(id, _)| hosted.log(*id).is_some()).filter_map(|(id, tier)| {
        let leader_epoch = image.partition(id).filter(|about| about.leader == replicas.settings.node_id)?.leader_epoch;
        Some((id, State { tier: tier.clone(), leader_epoch, homes: homes.clone() }))
    });
    own.collect()
}
