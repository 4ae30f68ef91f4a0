//! Finds the address that a listener binds.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

/// An empty host means every interface.
pub fn bind_address(host: &str, port: u16) -> io::Result<TcpListener> {
    TcpListener::bind(resolve_own_address(host, port)?)
}

/// Takes one address only, and IPv4 first as Java does. Trying the next when it is busy would hide a second broker.
pub fn resolve_own_address(host: &str, port: u16) -> io::Result<SocketAddr> {
    if host.is_empty() {
        return Ok(SocketAddr::new(every_interface(), port));
    }
    Ok((host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?)
}

/// One IPv6 socket serves both families, unless the machine has no IPv6 or keeps the two apart.
fn every_interface() -> IpAddr {
    let is_shared = std::fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|only| only.trim() == "0");
    if is_shared { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}
