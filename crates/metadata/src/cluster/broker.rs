//! What the cluster knows of each broker.

use serde::{Deserialize, Serialize};
use spool_config::operating::{CORDONED_LOG_DIRS, EVERY, PLACEMENT_KEYS};
use spool_config::{Settings, list_items};
use uuid::Uuid;

use super::image::{Configs, Directory};
use super::topic_config::MIN_ISR;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: i32,
    /// New at each registration, and never used twice in a cluster.
    pub epoch: i64,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// The broker is starting or presumed dead, and is left out of clients' metadata.
    pub fenced: bool,
    /// The broker has requested a controlled shutdown. Only a new registration clears this.
    pub stopping: bool,
    pub process: Process,
    /// The id of the directory that holds the broker's metadata log.
    pub directory_id: Uuid,
    /// The default in the broker's own configuration file, which may differ from the controller's.
    pub min_insync_replicas: usize,
    /// The broker's file does not set `min.insync.replicas`, so `min_insync_replicas` is only a lower bound.
    #[serde(default)]
    pub has_default_min_isr: bool,
    /// The broker epoch in which it last came back without one of its disks, or with an older copy of one, or 0.
    pub disk_lost_in_epoch: i64,
    /// Until it is first unfenced in this epoch: the last epoch in which it was, or -1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_serving_epoch: Option<i64>,
    /// What the broker's own file gives for [`PLACEMENT_KEYS`].
    #[serde(default, skip_serializing_if = "Configs::is_empty")]
    pub placement_settings: Configs,
}

/// Where clients of one listener are told to connect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

/// One run of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub id: Uuid,
    pub started_ms: i64,
}

/// What a node says of itself when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// Empty if its directories belong to no cluster yet.
    pub cluster_id: String,
    pub node_id: i32,
    pub is_broker: bool,
    pub process: Process,
    pub directory_id: Uuid,
    pub directories: Vec<Directory>,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub min_insync_replicas: usize,
    #[serde(default)]
    pub has_default_min_isr: bool,
    /// The epoch of the node's last registration, according to its own disk, or -1 if that has none.
    #[serde(default)]
    pub last_broker_epoch: Option<i64>,
    /// Asks the controller to reject the node if a missing directory may hold the last copy of a partition.
    pub guards_last_copies: bool,
    #[serde(default, skip_serializing_if = "Configs::is_empty")]
    pub placement_settings: Configs,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener.eq_ignore_ascii_case(listener))
    }

    /// The last epoch in which it was unfenced, or -1.
    pub(super) fn last_serving_epoch(&self) -> i64 {
        self.earlier_serving_epoch.unwrap_or(self.epoch)
    }

    /// Whether it may join an ISR or be made a leader.
    pub fn is_active(&self) -> bool {
        !self.fenced && !self.stopping
    }
}

impl Registration {
    /// This process's registration, once its ports are bound. Make only one, and resend it if an attempt fails.
    pub fn new(settings: &Settings, cluster_id: &str, directory_id: Uuid, directories: Vec<Directory>) -> Self {
        let endpoints = settings.listeners.iter().map(|listener| Endpoint {
            listener: listener.name.clone(),
            host: listener.advertised_host.clone(),
            port: listener.advertised_port,
        });
        let min_insync_replicas = settings.given(MIN_ISR).and_then(|value| value.parse().ok());
        Self {
            cluster_id: cluster_id.to_owned(),
            node_id: settings.node_id,
            is_broker: settings.cluster.is_broker,
            process: Process { id: spool_runtime::random_uuid(), started_ms: spool_runtime::unix_ms() },
            directory_id,
            directories,
            endpoints: endpoints.collect(),
            rack: settings.rack.clone(),
            min_insync_replicas: min_insync_replicas.unwrap_or(1),
            has_default_min_isr: min_insync_replicas.is_none(),
            last_broker_epoch: None,
            guards_last_copies: false,
            placement_settings: placement_settings(settings),
        }
    }

    /// Whether an older controller has dropped some of this from the stored broker.
    pub fn has_more_than(&self, broker: &Broker) -> bool {
        broker.has_default_min_isr != self.has_default_min_isr || broker.placement_settings != self.placement_settings
    }
}

fn placement_settings(settings: &Settings) -> Configs {
    let absolute = |item: &str| match std::path::absolute(item) {
        Ok(path) if item != EVERY => path.to_string_lossy().into_owned(),
        _ => item.to_owned(),
    };
    let given = PLACEMENT_KEYS.into_iter().filter_map(|name| {
        let value = settings.given(name)?;
        let as_paths = || Vec::from_iter(list_items(value).map(absolute)).join(",");
        Some((name.to_owned(), if name == CORDONED_LOG_DIRS { as_paths() } else { value.to_owned() }))
    });
    given.collect()
}
