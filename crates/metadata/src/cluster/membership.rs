//! The rules for brokers that come, go and return.

use kafka_protocol::ResponseError;
use spool_config::operating::CORDONED_LOG_DIRS;

use super::broker::{Broker, Registration};
use super::cordons::check_cordoned;
use super::draft::{Draft, Refusal};
use super::image::Image;
use super::record::Record;

impl Image {
    /// Of the node's last registration as a broker, or -1.
    pub fn broker_epoch(&self, node_id: i32) -> i64 {
        self.broker(node_id).map_or(-1, |broker| broker.epoch)
    }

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
        check_cordoned(node.placement_settings.get(CORDONED_LOG_DIRS).map_or("", String::as_str), &node.directories)?;
        self.name_cluster(&node.cluster_id);
        let (node_id, known) = (node.node_id, self.image().directories(node.node_id));
        let lost_disk = self.image().missing_directories(&node).next().is_some();
        // A broker has its registration on its own disk before it serves, but may be killed before that.
        let last_serving_epoch = self.image().broker(node_id).map_or(-1, Broker::last_serving_epoch);
        let is_restored = !lost_disk && node.last_broker_epoch.is_some_and(|epoch| epoch < last_serving_epoch);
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
                has_default_min_isr: node.has_default_min_isr,
                disk_lost_in_epoch: if lost_disk || is_restored { epoch } else { earlier_loss.unwrap_or(0) },
                earlier_serving_epoch: Some(last_serving_epoch),
                placement_settings: node.placement_settings,
            }));
        } else if earlier_loss.is_some() {
            self.push(Record::RemoveBroker(node_id));
        }
        if lost_disk {
            tracing::warn!("node {node_id} has lost a disk, so its replicas count for nothing until they catch up");
        }
        if is_restored {
            tracing::warn!(
                "node {node_id} was restored from an older copy of its disk, so its replicas must catch up before they lead"
            );
        }
        self.revise_replicas_of(node_id, |partition| {
            if lost_disk || (is_restored && partition.holders().any(|holder| holder != node_id)) {
                partition.distrust(|id| id == node_id);
            }
            // The only replica has lost records, and a new leader epoch lets consumers detect the truncation.
            if (lost_disk || is_restored) && partition.replicas.len() == 1 {
                partition.restart_uncleanly(node_id);
                partition.leader_epoch += 1;
            }
        });
        Ok(epoch)
    }

    /// Stores what an older controller dropped from the broker's registration.
    pub fn complete_registration(&mut self, node: &Registration) {
        let pins = self.image().pins(node.node_id);
        self.change_broker(node.node_id, |broker| {
            broker.has_default_min_isr = node.has_default_min_isr;
            broker.placement_settings.clone_from(&node.placement_settings);
        });
        self.follow_pins(node.node_id, &pins);
    }

    pub fn fence_broker(&mut self, node_id: i32) {
        self.change_broker(node_id, |broker| broker.fenced = true);
    }

    pub fn unfence_broker(&mut self, node_id: i32) {
        self.change_broker(node_id, |broker| {
            broker.fenced &= broker.stopping;
            broker.earlier_serving_epoch.take_if(|_| !broker.fenced);
        });
    }

    /// Controlled shutdown: moves every leadership that another replica can take. The broker keeps serving the rest.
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
        self.reopen(node_id);
        self.revise_all(|draft, topic, old| {
            let is_named = old.replicas.contains(&node_id) || old.vacated.contains(&node_id);
            is_named.then(|| draft.revised(topic, old, |new| new.vacated.retain(|&id| id != node_id)))?
        });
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
