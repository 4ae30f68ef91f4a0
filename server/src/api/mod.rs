//! Kafka's APIs: one file each, and the table that leads to them.

mod acl_admin;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod add_raft_voter;
mod admin;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
mod config_resource;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod data_path;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod each_partition;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod remove_raft_voter;
mod roster;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
mod txn_offset_commit;
mod unregister_broker;
mod write_txn_markers;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};
use spool_auth::server::Principal;
use spool_config::{Listener, Settings};
use spool_metadata::Image;
use spool_protocol::{RequestHead, decode_request, encode_response};
use spool_quorum::Controller;

pub use self::alter_client_quotas::quota_outcome;
use crate::access;
use crate::broker::{Account, Claims, Piece, Shard};
use crate::quotas::Throttle;

/// Lists the APIs whose module has `VERSIONS` and `async fn handle(&Context, Request) -> Response`. Each needs
/// a gate in `access/gates/` too.
macro_rules! plain_apis {
    ($($key:ident => $module:ident,)*) => {
        const PLAIN_APIS: &[(ApiKey, RangeInclusive<i16>)] = &[$((ApiKey::$key, $module::VERSIONS),)*];

        async fn dispatch_plain(cx: &Context, key: ApiKey, head: RequestHead) -> Result<Reply> {
            match key {
                $(ApiKey::$key => answer(cx, key, head, $module::handle).boxed_local().await,)*
                _ => unreachable!("{key:?} is not in the table"),
            }
        }

        #[test]
        fn every_plain_api_has_a_gate() {
            $(assert!(access::has_gate(ApiKey::$key, $module::handle), "{:?} has no gate", ApiKey::$key);)*
        }
    };
}

plain_apis! {
    AddOffsetsToTxn => add_offsets_to_txn,
    AddPartitionsToTxn => add_partitions_to_txn,
    AddRaftVoter => add_raft_voter,
    AlterClientQuotas => alter_client_quotas,
    AlterConfigs => alter_configs,
    AlterPartitionReassignments => alter_partition_reassignments,
    AlterUserScramCredentials => alter_user_scram_credentials,
    ApiVersions => api_versions,
    ConsumerGroupDescribe => consumer_group_describe,
    ConsumerGroupHeartbeat => consumer_group_heartbeat,
    CreateAcls => create_acls,
    CreatePartitions => create_partitions,
    CreateTopics => create_topics,
    DeleteAcls => delete_acls,
    DeleteGroups => delete_groups,
    DeleteRecords => delete_records,
    DeleteTopics => delete_topics,
    DescribeAcls => describe_acls,
    DescribeClientQuotas => describe_client_quotas,
    DescribeCluster => describe_cluster,
    DescribeConfigs => describe_configs,
    DescribeGroups => describe_groups,
    DescribeLogDirs => describe_log_dirs,
    DescribeProducers => describe_producers,
    DescribeQuorum => describe_quorum,
    DescribeTopicPartitions => describe_topic_partitions,
    DescribeTransactions => describe_transactions,
    DescribeUserScramCredentials => describe_user_scram_credentials,
    ElectLeaders => elect_leaders,
    EndTxn => end_txn,
    FindCoordinator => find_coordinator,
    Heartbeat => heartbeat,
    IncrementalAlterConfigs => incremental_alter_configs,
    InitProducerId => init_producer_id,
    JoinGroup => join_group,
    LeaveGroup => leave_group,
    ListConfigResources => list_config_resources,
    ListGroups => list_groups,
    ListOffsets => list_offsets,
    ListPartitionReassignments => list_partition_reassignments,
    ListTransactions => list_transactions,
    Metadata => metadata,
    OffsetCommit => offset_commit,
    OffsetDelete => offset_delete,
    OffsetFetch => offset_fetch,
    OffsetForLeaderEpoch => offset_for_leader_epoch,
    RemoveRaftVoter => remove_raft_voter,
    SaslAuthenticate => sasl_authenticate,
    SaslHandshake => sasl_handshake,
    SyncGroup => sync_group,
    TxnOffsetCommit => txn_offset_commit,
    UnregisterBroker => unregister_broker,
    WriteTxnMarkers => write_txn_markers,
}

/// Every API that the broker serves, with its versions.
fn apis() -> impl Iterator<Item = (ApiKey, RangeInclusive<i16>)> {
    [(ApiKey::Produce, produce::VERSIONS), (ApiKey::Fetch, fetch::VERSIONS)]
        .into_iter()
        .chain(PLAIN_APIS.iter().cloned())
}

/// The most that a stored batch unpacks to, whatever memory the broker had that took it in.
pub const MAX_UNPACKED_BYTES: usize = 128 << 20;

/// The bytes that answer a request, once they are known. An error closes the connection.
pub type Reply = LocalBoxFuture<'static, Result<Vec<Piece>>>;

/// What the handlers of one shard remember between requests.
#[derive(Default)]
pub struct ApiState {
    fetches: fetch::Fetches,
}

/// What the handlers remember of one connection.
pub struct Client {
    peer: SocketAddr,
    listener: usize,
    principal: Principal,
    fetch_session: Option<fetch::Session>,
    pub throttle: Throttle,
    pub account: Rc<Account>,
    /// Those of the request that is being handled.
    pub claims: Claims,
}

impl Client {
    pub fn set_principal(&mut self, principal: Principal) {
        self.principal = principal;
    }

    pub fn new(peer: SocketAddr, listener: usize, account: Rc<Account>) -> Self {
        let (fetch_session, throttle, claims) = Default::default();
        Self { peer, listener, principal: Principal::anonymous(), fetch_session, throttle, account, claims }
    }
}

/// The surroundings of one request.
pub struct Context {
    pub shard: Rc<Shard>,
    pub version: i16,
    pub peer: SocketAddr,
    listener: usize,
    principal: Principal,
    correlation_id: i32,
    client_id: Option<StrBytes>,
}

impl Context {
    pub fn client_id(&self) -> &str {
        self.client_id.as_deref().unwrap_or_default()
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn image(&self) -> Arc<Image> {
        self.shard.image()
    }

    pub fn settings(&self) -> &Settings {
        &self.shard.settings
    }

    pub fn controller(&self) -> &Controller {
        &self.shard.controller
    }

    /// The sender, as a group's coordinator needs to know it.
    fn group_client(&self) -> spool_coordinators::groups::Client {
        spool_coordinators::groups::Client {
            id: self.client_id().to_owned(),
            // Kafka prints the address as Java does, behind a slash.
            host: format!("/{}", self.peer.ip().to_canonical()),
            version: self.version,
            sees_topic: access::Access::of(self).map(|access| Box::new(move |name: &str| access.sees_topic(name)) as _),
        }
    }

    /// The listener that the request came in on.
    pub fn listener(&self) -> &Listener {
        &self.settings().listeners[self.listener]
    }
}

/// Whether the request may start while earlier ones of its connection wait for the disk.
pub fn may_overlap(api_key: i16) -> bool {
    api_key == ApiKey::Produce as i16
}

/// Handles a request as far as its order matters. An error closes the connection, as Kafka does.
pub async fn dispatch(shard: &Rc<Shard>, client: &mut Client, mut head: RequestHead) -> Result<Reply> {
    let Some((key, versions)) = apis().find(|(key, _)| *key as i16 == head.api_key) else {
        bail!("API {} is not supported", head.api_key);
    };
    if !versions.contains(&head.version) {
        if key == ApiKey::ApiVersions {
            return reply_now(head.correlation_id, 0, &api_versions::unsupported_version());
        }
        bail!("{key:?} version {} is not supported, only {} to {}", head.version, versions.start(), versions.end());
    }
    if matches!(key, ApiKey::Metadata | ApiKey::FindCoordinator) && shard.replication.is_out_of_date() {
        bail!("a stalled disk keeps this broker's metadata out of date, so the client must ask another");
    }
    // A fetch waits for long, and by then has given up its claim on the frame.
    if key == ApiKey::Fetch && client.claims.frame.is_some() {
        head.client_id = head.client_id.as_deref().map(spool_protocol::text);
    }
    let cx = Context {
        shard: shard.clone(),
        version: head.version,
        peer: client.peer,
        listener: client.listener,
        principal: client.principal.clone(),
        correlation_id: head.correlation_id,
        client_id: head.client_id.take(),
    };
    match key {
        ApiKey::Produce => data_path::produce(&cx, client, head).await,
        ApiKey::Fetch => data_path::fetch(&cx, client, head).await,
        _ => dispatch_plain(&cx, key, head).await,
    }
}

async fn answer<R: Request + 'static>(
    cx: &Context,
    key: ApiKey,
    head: RequestHead,
    handle: impl AsyncFnOnce(&Context, R) -> R::Response,
) -> Result<Reply> {
    let response = access::guard(cx, key, decode_request(head.body, cx.version)?, handle).await?;
    reply_now(cx.correlation_id, cx.version, &response)
}

fn reply_now(correlation_id: i32, version: i16, response: &(impl Encodable + HeaderVersion)) -> Result<Reply> {
    let frame = encode_response(correlation_id, version, response)?;
    Ok(ready(Ok(vec![Piece::Memory(frame)])).boxed_local())
}

/// The wire's code for an outcome.
fn code_of<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}
