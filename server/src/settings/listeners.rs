//! Works out where the broker listens, and the address that it tells clients to use.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::given::Given;

/// An address that serves clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    /// The host to bind. Empty means every interface.
    pub host: String,
    pub port: u16,
    pub advertised_host: String,
    /// Where this is 0 in the settings, start-up replaces it with the port that was bound.
    pub advertised_port: u16,
}

struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

/// The listeners for clients. A controller's listener is left out: a quorum of one has no peer to listen for.
pub(super) fn resolve(given: &Given) -> Result<Vec<Listener>> {
    let bound = match given.get("listeners") {
        None if given.get("port").or(given.get("host.name")).is_some() => vec![old_endpoint(given, "", 9092)],
        _ => endpoints(given, "listeners")?,
    };
    let mut advertised = endpoints(given, "advertised.listeners")?;
    if advertised.is_empty() && given.get("advertised.port").or(given.get("advertised.host.name")).is_some() {
        advertised.push(old_endpoint(given, "advertised.", 0));
    }
    let controllers = given.list("controller.listener.names");
    let for_clients = |endpoint: &&Endpoint| !controllers.iter().any(|name| name.eq_ignore_ascii_case(&endpoint.name));
    let is_bound = |name: &str| bound.iter().any(|endpoint| endpoint.name.eq_ignore_ascii_case(name));

    for Endpoint { name, host, .. } in advertised.iter().filter(for_clients) {
        ensure!(is_bound(name), "advertised.listeners names {name}, which is not in listeners; use the same names");
        ensure!(
            host.is_empty() || !is_wildcard(host),
            "advertised.listeners gives {host}, which no client can connect to; give this machine's name or address"
        );
    }
    if let Some(name) = given.get("inter.broker.listener.name").filter(|name| !name.is_empty()) {
        ensure!(is_bound(name), "inter.broker.listener.name is {name}, which is not in listeners");
    }

    let mut listeners = Vec::new();
    for endpoint in bound.iter().filter(for_clients) {
        require_plaintext(given, &endpoint.name)?;
        let public = advertised.iter().find(|public| public.name == endpoint.name).unwrap_or(endpoint);
        let host = [&public.host, &endpoint.host].into_iter().find(|host| !is_wildcard(host));
        listeners.push(Listener {
            name: endpoint.name.clone(),
            host: endpoint.host.clone(),
            port: endpoint.port,
            advertised_host: host.cloned().map_or_else(host_name, Ok)?,
            advertised_port: public.port,
        });
    }
    ensure!(!listeners.is_empty(), "listeners has no address for clients; add one such as PLAINTEXT://127.0.0.1:9092");
    Ok(listeners)
}

/// The `host.name` and `port` of files from before Kafka had listeners.
fn old_endpoint(given: &Given, prefix: &str, default_port: u16) -> Endpoint {
    let port = given.get(&format!("{prefix}port")).and_then(|port| port.parse().ok());
    let host = given.text(&format!("{prefix}host.name")).to_owned();
    Endpoint { name: "PLAINTEXT".into(), host, port: port.unwrap_or(default_port) }
}

fn endpoints(given: &Given, key: &str) -> Result<Vec<Endpoint>> {
    let mut all: Vec<Endpoint> = Vec::new();
    for text in given.list(key) {
        let endpoint = parse(text).ok_or_else(|| {
            anyhow!("{key}: cannot read {text}; expected NAME://HOST:PORT, as in PLAINTEXT://127.0.0.1:9092")
        })?;
        let name = &endpoint.name;
        ensure!(all.iter().all(|other| other.name != *name), "{key} names {name} twice; give each its own name");
        all.push(endpoint);
    }
    Ok(all)
}

fn parse(text: &str) -> Option<Endpoint> {
    let (name, address) = text.split_once("://")?;
    let (host, port) = address.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    let is_host = host.len() <= 255 && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c));
    let endpoint = Endpoint { name: name.to_ascii_uppercase(), host: host.to_owned(), port: port.parse().ok()? };
    (is_host && !name.is_empty()).then_some(endpoint)
}

fn require_plaintext(given: &Given, name: &str) -> Result<()> {
    let map = given.list("listener.security.protocol.map");
    let mut pairs = map.iter().filter_map(|pair| pair.split_once(':'));
    let mapped = pairs.find(|(listener, _)| listener.trim().eq_ignore_ascii_case(name));
    match mapped.map_or(name, |(_, protocol)| protocol.trim()).to_ascii_uppercase().as_str() {
        "PLAINTEXT" => Ok(()),
        protocol @ ("SSL" | "SASL_SSL" | "SASL_PLAINTEXT") => bail!(
            "the listener {name} asks for {protocol}, which cannot be honoured: Spool has neither TLS nor SASL. \
             Use a PLAINTEXT listener on a trusted network"
        ),
        _ => bail!(
            "the listener {name} has no security protocol; add {name}:PLAINTEXT to listener.security.protocol.map"
        ),
    }
}

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
}

fn host_name() -> Result<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    Ok(name.context("cannot find this machine's name; set advertised.listeners")?.trim().to_owned())
}
