//! Placing, watching and comparing a partition's replicas.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, ElectLeadersRequest, ProduceRequest};
use spool_client::{ClientError, ClientOptions, Cluster, PartitionInfo, Position, Route};
use spool_protocol::text;
use spool_records::{BatchError, batches};

use crate::support::{
    Nodes, Requests, WITH_NAMES, batch_of, broker_ids, eventually, fetch_request, placed_topic, produce_request,
};

/// Short, so that a client soon gives up on a paused broker. Callers try again.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A topic's name and a partition's number.
pub type Named = (&'static str, i32);

/// `None` for a failure that is worth another try. Any other fails the test.
#[track_caller]
pub fn unless_transient<T>(outcome: Result<T, ClientError>) -> Option<T> {
    match outcome {
        Ok(value) => Some(value),
        Err(error) if error.is_retriable() || matches!(error, ClientError::UnknownTopic(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

/// Sends once to the leader, and returns the first offset.
pub fn send(client: &mut Cluster, (topic, index): Named, request: &ProduceRequest) -> Result<i64, ClientError> {
    let leader = client.topic(topic)?.leader(index)?;
    let response = client.send_up_to(Route::Broker(leader), request, WITH_NAMES)?;
    let answer = &response.responses[0].partition_responses[0];
    ClientError::check(answer.error_code, None).map(|()| answer.base_offset)
}

/// Asks the leader once for the whole batches from `offset` on.
pub fn fetch(client: &mut Cluster, (topic, index): Named, offset: i64) -> Result<Vec<Bytes>, ClientError> {
    let leader = client.topic(topic)?.leader(index)?;
    let mut response =
        client.send_up_to(Route::Broker(leader), &fetch_request(topic, [(index, offset)]), WITH_NAMES)?;
    let answer = response.responses.remove(0).partitions.remove(0);
    ClientError::check(answer.error_code, None)?;
    let bytes = answer.records.unwrap();
    let whole = batches(&bytes).take_while(|batch| !matches!(batch, Err(BatchError::Truncated)));
    Ok(whole.map(|batch| bytes.slice_ref(batch.unwrap().bytes())).collect())
}

/// Each record's offset and value.
pub fn records_of(log: &[Bytes]) -> Vec<(i64, String)> {
    let (mut all, mut scratch) = (Vec::new(), Vec::new());
    for batch in log.iter().flat_map(|bytes| batches(bytes)).map(Result::unwrap) {
        batch.check_crc().unwrap();
        let records = batch.records(&mut scratch, 1 << 30).map(Result::unwrap);
        all.extend(records.map(|record| (record.offset, String::from_utf8_lossy(record.value.unwrap()).into_owned())));
    }
    all
}

impl Nodes {
    pub(super) fn client(&self) -> Cluster {
        let options = ClientOptions { timeout: CALL_TIMEOUT, ..ClientOptions::default() };
        eventually("a broker answers", || unless_transient(Cluster::connect(&self.addresses(), &options)))
    }

    /// Creates a topic of one partition, which the first of `replicas` leads.
    pub(super) fn place(&self, topic: &'static str, replicas: &[i32], configs: &[(&str, &str)]) -> Named {
        self.connect(replicas[0]).create(placed_topic(topic, 1, replicas), configs);
        assert_eq!(self.await_in_sync((topic, 0)).leader, Some(replicas[0]));
        (topic, 0)
    }

    /// Waits until every running broker describes the partition in a way that passes `test`.
    #[track_caller]
    pub(super) fn await_state(
        &self,
        (topic, index): Named,
        what: &str,
        test: impl Fn(&PartitionInfo) -> bool,
    ) -> PartitionInfo {
        eventually(&format!("{topic}-{index} {what}"), || {
            let seen_by = |id| {
                let client = Cluster::connect(self.address(id), &ClientOptions::default());
                let mut topic = unless_transient(client.and_then(|mut client| client.topic(topic)))?;
                Some(topic.partitions.remove(index as usize)).filter(&test)
            };
            self.brokers().into_iter().map(seen_by).collect::<Option<Vec<_>>>()?.pop()
        })
    }

    #[track_caller]
    pub(super) fn await_in_sync(&self, partition: Named) -> PartitionInfo {
        self.await_state(partition, "is in sync", |state| state.in_sync_replicas.len() == state.replicas.len())
    }

    /// Waits until the partition has a leader and `id` is out of its ISR.
    #[track_caller]
    pub(super) fn await_without(&self, partition: Named, id: i32) -> PartitionInfo {
        let does_without = |state: &PartitionInfo| state.leader.is_some() && !state.in_sync_replicas.contains(&id);
        self.await_state(partition, &format!("does without broker {id}"), does_without)
    }

    /// Writes a batch that may be sent twice, so the partition should be at rest. Returns its first offset.
    pub(super) fn write(&self, partition: Named, values: &[impl AsRef<[u8]>]) -> i64 {
        self.write_batch(partition, batch_of(values))
    }

    pub(super) fn write_batch(&self, partition: Named, batch: Bytes) -> i64 {
        let (request, mut client) = (produce_request(partition.0, [(partition.1, batch)]), self.client());
        eventually("a write is acknowledged", || unless_transient(send(&mut client, partition, &request)))
    }

    /// The leader's committed batches.
    fn log(&self, partition: Named) -> Vec<Bytes> {
        let ((topic, index), mut client) = (partition, self.client());
        let listed = || unless_transient(client.list_offsets(topic, [index], Position::Latest));
        let end = eventually("the end is listed", listed)[&index];
        let (mut log, mut offset) = (Vec::new(), 0);
        while offset < end {
            let more = || unless_transient(fetch(&mut client, partition, offset)).filter(|more| !more.is_empty());
            log.extend(eventually("the log is read", more));
            offset = records_of(&log[log.len() - 1..]).last().unwrap().0 + 1;
        }
        log
    }

    pub(super) fn values(&self, partition: Named) -> Vec<String> {
        records_of(&self.log(partition)).into_iter().map(|(_, value)| value).collect()
    }

    /// Returns once the move is complete.
    pub(super) fn reassign(&self, partition: Named, replicas: &[i32]) {
        let target = ReassignablePartition::default().with_partition_index(partition.1);
        let topic = ReassignableTopic::default().with_name(text(partition.0));
        let topic = topic.with_partitions(vec![target.with_replicas(Some(broker_ids(replicas)))]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        eventually("the move is accepted", || {
            let response = unless_transient(self.client().send(Route::Any, &request))?;
            unless_transient(ClientError::check(response.error_code, None))?;
            unless_transient(ClientError::check(response.responses[0].partitions[0].error_code, None))
        });
        self.await_state(partition, "has moved", |state| state.replicas == replicas);
    }

    pub(super) fn make_leader(&self, partition: Named, id: i32) {
        let mut replicas = self.await_in_sync(partition).replicas;
        replicas.sort_by_key(|replica| *replica != id);
        self.reassign(partition, &replicas);
        let named = TopicPartitions::default().with_topic(text(partition.0)).with_partitions(vec![partition.1]);
        let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![named]));
        eventually("the preferred leader is elected", || {
            let mut client = self.client();
            unless_transient(client.send(Route::Any, &request))?;
            (unless_transient(client.topic(partition.0))?.leader(partition.1).ok()? == id).then_some(())
        });
        self.await_state(partition, "has its preferred leader", |state| state.leader == Some(id));
    }

    /// Has each replica lead in turn, and expects the same bytes from all. Returns the records' values.
    #[track_caller]
    pub(super) fn identical_values(&self, partition: Named) -> Vec<String> {
        let replicas = self.await_in_sync(partition).replicas;
        let first = self.log(partition);
        for id in replicas {
            self.make_leader(partition, id);
            let log = self.log(partition);
            assert!(log == first, "broker {id} has {:?}, not {:?}", records_of(&log), records_of(&first));
        }
        self.values(partition)
    }
}
