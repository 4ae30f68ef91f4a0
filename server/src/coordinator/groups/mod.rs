//! Consumer groups and committed offsets. `docs/reference/groups.md` describes the behaviour and the stored format.
//!
//! A group's id picks a partition of `__consumer_offsets`, and the shard that owns the partition coordinates the group.
//! `spool_coordinators::groups` decides without I/O, and `driver` does the I/O. This file takes a request from its
//! connection's shard to the owning shard.

mod driver;
mod progress;

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use spool_coordinators::groups::{Coordinator, GroupResponse, Ticket, Turn};
use spool_coordinators::transactions::Marker;
use spool_protocol::codes::OFFSETS_TOPIC;

pub(crate) use self::driver::Groups;
pub(crate) use self::progress::progress;
use super::Lease;
use crate::coordinator::{self, Coordinators};

/// Runs `event` on the group's coordinator, and returns once all that it wrote or saw is durable.
pub(crate) async fn run<T, E>(
    coordinators: &Rc<Coordinators>,
    group_id: &str,
    event: impl FnOnce(&mut Coordinator, &mut Turn) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<ResponseError> + Send + 'static,
{
    at_owner(coordinators, group_id, |coordinators, lease| async move {
        coordinators.groups.run(&coordinators, lease, event).await
    })
    .await?
}

/// Like [`run`], for a request whose reply may have to wait for other members.
pub(crate) async fn hold(
    coordinators: &Rc<Coordinators>,
    group_id: &str,
    event: impl FnOnce(&mut Coordinator, &mut Turn, Ticket) + Send + 'static,
) -> Result<GroupResponse, ResponseError> {
    at_owner(coordinators, group_id, |coordinators, lease| async move {
        coordinators.groups.hold(&coordinators, lease, event).await
    })
    .await
}

async fn at_owner<T: Send + 'static, F: Future<Output = Result<T, ResponseError>> + 'static>(
    coordinators: &Rc<Coordinators>,
    group_id: &str,
    work: impl FnOnce(Rc<Coordinators>, Lease) -> F + Send + 'static,
) -> Result<T, ResponseError> {
    coordinator::at_owner(coordinators, OFFSETS_TOPIC, group_id, work).await
}

/// Applies a transaction's marker to the offsets that are pending in one partition, which this shard owns.
pub(crate) async fn end_transaction(
    coordinators: &Rc<Coordinators>,
    partition: i32,
    marker: Marker,
) -> Result<(), ResponseError> {
    let ended = async {
        let lease = Lease::find(coordinators, OFFSETS_TOPIC, partition).ok_or(ResponseError::NotCoordinator)?;
        coordinators
            .groups
            .run(coordinators, lease, |coordinator, turn| coordinator.end_transaction(turn, &marker))
            .await
    };
    // The transaction coordinator expects a partition leader's errors, not a group coordinator's.
    ended.await.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
}

/// The groups of all shards.
pub(crate) async fn list(coordinators: &Rc<Coordinators>) -> Result<Vec<ListedGroup>, ResponseError> {
    let list = async |owner: Rc<Coordinators>, lease| owner.groups.run(&owner, lease, |groups, _| groups.list()).await;
    let mut all = coordinator::gather(coordinators, OFFSETS_TOPIC, list).await?;
    all.sort_unstable_by(|a, b| a.group_id.cmp(&b.group_id));
    Ok(all)
}

/// Keeps the first item for each group, so that a small request cannot ask for a large response many times.
pub(crate) fn without_repeats<T>(mut items: Vec<T>, group_id: impl Fn(&T) -> &GroupId) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(group_id(item).clone()));
    items
}
