//! What the settings say of this node's place in the quorum.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use spool_config::{Settings, Voter};
use uuid::Uuid;

use super::types::{Address, Member, RaftId, node_id, raft_id};

/// An address at which the settings expect a controller.
#[derive(Clone, Debug)]
pub(crate) struct Seed {
    pub node_id: Option<i32>,
    pub address: Address,
}

pub(crate) struct Plan {
    pub settings: Settings,
    pub id: RaftId,
    pub member: Member,
    pub process: Uuid,
    /// The other controllers. This node is left out as far as the settings show which entry is its own.
    pub seeds: Vec<Seed>,
    is_listed: AtomicBool,
}

/// Whether the settings name a controller that may be another node.
pub fn has_peers(settings: &Settings) -> bool {
    let cluster = &settings.cluster;
    cluster.voters.iter().any(|voter| voter.id != settings.node_id) || !cluster.bootstrap_servers.is_empty()
}

/// Refuses listeners that do not fit the node's roles.
pub fn check_listeners(settings: &Settings) -> Result<()> {
    let (cluster, listener) = (&settings.cluster, settings.controller_listener.as_ref());
    ensure!(
        !cluster.is_controller || listener.is_some() || (cluster.is_broker && !has_peers(settings)),
        "this controller has no listener for the metadata quorum. Add one such as CONTROLLER://:9093 to listeners, and \
         set controller.listener.names=CONTROLLER"
    );
    ensure!(
        cluster.is_controller || listener.is_none(),
        "listeners has a controller listener, but process.roles lacks controller. Remove it from listeners"
    );
    ensure!(
        cluster.is_broker || settings.listeners.is_empty(),
        "listeners has an address for clients, but process.roles lacks broker. Keep only the controller listener"
    );
    Ok(())
}

fn address_of(voter: &Voter) -> Address {
    Address { host: voter.host.clone(), port: voter.port }
}

impl Plan {
    /// The listeners must be bound.
    pub fn new(settings: &Settings, directory_id: Uuid) -> Self {
        let cluster = &settings.cluster;
        let own_entry = cluster.voters.iter().find(|voter| voter.id == settings.node_id);
        let address = settings.controller_listener.as_ref().map(|listener| {
            let advertised = Address { host: listener.advertised_host.clone(), port: listener.advertised_port };
            own_entry.map_or(advertised, address_of)
        });
        let voters = cluster.voters.iter().map(|voter| Seed { node_id: Some(voter.id), address: address_of(voter) });
        let mut seeds: Vec<Seed> = voters.collect();
        if seeds.is_empty() {
            let servers = cluster.bootstrap_servers.iter().cloned();
            seeds.extend(servers.map(|(host, port)| Seed { node_id: None, address: Address { host, port } }));
        }
        let listed = seeds.len();
        seeds.retain(|seed| seed.node_id.map_or(Some(&seed.address) != address.as_ref(), |id| id != settings.node_id));
        Self {
            settings: settings.clone(),
            id: raft_id(settings.node_id, directory_id),
            member: Member { directory_id, address },
            process: Uuid::new_v4(),
            is_listed: AtomicBool::new(listed == 0 || seeds.len() < listed),
            seeds,
        }
    }

    /// Whether no other node can reach this one, nor it any other.
    pub fn is_alone(&self) -> bool {
        self.seeds.is_empty() && self.member.address.is_none()
    }

    /// Whether this node's own settings name it as a voter.
    pub fn is_listed(&self) -> bool {
        self.is_listed.load(Ordering::Relaxed)
    }

    /// Called when a listed address has turned out to be this node under another name.
    pub fn note_listed(&self) {
        self.is_listed.store(true, Ordering::Relaxed);
    }

    /// An address in the settings overrides the one in the log, so that a whole quorum can move to new addresses.
    pub fn address_of(&self, id: RaftId, member: &Member) -> Option<Address> {
        let seed = self.seeds.iter().find(|seed| seed.node_id == Some(node_id(id)));
        seed.map(|seed| seed.address.clone()).or_else(|| member.address.clone())
    }
}
