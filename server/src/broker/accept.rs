//! Accepts connections, and gives each to the shard that has the fewest.

use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::descriptors::Descriptors;
use super::seats::Seats;
use super::{Shard, connection};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Lets the shards notice clients that have just left, before the first one past the limit is refused.
const GRACE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) fn start(shard: &Rc<Shard>, listeners: Vec<(usize, TcpListener)>) {
    let seats = Seats::new(shard.ids().count());
    for (nth, listener) in listeners {
        set_buffer_size(&listener, libc::SO_SNDBUF, shard.settings.socket_send_buffer_bytes);
        set_buffer_size(&listener, libc::SO_RCVBUF, shard.settings.socket_receive_buffer_bytes);
        let listener = spool_runtime::TcpListener::new(listener);
        spool_runtime::spawn(accept(shard.clone(), nth, listener, seats.clone()));
    }
}

/// Connections inherit the size from their listener. The kernel caps it at `net.core.wmem_max` or `rmem_max`.
fn set_buffer_size(listener: &TcpListener, option: libc::c_int, bytes: Option<usize>) {
    let Some(bytes) = bytes.map(|bytes| libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX)) else { return };
    let (value, length) = (std::ptr::from_ref(&bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: the descriptor is open, and the kernel reads just the one integer.
    if unsafe { libc::setsockopt(listener.as_raw_fd(), libc::SOL_SOCKET, option, value, length) } != 0 {
        tracing::warn!("cannot set a socket's buffer to {bytes} bytes: {}", std::io::Error::last_os_error());
    }
}

async fn accept(shard: Rc<Shard>, nth: usize, listener: spool_runtime::TcpListener, seats: Arc<Seats>) {
    let settings = &shard.settings;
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
                let is_full = || seats.taken() >= most;
                if is_full() && !was_full {
                    spool_runtime::sleep(GRACE).await;
                }
                was_full = is_full();
                if was_full {
                    if warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                        tracing::warn!(
                            "refusing new clients: max.connections, spool.memory.bytes and `ulimit -n` allow {most}"
                        );
                        warned_at = Some(Instant::now());
                    }
                    drop(stream);
                    spool_runtime::yield_if_busy().await;
                    continue;
                }
                let seat = seats.take();
                shard.mailboxes[seat.shard].post(move |shard| connection::start(shard, stream, nth, seat));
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
