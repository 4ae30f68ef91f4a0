//! Finds leaders and coordinators, and reads as a `read_committed` consumer does.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{DescribeTransactionsRequest, FindCoordinatorRequest, OffsetFetchRequest};
use kafka_protocol::protocol::Request;
use spool_client::{ClientError, ClientOptions, Cluster, NewTopic, Route};
use spool_protocol::text;
use spool_records::batches;

use crate::support::{WITH_NAMES, fetch_request, wait_until};

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
const READ_COMMITTED: i8 = 1;

#[derive(Clone, Copy)]
pub enum To<'a> {
    /// Of a partition of `orders`.
    Leader(i32),
    GroupCoordinator,
    /// Of this transactional id.
    Coordinator(&'a str),
}

pub struct Client(pub Cluster);

impl Client {
    pub fn connect(bootstrap: &str) -> Self {
        let options = ClientOptions { timeout: Duration::from_secs(90), ..ClientOptions::default() };
        Self(Cluster::connect(bootstrap, &options).unwrap())
    }

    pub fn create_orders(&mut self, partitions: i32, copies: i16, configs: &[(&str, &str)]) {
        let configs = configs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let topic =
            NewTopic { name: TOPIC.into(), partitions: Some(partitions), replication_factor: Some(copies), configs };
        self.0.create_topic(&topic).unwrap();
    }

    pub fn node(&mut self, to: To) -> i32 {
        self.0.retry(|cluster| find(cluster, to)).unwrap()
    }

    /// Sends the request again on every error that says only "not here" or "not now".
    pub fn ask<R: Request>(
        &mut self,
        to: To,
        request: &R,
        version: i16,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ResponseError> {
        let answer = self.0.retry(|cluster| {
            let route = Route::Broker(find(cluster, to)?);
            let response = cluster.with_connection(route, |connection| connection.send_version(request, version))?;
            match ResponseError::try_from_code(code(&response)) {
                None => Ok(Ok(response)),
                Some(ResponseError::ConcurrentTransactions) => Err(ResponseError::CoordinatorLoadInProgress.into()),
                Some(error) if error.is_retriable() && error != ResponseError::UnstableOffsetCommit => {
                    Err(error.into())
                }
                Some(error) => Ok(Err(error)),
            }
        });
        answer.unwrap()
    }

    pub fn fetch(&mut self, partition: i32, offset: i64) -> Result<PartitionData, ResponseError> {
        let request = fetch_request(TOPIC, [(partition, offset)]).with_isolation_level(READ_COMMITTED);
        let response =
            self.ask(To::Leader(partition), &request, WITH_NAMES, |r| r.responses[0].partitions[0].error_code);
        Ok(response?.responses.remove(0).partitions.remove(0))
    }

    /// The last stable offset and the high watermark.
    pub fn ends(&mut self, partition: i32) -> (i64, i64) {
        let data = self.fetch(partition, 0).unwrap();
        (data.last_stable_offset, data.high_watermark)
    }

    /// The values that a `read_committed` consumer gets, with spaces between them.
    pub fn committed(&mut self, partition: i32) -> String {
        let (mut values, mut offset, mut scratch) = (Vec::new(), 0, Vec::new());
        loop {
            let data = self.fetch(partition, offset).unwrap();
            let (mut aborted, mut skipping) = (data.aborted_transactions.unwrap_or_default(), BTreeSet::new());
            let bytes = data.records.unwrap();
            if bytes.is_empty() {
                return values.join(" ");
            }
            for batch in batches(&bytes).map(Result::unwrap) {
                let header = batch.header();
                offset = header.next_offset();
                skipping.extend(
                    aborted.extract_if(.., |range| range.first_offset < offset).map(|range| range.producer_id.0),
                );
                if header.is_control() {
                    skipping.remove(&header.producer_id());
                } else if !skipping.contains(&header.producer_id()) {
                    let records = batch.records(&mut scratch, 1 << 20).map(Result::unwrap);
                    values.extend(records.map(|record| String::from_utf8_lossy(record.value.unwrap()).into_owned()));
                }
            }
        }
    }

    /// The group's offset for partition 0.
    pub fn offset(&mut self, require_stable: bool) -> Result<i64, ResponseError> {
        let wanted = OffsetFetchRequestTopic::default().with_name(text(TOPIC)).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default().with_group_id(text(GROUP)).with_topics(Some(vec![wanted]));
        let response = self.ask(To::GroupCoordinator, &request.with_require_stable(require_stable), 7, |response| {
            response.topics.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
        });
        Ok(response?.topics[0].partitions[0].committed_offset)
    }

    pub fn describe(&mut self, name: &str) -> Result<TransactionState, ResponseError> {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(name)]);
        let response =
            self.ask(To::Coordinator(name), &request, 0, |response| response.transaction_states[0].error_code);
        Ok(response?.transaction_states.remove(0))
    }

    /// Waits until the id's transaction has ended on all of its partitions.
    pub fn wait_for_markers(&mut self, name: &str) {
        wait_until("the markers are written", || {
            self.describe(name).unwrap().transaction_state.starts_with("Complete")
        });
    }
}

fn find(cluster: &mut Cluster, to: To) -> Result<i32, ClientError> {
    let (key, key_type) = match to {
        To::Leader(partition) => return cluster.topic(TOPIC)?.leader(partition),
        To::GroupCoordinator => (GROUP, 0),
        To::Coordinator(name) => (name, 1),
    };
    let request = FindCoordinatorRequest::default().with_key(text(key)).with_key_type(key_type);
    let found = cluster.send_up_to(Route::Any, &request, 3)?;
    ClientError::check(found.error_code, None).map(|()| found.node_id.0)
}
