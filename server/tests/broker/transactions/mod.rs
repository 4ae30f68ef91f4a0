//! Transactions over the wire, in both versions of the protocol.

mod admin;
pub mod client;
mod failover;
mod fixture;
mod offsets;
pub mod producer;
mod records;

use self::client::Client;
use self::producer::{Producer, Protocol};
use crate::support::Broker;

const BOTH: [Protocol; 2] = [Protocol::First, Protocol::Second];
const COMMIT: bool = true;
const ABORT: bool = false;
const SMALL_TOPICS: [&str; 2] = ["transaction.state.log.num.partitions=3", "offsets.topic.num.partitions=3"];

/// With the topic `orders`, whose two partitions are on different shards.
fn start(overrides: &[&str], configs: &[(&str, &str)]) -> (Broker, Client) {
    let broker = Broker::start_with(&[&SMALL_TOPICS, overrides].concat());
    let mut client = Client::connect(broker.address());
    client.create_orders(2, 1, configs);
    (broker, client)
}

/// As `kill -9`. The port changes, so clients have to connect again.
fn crash(broker: &mut Broker) -> Client {
    broker.crash_and_restart();
    Client::connect(broker.address())
}
