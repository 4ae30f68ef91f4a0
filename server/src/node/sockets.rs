//! Binds the listeners. None sets `SO_REUSEPORT`, which would let a second broker share the port.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use spool_config::{Listener, Settings};
use tokio::net::TcpSocket;

use crate::transport::resolve_own_address;

/// How long to retry a bind. The kernel frees a dead process's io_uring, and so its ports, in the background.
const RELEASE_TIME: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// A port that is bound but not listening, so that clients do not hang on a broker that is waiting for its quorum.
pub(super) struct Port {
    socket: TcpSocket,
    address: String,
    backlog: u32,
}

/// Takes the clients' ports, in the order of `settings.listeners`, and the controller's. Writes their numbers back.
pub(super) fn bind_all(settings: &mut Settings) -> Result<(Vec<Port>, Option<Port>)> {
    let backlog = settings.socket_listen_backlog.cast_unsigned();
    let bind = |listener: &mut Listener| Port::bind(listener, backlog);
    let for_clients = settings.listeners.iter_mut().map(bind).collect::<Result<_>>()?;
    Ok((for_clients, settings.controller_listener.as_mut().map(bind).transpose()?))
}

impl Port {
    fn bind(listener: &mut Listener, backlog: u32) -> Result<Self> {
        let socket = resolve_own_address(&listener.host, listener.port).and_then(|address| {
            let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
            socket.set_reuseaddr(true)?;
            bind_once_free(&socket, address).map(|()| socket)
        });
        let socket = socket.map_err(|error| cannot_listen(&address(&listener.host, listener.port), &error))?;
        listener.port = socket.local_addr()?.port();
        if listener.advertised_port == 0 {
            listener.advertised_port = listener.port;
        }
        Ok(Self { socket, address: address(&listener.host, listener.port), backlog })
    }

    pub fn open(self) -> Result<tokio::net::TcpListener> {
        self.socket.listen(self.backlog).map_err(|error| cannot_listen(&self.address, &error))
    }

    /// The shards' listeners are in blocking mode. Connections inherit the sizes of their buffers, which the kernel
    /// caps at `net.core.wmem_max` and `rmem_max`.
    pub fn open_for_shard(self, settings: &Settings) -> Result<TcpListener> {
        let capped = |bytes: usize| bytes.min(i32::MAX as usize) as u32;
        if let Some(bytes) = settings.socket_send_buffer_bytes {
            self.socket.set_send_buffer_size(capped(bytes))?;
        }
        if let Some(bytes) = settings.socket_receive_buffer_bytes {
            self.socket.set_recv_buffer_size(capped(bytes))?;
        }
        let listener = self.open()?.into_std()?;
        listener.set_nonblocking(false)?;
        Ok(listener)
    }
}

/// Shuts a listener down when dropped. Otherwise io_uring could keep it accepting clients after the process exits.
pub(super) struct Closer(TcpStream);

impl Closer {
    pub fn of(listener: &TcpListener) -> io::Result<Self> {
        Ok(Self(listener.as_fd().try_clone_to_owned()?.into()))
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

fn cannot_listen(address: &str, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot listen on {address}: {error}. {}", advice(error))
}

fn bind_once_free(socket: &TcpSocket, address: SocketAddr) -> io::Result<()> {
    let deadline = Instant::now() + RELEASE_TIME;
    loop {
        match socket.bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}

/// `HOST:PORT` as a client would write it.
pub(super) fn address(host: &str, port: u16) -> String {
    match host {
        "" => format!("0.0.0.0:{port}"),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::AddrInUse => "Stop the program that has the port, or choose another with --listen HOST:PORT",
        ErrorKind::PermissionDenied => "Ports below 1024 need privileges; choose another with --listen HOST:PORT",
        _ => "Listen on an address of this machine, and put the one that clients use in advertised.listeners",
    }
}
