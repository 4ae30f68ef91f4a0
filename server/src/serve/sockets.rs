//! Binds the listeners. glommio's own `bind` sets `SO_REUSEPORT`, which would let a second broker share the port.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsRawFd;

use anyhow::{Result, anyhow};

use crate::settings::{Listener, Settings};

/// Returns each socket with its index in `settings.listeners`, and writes the ports that were bound back there.
pub(super) fn bind_all(settings: &mut Settings) -> Result<Vec<(usize, TcpListener)>> {
    let mut sockets = Vec::new();
    for (index, listener) in settings.listeners.iter_mut().enumerate() {
        let socket = bind(listener, settings.socket_listen_backlog).map_err(|error| {
            anyhow!("cannot listen on {}: {error}. {}", address(&listener.host, listener.port), advice(&error))
        })?;
        listener.port = socket.local_addr()?.port();
        if listener.advertised_port == 0 {
            listener.advertised_port = listener.port;
        }
        sockets.push((index, socket));
    }
    Ok(sockets)
}

/// `HOST:PORT` as a client would write it.
pub(super) fn address(host: &str, port: u16) -> String {
    match host {
        "" => format!("0.0.0.0:{port}"),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

fn bind(listener: &Listener, backlog: i32) -> io::Result<TcpListener> {
    let socket = bind_address(&listener.host, listener.port)?;
    // SAFETY: the descriptor is open. Listening again only changes the backlog.
    if unsafe { libc::listen(socket.as_raw_fd(), backlog) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(socket)
}

/// An empty host means every interface.
pub fn bind_address(host: &str, port: u16) -> io::Result<TcpListener> {
    if host.is_empty() { bind_every_interface(port) } else { bind_host(host, port) }
}

/// Takes one address only, and IPv4 first as Java does. Trying the next when it is busy would hide a second broker.
fn bind_host(host: &str, port: u16) -> io::Result<TcpListener> {
    let address = std::net::ToSocketAddrs::to_socket_addrs(&(host, port))?.min_by_key(|address| address.is_ipv6());
    TcpListener::bind(address.ok_or(ErrorKind::AddrNotAvailable)?)
}

/// One IPv6 socket serves both families, unless the machine has no IPv6 or keeps the two apart.
fn bind_every_interface(port: u16) -> io::Result<TcpListener> {
    if std::fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|only| only.trim() == "0") {
        TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
    } else {
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
    }
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::AddrInUse => "Stop the program that has the port, or choose another with --listen HOST:PORT",
        ErrorKind::PermissionDenied => "Ports below 1024 need privileges; choose another with --listen HOST:PORT",
        _ => "Listen on an address of this machine, and put the one that clients use in advertised.listeners",
    }
}
