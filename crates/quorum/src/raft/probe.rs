//! Tells a dead broker from a slow one, so that a dead one is fenced without waiting for its session to time out.

use std::time::Duration;

use futures::future::join_all;
use spool_metadata::Broker;
use spool_metadata::controller::Request;
use tokio::time::timeout;

use crate::Quorum;
use crate::net::{Peers, Unmet};
use crate::types::Address;

/// A killed process's listener can outlive its connections by a moment, so one probe is not enough.
const INTERVAL: Duration = Duration::from_millis(50);
/// A refused connection takes one round trip. Waiting longer for a silent machine would delay the other probes.
const TIMEOUT: Duration = Duration::from_millis(500);

/// Runs on the leader. While a serving broker has no connection to it, tries that broker's port.
pub(crate) async fn watch_brokers(quorum: &Quorum) {
    let (mut links, mut applied) = (quorum.peers.watch(), quorum.applied.clone());
    loop {
        let suspects: Vec<Broker> = {
            let (links, applied) = (links.borrow_and_update(), applied.borrow_and_update());
            let is_here =
                |process| process == quorum.plan.process || links.iter().any(|link| link.peer.process == process);
            applied.image.brokers().filter(|broker| !broker.fenced && !is_here(broker.process.id)).cloned().collect()
        };
        join_all(suspects.iter().map(|broker| probe(quorum, broker))).await;
        tokio::select! {
            () = tokio::time::sleep(INTERVAL), if !suspects.is_empty() => {}
            Ok(()) = links.changed() => {}
            Ok(()) = applied.changed() => {}
        }
    }
}

async fn probe(quorum: &Quorum, broker: &Broker) {
    let endpoint = broker.endpoint(&quorum.plan.settings.inter_broker_listener).or(broker.endpoints.first());
    let Some(address) = endpoint.map(|endpoint| Address { host: endpoint.host.clone(), port: endpoint.port }) else {
        return;
    };
    if matches!(timeout(TIMEOUT, Peers::connect(&address)).await, Ok(Err(Unmet::Refused))) {
        quorum.jobs.control(Request::PortClosed { node_id: broker.id, epoch: broker.epoch }).await.ok();
    }
}
