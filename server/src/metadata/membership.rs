//! The rules for brokers that come, go and return.

use kafka_protocol::ResponseError;

use super::broker::{Broker, Registration};
use super::draft::{Draft, Refusal};
use super::image::Image;
use super::record::Record;

impl Image {
    pub fn check_cluster(&self, node: &Registration) -> Result<(), Refusal> {
        if node.cluster_id.is_empty() || self.cluster_id.is_empty() || node.cluster_id == self.cluster_id {
            return Ok(());
        }
        let message = format!(
            "node {} belongs to cluster {}, but this is cluster {}. Check controller.quorum.voters and log.dirs",
            node.node_id, node.cluster_id, self.cluster_id
        );
        Err(Refusal::new(ResponseError::InconsistentClusterId, message))
    }
}

impl Draft<'_> {
    /// Gives the cluster its id, unless it has one.
    pub fn name_cluster(&mut self, cluster_id: &str) {
        if self.image().cluster_id.is_empty() && !cluster_id.is_empty() {
            self.push(Record::ClusterId(cluster_id.to_owned()));
        }
    }

    /// Takes a new process into the cluster, fenced, in place of any with its id. Returns its broker epoch, or -1.
    pub fn register(&mut self, node: Registration) -> Result<i64, Refusal> {
        self.image().check_cluster(&node)?;
        self.image().check_last_copies(&node)?;
        self.name_cluster(&node.cluster_id);
        let (node_id, known) = (node.node_id, self.image().directories(node.node_id));
        let lost_disk = self.image().missing_directories(&node).next().is_some();
        if known != node.directories {
            self.push(Record::Directories { node_id, directories: node.directories });
        }
        let epoch = if node.is_broker { self.image().last_broker_epoch() + 1 } else { -1 };
        let earlier_loss = self.image().broker(node_id).map(|old| old.disk_lost_in_epoch);
        if node.is_broker {
            self.push(Record::Broker(Broker {
                id: node_id,
                epoch,
                endpoints: node.endpoints,
                rack: node.rack,
                fenced: true,
                stopping: false,
                process: node.process,
                directory_id: node.directory_id,
                min_insync_replicas: node.min_insync_replicas,
                disk_lost_in_epoch: if lost_disk { epoch } else { earlier_loss.unwrap_or(0) },
            }));
        } else if earlier_loss.is_some() {
            self.push(Record::RemoveBroker(node_id));
        }
        if lost_disk {
            tracing::warn!("node {node_id} has lost a disk, so its replicas count for nothing until they catch up");
        }
        self.revise_replicas_of(node_id, |partition| {
            if lost_disk {
                partition.distrust(|id| id == node_id);
                // An only replica begins again, and a new epoch lets its consumers find that out.
                partition.leader_epoch += i32::from(partition.replicas.len() == 1);
            }
        });
        Ok(epoch)
    }

    pub fn fence_broker(&mut self, node_id: i32) {
        self.change_broker(node_id, |broker| broker.fenced = true);
    }

    pub fn unfence_broker(&mut self, node_id: i32) {
        self.change_broker(node_id, |broker| broker.fenced &= broker.stopping);
    }

    /// Hands over all that another replica can take. The broker goes on serving the rest.
    pub fn relieve_broker(&mut self, node_id: i32) {
        self.change_broker(node_id, |broker| broker.stopping = true);
    }

    /// Fences a process for good.
    pub fn retire_broker(&mut self, node_id: i32) {
        self.change_broker(node_id, |broker| (broker.fenced, broker.stopping) = (true, true));
    }

    /// Forgets a broker. Its directories stay known, so that if it returns, its logs are trusted as far as before.
    pub fn unregister_broker(&mut self, node_id: i32) -> Result<(), Refusal> {
        let image = self.image();
        let broker = image.broker(node_id).ok_or_else(|| {
            Refusal::new(
                ResponseError::BrokerIdNotRegistered,
                format!("Broker ID {node_id} is not currently registered"),
            )
        })?;
        let refuse = |message| Err(Refusal::new(ResponseError::InvalidRequest, message));
        let replicas = image.load(node_id).replicas;
        if !broker.fenced && replicas > 0 {
            return refuse(format!(
                "Broker {node_id} is running and holds {replicas} replica(s). Move them to other brokers, or stop it."
            ));
        }
        if image.brokers().count() == 1 {
            return refuse(format!("Broker {node_id} is the cluster's only broker."));
        }
        self.push(Record::RemoveBroker(node_id));
        self.revise_replicas_of(node_id, |_| {});
        Ok(())
    }

    fn change_broker(&mut self, node_id: i32, change: impl FnOnce(&mut Broker)) {
        let Some(old) = self.image().broker(node_id) else { return };
        let mut new = old.clone();
        change(&mut new);
        if new != *old {
            self.push(Record::Broker(new));
            self.revise_replicas_of(node_id, |_| {});
        }
    }
}
