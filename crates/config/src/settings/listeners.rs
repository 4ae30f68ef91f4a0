//! Works out where the broker listens, and the address that it tells clients to use.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use spool_auth::SecurityProtocol;

use super::given::Given;

/// An address that the node serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    pub protocol: SecurityProtocol,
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

pub(super) struct Listeners {
    pub for_clients: Vec<Listener>,
    pub inter_broker: String,
    pub controller: Option<Listener>,
}

pub(super) fn resolve(given: &Given) -> Result<Listeners> {
    let bound = match given.get("listeners") {
        None if given.get("port").or(given.get("host.name")).is_some() => vec![old_endpoint(given, "", 9092)],
        _ => endpoints(given, "listeners")?,
    };
    let mut advertised = endpoints(given, "advertised.listeners")?;
    if advertised.is_empty() && given.get("advertised.port").or(given.get("advertised.host.name")).is_some() {
        advertised.push(old_endpoint(given, "advertised.", 0));
    }
    for Endpoint { name, host, .. } in &advertised {
        ensure!(
            is_controller(given, name) || bound.iter().any(|endpoint| endpoint.name == *name),
            "advertised.listeners names {name}, which is not in listeners; use the same names"
        );
        ensure!(
            host.is_empty() || !is_wildcard(host),
            "advertised.listeners gives {host}, which no client can connect to; give this machine's name or address"
        );
    }

    let (mut for_clients, mut controller) = (Vec::new(), None);
    for endpoint in &bound {
        let public = advertised.iter().find(|public| public.name == endpoint.name).unwrap_or(endpoint);
        let host = [&public.host, &endpoint.host].into_iter().find(|host| !is_wildcard(host));
        let listener = Listener {
            name: endpoint.name.clone(),
            protocol: protocol(given, &endpoint.name)?,
            host: endpoint.host.clone(),
            port: endpoint.port,
            advertised_host: host.cloned().map_or_else(host_name, Ok)?,
            advertised_port: public.port,
        };
        if !is_controller(given, &listener.name) {
            for_clients.push(listener);
        } else if let Some(other) = controller.replace(listener) {
            bail!("listeners has two controller listeners, {} and {}; keep one", other.name, endpoint.name);
        }
    }
    if given.list("process.roles").contains(&"broker") {
        ensure!(
            !for_clients.is_empty(),
            "listeners has no address for clients; add one such as PLAINTEXT://127.0.0.1:9092"
        );
    }
    Ok(Listeners { inter_broker: inter_broker(given, &for_clients)?, for_clients, controller })
}

fn is_controller(given: &Given, name: &str) -> bool {
    given.list("controller.listener.names").iter().any(|controller| controller.eq_ignore_ascii_case(name))
}

/// Kafka requires one of the two keys unless a listener is named PLAINTEXT. Spool falls back to the first listener.
fn inter_broker(given: &Given, listeners: &[Listener]) -> Result<String> {
    let keys = ["inter.broker.listener.name", "security.inter.broker.protocol"];
    let mut chosen = keys.into_iter().map(|key| (key, given.text(key))).filter(|(_, name)| !name.is_empty());
    let named = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let Some((key, name)) = chosen.next() else {
        return Ok(named("PLAINTEXT").or(listeners.first()).map_or("PLAINTEXT", |listener| &listener.name).to_owned());
    };
    ensure!(chosen.next().is_none(), "{} and {} are both set; keep only the first", keys[0], keys[1]);
    ensure!(listeners.is_empty() || named(name).is_some(), "{key} is {name}, which is not in listeners for clients");
    Ok(name.to_ascii_uppercase())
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

pub(super) fn protocol(given: &Given, name: &str) -> Result<SecurityProtocol> {
    let map = given.list("listener.security.protocol.map");
    let mut pairs = map.iter().filter_map(|pair| pair.split_once(':'));
    if let Some((_, protocol)) = pairs.find(|(listener, _)| listener.trim().eq_ignore_ascii_case(name)) {
        return protocol.parse().map_err(|reason| anyhow!("listener.security.protocol.map: {reason}"));
    }
    // As in Kafka, a controller listener needs no entry as long as nothing else is secured.
    let is_open =
        |text: &&str| !text.to_ascii_uppercase().contains("SSL") && !text.to_ascii_uppercase().contains("SASL");
    let mut schemes = given.list("listeners").into_iter().filter_map(|text| Some(text.split_once("://")?.0));
    match name.parse() {
        Ok(protocol) => Ok(protocol),
        Err(_) if is_controller(given, name) && map.iter().all(is_open) && schemes.all(|name| is_open(&name)) => {
            Ok(SecurityProtocol::Plaintext)
        }
        Err(_) => bail!(
            "the listener {name} has no security protocol; add {name}:PLAINTEXT, or SSL, SASL_PLAINTEXT or SASL_SSL, \
             to listener.security.protocol.map"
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
