//! The APIs for consumer groups and their offsets.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;

pub use self::consumer_group_describe::ConsumerGroupDescribe;
pub use self::consumer_group_heartbeat::ConsumerGroupHeartbeat;
pub use self::delete_groups::DeleteGroups;
pub use self::describe_groups::DescribeGroups;
pub use self::find_coordinator::FindCoordinator;
pub use self::heartbeat::Heartbeat;
pub use self::join_group::JoinGroup;
pub use self::leave_group::LeaveGroup;
pub use self::list_groups::ListGroups;
pub use self::offset_commit::OffsetCommit;
pub use self::offset_delete::OffsetDelete;
pub use self::offset_fetch::OffsetFetch;
pub use self::sync_group::SyncGroup;
