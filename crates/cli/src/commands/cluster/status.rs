//! `spool cluster status`.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use spool_client::{BrokerInfo, ClientError, Cluster, ClusterDescription, QuorumInfo};
use spool_metadata::FeatureLevel;
use spool_text::output::{Output, Table, counted, listed, or_dash, printable};

use super::replication_factors::{TooFewReplicas, too_few_replicas};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The text names this many partitions in trouble. The JSON has them all.
const MAX_LISTED: usize = 20;

#[derive(Serialize)]
struct Status {
    cluster_id: String,
    healthy: bool,
    feature_level: Option<i16>,
    controller: Option<i32>,
    /// Absent while the quorum has no leader.
    quorum: Option<QuorumInfo>,
    brokers: Vec<BrokerStatus>,
    partitions: usize,
    moving: usize,
    offline: usize,
    /// Includes the partitions that are offline.
    under_replicated: Vec<UnderReplicated>,
    too_few_replicas: Vec<TooFewReplicas>,
    /// The brokers that cannot serve all of their groups and transactional ids.
    coordinators_not_loaded: Vec<i32>,
}

#[derive(Serialize)]
struct BrokerStatus {
    #[serde(flatten)]
    broker: BrokerInfo,
    leaders: usize,
    replicas: usize,
}

#[derive(Serialize)]
struct UnderReplicated {
    topic: String,
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
}

pub fn run(cluster: &mut Cluster, output: Output, wait: bool) -> Result<()> {
    let timeout = cluster.options().timeout;
    let deadline = Instant::now() + timeout;
    loop {
        let status = Status::of(cluster)?;
        let lagging = status.quorum.iter().flat_map(|quorum| &quorum.voters).find(|voter| voter.lag != Some(0));
        if !wait || (status.healthy && lagging.is_none()) || Instant::now() >= deadline {
            output.print(&status, &status)?;
            ensure!(!wait || status.healthy, "the cluster did not become healthy within {timeout:?}");
            if let Some(voter) = lagging.filter(|_| wait) {
                bail!("voter {} did not catch up within {timeout:?}", voter.id);
            }
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

impl Status {
    fn of(cluster: &mut Cluster) -> Result<Self, ClientError> {
        let quorum = match cluster.describe_quorum() {
            Err(error) if error.is_retriable() => None,
            outcome => Some(outcome?),
        };
        let moving = if quorum.is_some() { cluster.reassignments()?.len() } else { 0 };
        let ClusterDescription { cluster_id, brokers } = cluster.describe_cluster()?;

        let (topics, feature_level) = (cluster.topics()?, cluster.feature_level()?);
        let too_few_replicas = match too_few_replicas(cluster, &brokers, &topics) {
            // The broker that was asked is down, though it is still listed as up.
            Err(error) if error.is_retriable() => None,
            outcome => Some(outcome?),
        };
        // A user's topic may have few replicas on purpose. Internal ones cannot grow in the middle of an upgrade.
        let can_grow = feature_level >= Some(FeatureLevel::V2.0 as i16);
        let has_enough = too_few_replicas.as_ref().is_some_and(|all| !can_grow || all.iter().all(|it| !it.is_internal));

        // Without a quorum, brokers that are gone still count as up.
        let up = brokers.iter().filter(|broker| broker.up && quorum.is_some()).map(|broker| broker.id);
        let coordinators_not_loaded: Vec<_> = up.filter(|&id| !cluster.has_loaded_coordinators(id)).collect();

        let (mut leaders, mut replicas) = (HashMap::<i32, usize>::new(), HashMap::<i32, usize>::new());
        let (mut partitions, mut under_replicated) = (0, Vec::new());
        for topic in topics {
            partitions += topic.partitions.len();
            for partition in topic.partitions {
                partition.leader.iter().for_each(|&id| *leaders.entry(id).or_default() += 1);
                partition.replicas.iter().for_each(|&id| *replicas.entry(id).or_default() += 1);
                if partition.leader.is_none() || partition.in_sync_replicas.len() < partition.replicas.len() {
                    under_replicated.push(UnderReplicated {
                        topic: topic.name.clone(),
                        partition: partition.index,
                        leader: partition.leader,
                        replicas: partition.replicas,
                        isr: partition.in_sync_replicas,
                    });
                }
            }
        }
        let count = |counts: &HashMap<i32, usize>, id| counts.get(&id).copied().unwrap_or(0);
        Ok(Self {
            cluster_id,
            healthy: quorum.as_ref().is_some_and(|quorum| quorum.voters.iter().all(|voter| voter.up))
                && under_replicated.is_empty()
                && has_enough
                && coordinators_not_loaded.is_empty()
                && brokers.iter().all(|broker| broker.up),
            feature_level,
            controller: quorum.as_ref().map(|quorum| quorum.leader),
            quorum,
            brokers: (brokers.into_iter())
                .map(|broker| BrokerStatus {
                    leaders: count(&leaders, broker.id),
                    replicas: count(&replicas, broker.id),
                    broker,
                })
                .collect(),
            partitions,
            moving,
            offline: under_replicated.iter().filter(|partition| partition.leader.is_none()).count(),
            under_replicated,
            too_few_replicas: too_few_replicas.unwrap_or_default(),
            coordinators_not_loaded,
        })
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let up = self.brokers.iter().filter(|status| status.broker.up).count();
        let state = |up| if up { "up" } else { "down" }.to_owned();
        let health = if self.healthy { "healthy" } else { "NOT healthy" };
        let (name, brokers) = (printable(&self.cluster_id), counted(self.brokers.len(), "broker"));
        writeln!(f, "Cluster {name}: {health}, {up} of {brokers} up\n")?;
        let rows = self.brokers.iter().map(|BrokerStatus { broker, leaders, replicas }| {
            [
                broker.id.to_string(),
                format!("{}:{}", broker.host, broker.port),
                or_dash(broker.rack.as_ref()),
                state(broker.up),
                leaders.to_string(),
                replicas.to_string(),
            ]
        });
        writeln!(f, "{}", Table::new([">BROKER", "ADDRESS", "RACK", "STATE", ">LEADERS", ">REPLICAS"], rows))?;

        match &self.quorum {
            None => writeln!(f, "The quorum has no leader, so what is shown here may be out of date.\n")?,
            Some(quorum) => {
                let role = |id| if id == quorum.leader { "controller" } else { "standby" }.to_owned();
                let rows = quorum
                    .voters
                    .iter()
                    .map(|voter| [voter.id.to_string(), role(voter.id), state(voter.up), or_dash(voter.lag)]);
                writeln!(f, "{}", Table::new([">VOTER", "ROLE", "STATE", ">LAG"], rows))?;
            }
        }

        let (partitions, lacking) = (counted(self.partitions, "partition"), self.under_replicated.len());
        writeln!(f, "{partitions}: {lacking} under-replicated, {} offline, {} moving\n", self.offline, self.moving)?;
        if lacking > 0 {
            let rows = self.under_replicated.iter().take(MAX_LISTED).map(|lacking| {
                let UnderReplicated { topic, partition, leader, replicas, isr } = lacking;
                [topic.clone(), partition.to_string(), or_dash(*leader), listed(replicas), listed(isr)]
            });
            Table::new(["TOPIC", ">PARTITION", ">LEADER", "REPLICAS", "ISR"], rows).fmt(f)?;
        }
        if lacking > MAX_LISTED {
            writeln!(f, "and {} more; --json lists them all", lacking - MAX_LISTED)?;
        }
        for id in &self.coordinators_not_loaded {
            writeln!(
                f,
                "Broker {id} has not loaded all of its groups and transactions. If that lasts, its log says why."
            )?;
        }
        if !self.too_few_replicas.is_empty() {
            let topics = counted(self.too_few_replicas.len(), "topic");
            writeln!(f, "{topics} with fewer replicas than a new one would get:\n")?;
            let rows = self.too_few_replicas.iter().take(MAX_LISTED);
            let rows = rows.map(|it| [it.topic.clone(), it.replication_factor.to_string(), it.expected.to_string()]);
            Table::new(["TOPIC", ">REPLICAS", ">EXPECTED"], rows).fmt(f)?;
        }
        Ok(())
    }
}
