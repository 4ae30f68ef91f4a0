//! Questions about the cluster as a whole.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeClusterRequest, DescribeQuorumRequest, ListGroupsRequest,
    ListPartitionReassignmentsRequest, ListTransactionsRequest,
};
use serde::Serialize;
use spool_client::{ClientError, Cluster, Route};
use spool_protocol::codes::{LEVEL_FEATURE, METADATA_TOPIC};
use spool_protocol::{only, text};
use uuid::Uuid;

/// The first version of DescribeCluster that can list brokers that are down.
const FENCED_BROKERS_VERSION: i16 = 2;

/// The registered brokers, in the order of their ids.
pub struct Members {
    pub cluster_id: String,
    pub brokers: Vec<Broker>,
}

#[derive(Serialize)]
pub struct Broker {
    pub id: i32,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
    pub up: bool,
}

impl Members {
    pub fn of(cluster: &mut Cluster) -> Result<Self, ClientError> {
        let response = cluster.retry(|cluster| {
            let response = cluster.with_connection(Route::Any, |connection| {
                let version = connection.version_up_to::<DescribeClusterRequest>(FENCED_BROKERS_VERSION)?;
                let request = DescribeClusterRequest::default();
                connection
                    .send_version(&request.with_include_fenced_brokers(version == FENCED_BROKERS_VERSION), version)
            })?;
            ClientError::check(response.error_code, response.error_message.as_deref()).map(|()| response)
        })?;
        let mut brokers: Vec<_> = (response.brokers.iter())
            .map(|broker| Broker {
                id: broker.broker_id.0,
                host: broker.host.to_string(),
                port: broker.port,
                rack: broker.rack.as_deref().map(str::to_owned),
                up: !broker.is_fenced,
            })
            .collect();
        brokers.sort_by_key(|broker| broker.id);
        Ok(Self { cluster_id: response.cluster_id.to_string(), brokers })
    }

    pub fn broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.iter().find(|broker| broker.id == id)
    }
}

/// Which formats and messages the cluster uses. `None` if the broker does not say.
pub fn feature_level(cluster: &mut Cluster) -> Result<Option<i16>, ClientError> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("spool"))
        .with_client_software_version(text(env!("CARGO_PKG_VERSION")));
    let features = cluster.retry(|cluster| cluster.send(Route::Any, &request))?.finalized_features;
    Ok(features.iter().find(|feature| *feature.name == *LEVEL_FEATURE).map(|feature| feature.max_version_level))
}

/// A voter hears from its leader twice a second.
const VOTER_SILENCE_MS: i64 = 3000;

#[derive(Serialize)]
pub struct Quorum {
    /// The active controller.
    pub leader: i32,
    pub epoch: i32,
    pub voters: Vec<Voter>,
}

#[derive(Serialize)]
pub struct Voter {
    pub id: i32,
    pub directory_id: Uuid,
    /// The leader has heard from it lately.
    pub up: bool,
    /// Committed entries of the metadata log that it lacks, if the leader has heard from it.
    pub lag: Option<i64>,
}

impl Quorum {
    /// Asks once. A quorum without a leader is a retriable error.
    pub fn of(cluster: &mut Cluster) -> Result<Self, ClientError> {
        let topic = TopicData::default().with_topic_name(text(METADATA_TOPIC));
        let request =
            DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![PartitionData::default()])]);
        let response = cluster.send(Route::Any, &request)?;
        ClientError::check(response.error_code, response.error_message.as_deref())?;
        let log = only(&only(&response.topics)?.partitions)?;
        ClientError::check(log.error_code, log.error_message.as_deref())?;
        if log.leader_id.0 < 0 {
            return Err(ResponseError::NotController.into());
        }
        // The leader gives the present time as its own.
        let now_ms = log.current_voters.iter().map(|voter| voter.last_fetch_timestamp).max().unwrap_or(-1);
        let mut voters: Vec<_> = (log.current_voters.iter())
            .map(|voter| Voter {
                id: voter.replica_id.0,
                directory_id: voter.replica_directory_id,
                up: now_ms.saturating_sub(voter.last_fetch_timestamp) <= VOTER_SILENCE_MS,
                lag: (voter.log_end_offset >= 0).then(|| (log.high_watermark - voter.log_end_offset).max(0)),
            })
            .collect();
        voters.sort_by_key(|voter| voter.id);
        Ok(Self { leader: log.leader_id.0, epoch: log.leader_epoch, voters })
    }
}

/// The partitions that are being moved, each with the replicas that it will end with.
pub fn reassignments(cluster: &mut Cluster) -> Result<BTreeMap<(String, i32), Vec<i32>>, ClientError> {
    let request =
        ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(cluster.request_timeout_ms());
    cluster.retry(|cluster| {
        let response = cluster.send(Route::Any, &request)?;
        ClientError::check(response.error_code, response.error_message.as_deref())?;
        let mut targets = BTreeMap::new();
        for topic in &response.topics {
            for partition in &topic.partitions {
                let staying = partition.replicas.iter().filter(|id| !partition.removing_replicas.contains(id));
                targets.insert((topic.name.to_string(), partition.partition_index), staying.map(|id| id.0).collect());
            }
        }
        Ok(targets)
    })
}

/// Whether the broker has loaded all of its partitions of `__consumer_offsets` and `__transaction_state`. The filters
/// keep the answers empty.
pub fn has_loaded_coordinators(cluster: &mut Cluster, id: i32) -> bool {
    let groups = ListGroupsRequest::default().with_states_filter(vec![text("Dead")]);
    let transactions = ListTransactionsRequest::default().with_state_filters(vec![text("Dead")]);
    let codes = [
        cluster.send(Route::Broker(id), &groups).map(|response| response.error_code),
        cluster.send(Route::Broker(id), &transactions).map(|response| response.error_code),
    ];
    !codes.into_iter().flatten().any(|code| code == ResponseError::CoordinatorLoadInProgress.code())
}
