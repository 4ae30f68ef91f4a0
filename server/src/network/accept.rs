//! Accepts connections, and gives each to the shard that has the fewest.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spool_runtime::{Listening, ShardId, Sharded, TcpListener};

use super::connection;
use super::descriptors::Descriptors;
use super::permits::ConnectionCounts;
use crate::network::SocketServer;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Lets the shards notice clients that have just left, before the first one past the limit is refused.
const GRACE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The listeners are in the order of the settings.
pub fn start(server: &Rc<SocketServer>, listeners: Vec<Listening>) {
    let counts = ConnectionCounts::new(server.shard_ids().len());
    for (nth, listener) in listeners.into_iter().enumerate() {
        spool_runtime::spawn(accept(server.clone(), nth, TcpListener::new(listener), counts.clone()));
    }
}

async fn accept(server: Rc<SocketServer>, nth: usize, listener: TcpListener, counts: Arc<ConnectionCounts>) {
    let settings = server.settings();
    // As in Kafka, clients cannot crowd the brokers out of a listener of their own.
    let is_for_brokers = settings.listeners.len() > 1 && settings.listeners[nth].name == settings.inter_broker_listener;
    let has_tls = settings.listeners.iter().any(|listener| settings.security.policy(listener).tls.is_some());
    let descriptors = Descriptors::of(settings);
    let most = match is_for_brokers {
        true => descriptors.all_connections,
        false => {
            descriptors.client_connections.min(settings.max_connections).min(settings.memory.max_connections(has_tls))
        }
    };
    let (mut failing, mut was_full, mut warned_at) = (false, false, None::<Instant>);
    loop {
        match listener.accept().await {
            Ok(stream) => {
                failing = false;
                let is_full = || counts.taken() >= most;
                if is_full() && !was_full {
                    spool_runtime::sleep(GRACE).await;
                }
                was_full = is_full();
                if was_full {
                    if warned_at.is_none_or(|at| spool_runtime::elapsed(at) > WARNING_INTERVAL) {
                        tracing::warn!(
                            "refusing new clients: max.connections, spool.memory.bytes and `ulimit -n` allow {most}"
                        );
                        warned_at = Some(spool_runtime::now());
                    }
                    drop(stream);
                    spool_runtime::yield_if_busy().await;
                    continue;
                }
                let permit = counts.take();
                server
                    .mailboxes()
                    .of(ShardId(permit.shard))
                    .post(move |server| connection::start(server, stream, nth, permit));
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                spool_runtime::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
