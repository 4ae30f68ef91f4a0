//! The settings for TLS, SASL and the limits on connections. Most can be given for one listener alone.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use spool_auth::server::{LoginLimits, NameRules, Policy, TlsPolicy, Users};
use spool_auth::{ClientAuth, ClientSecurity, Jaas, Mechanism, TlsSettings};
use tokio::sync::watch;

use super::broker_keys::{BrokerKey, key, optional};
use super::given::Given;
use super::kind::Kind::{self, Int, List, Long, OneOf, Secret, Text};
use super::listeners::{self, Listener, Listeners};
use super::{ClusterSettings, list_items};

const PREFIX: &str = "listener.name.";
const JAAS: &str = "sasl.jaas.config";
const INTER_BROKER_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";
const CONTROLLER_MECHANISM: &str = "sasl.mechanism.controller.protocol";

pub(super) const KEYS: &[BrokerKey] = &[
    key("connection.failed.authentication.delay.ms", Int(0, 60_000), "100"),
    key("max.connections.per.ip", Kind::int_from(0), "2147483647"),
    optional("max.connections.per.ip.overrides", List),
    key("sasl.enabled.mechanisms", List, "SCRAM-SHA-512,SCRAM-SHA-256"),
    optional(JAAS, Secret),
    optional(CONTROLLER_MECHANISM, Text),
    optional(INTER_BROKER_MECHANISM, Text),
    key("sasl.server.max.receive.size", Kind::int_from(1024), "16384"),
    key("spool.authentication.timeout.ms", Long(1), "10000"),
    optional("ssl.cipher.suites", List),
    key("ssl.client.auth", OneOf(&["none", "requested", "required"]), "none"),
    key("ssl.enabled.protocols", List, "TLSv1.2,TLSv1.3"),
    key("ssl.endpoint.identification.algorithm", Text, "https"),
    optional("ssl.keystore.certificate.chain", Secret),
    optional("ssl.keystore.key", Secret),
    optional("ssl.keystore.location", Text),
    key("ssl.keystore.type", Text, "PEM"),
    key("ssl.principal.mapping.rules", Text, "DEFAULT"),
    optional("ssl.truststore.certificates", Secret),
    optional("ssl.truststore.location", Text),
    key("ssl.truststore.type", Text, "PEM"),
];

/// Its clones share their contents, which a reload replaces.
#[derive(Clone, Debug)]
pub struct SecuritySettings(watch::Sender<Current>);

#[derive(Clone, Debug)]
struct Current {
    policies: BTreeMap<String, Arc<Policy>>,
    /// A lone node connects to no other, so it may start with an error here.
    towards_brokers: Result<ClientSecurity, String>,
    towards_controllers: Result<ClientSecurity, String>,
    connections_per_address: usize,
    connections_by_address: BTreeMap<IpAddr, usize>,
}

impl SecuritySettings {
    pub(super) fn resolve(given: &Given, listeners: &Listeners, cluster: &ClusterSettings) -> Result<Self> {
        let mut policies = BTreeMap::new();
        for listener in listeners.for_clients.iter().chain(&listeners.controller) {
            let policy = Scope::new(given, &listener.name).policy(listener);
            let policy = policy.with_context(|| format!("cannot secure the listener {}", listener.name))?;
            policies.insert(listener.name.clone(), Arc::new(policy));
        }
        check_prefixes(given, |name| policies.contains_key(name))?;

        let calling = |name: &str, mechanism_key| {
            (Scope::new(given, name).client(mechanism_key))
                .map_err(|cause| format!("cannot call other nodes on the listener {name}: {cause:#}"))
        };
        let controller = listeners.controller.as_ref().map(|listener| listener.name.as_str());
        let controller = controller.or(given.list("controller.listener.names").first().copied());
        let current = Current {
            policies,
            towards_brokers: calling(&listeners.inter_broker, INTER_BROKER_MECHANISM),
            towards_controllers: controller.map_or(Ok(Default::default()), |name| calling(name, CONTROLLER_MECHANISM)),
            connections_per_address: given.parsed("max.connections.per.ip"),
            connections_by_address: connection_overrides(given)?,
        };
        ensure!(
            current.connections_per_address > 0 || !current.connections_by_address.is_empty(),
            "max.connections.per.ip=0 lets nobody in, unless max.connections.per.ip.overrides names some addresses"
        );
        let settings = Self(watch::Sender::new(current));
        let is_combined = cluster.is_broker && cluster.is_controller;
        if !is_combined || cluster.voters.len() > 1 || cluster.bootstrap_servers.len() > 1 {
            settings.towards_controllers()?;
            if cluster.is_broker {
                settings.towards_brokers()?;
            }
        }
        Ok(settings)
    }

    pub(super) fn replace_with(&self, new: &Self) {
        let new = new.0.borrow().clone();
        self.0.send_replace(new);
    }

    pub fn policy(&self, listener: &Listener) -> Arc<Policy> {
        self.0.borrow().policies[&listener.name].clone()
    }

    pub fn towards_brokers(&self) -> Result<ClientSecurity> {
        self.0.borrow().towards_brokers.clone().map_err(anyhow::Error::msg)
    }

    pub fn towards_controllers(&self) -> Result<ClientSecurity> {
        self.0.borrow().towards_controllers.clone().map_err(anyhow::Error::msg)
    }

    pub fn max_connections_from(&self, address: IpAddr) -> usize {
        let current = self.0.borrow();
        current.connections_by_address.get(&address).copied().unwrap_or(current.connections_per_address)
    }

    /// What the operator should know if other machines can reach the listener.
    pub fn warning(&self, listener: &Listener) -> Option<String> {
        let (policy, Listener { name, host, .. }) = (self.policy(listener), listener);
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            None
        } else if !policy.authenticates() {
            Some(format!(
                "the listener {name} is open beyond this machine without authentication, so anyone who can reach it \
                 is let in. Use SASL_SSL, or SSL with ssl.client.auth=required"
            ))
        } else {
            (policy.shows_passwords())
                .then(|| format!("the listener {name} takes PLAIN passwords unencrypted. Use SASL_SSL, or SCRAM"))
        }
    }
}

pub(super) fn is_own(name: &str) -> bool {
    KEYS.iter().any(|key| key.name == name) || for_listener(name).is_some()
}

/// The listener and the key in `listener.name.LISTENER.KEY` or `listener.name.LISTENER.MECHANISM.sasl.jaas.config`.
pub(super) fn for_listener(name: &str) -> Option<(&str, &'static BrokerKey)> {
    let (listener, inner) = name.strip_prefix(PREFIX)?.split_once('.')?;
    let inner = match inner.split_once('.') {
        Some((mechanism, JAAS)) if mechanism.parse::<Mechanism>().is_ok() => JAAS,
        _ => inner,
    };
    let is_for_all = inner.starts_with("max.") || inner.starts_with("sasl.mechanism.");
    Some((listener, KEYS.iter().find(|key| key.name == inner && !is_for_all)?))
}

/// A typo in a listener's name would leave that listener with weaker settings than were meant.
fn check_prefixes(given: &Given, is_bound: impl Fn(&str) -> bool) -> Result<()> {
    let mapped = given.list("listener.security.protocol.map").into_iter().filter_map(|pair| pair.split(':').next());
    let elsewhere: Vec<_> = mapped.chain(given.list("controller.listener.names")).collect();
    for (name, (listener, _)) in given.names().filter_map(|name| Some((name, for_listener(name)?))) {
        ensure!(
            is_bound(&listener.to_ascii_uppercase())
                || elsewhere.iter().any(|known| known.trim().eq_ignore_ascii_case(listener)),
            "{name} is for a listener {listener}, which is in neither listeners nor listener.security.protocol.map"
        );
    }
    Ok(())
}

fn connection_overrides(given: &Given) -> Result<BTreeMap<IpAddr, usize>> {
    let (key, mut all) = ("max.connections.per.ip.overrides", BTreeMap::new());
    for entry in given.list(key) {
        let parts = entry.rsplit_once(':').and_then(|(host, count)| Some((host, count.trim().parse().ok()?)));
        let (host, count) = parts.with_context(|| format!("{key}: cannot read {entry}; expected HOST:COUNT"))?;
        let addresses = (host.trim_matches([' ', '[', ']']), 0).to_socket_addrs();
        let addresses = addresses.with_context(|| format!("{key}: cannot resolve {host}"))?;
        all.extend(addresses.map(|address| (address.ip().to_canonical(), count)));
    }
    Ok(all)
}

/// The settings as one listener sees them.
struct Scope<'a> {
    given: &'a Given,
    listener: &'a str,
}

impl<'a> Scope<'a> {
    fn new(given: &'a Given, listener: &'a str) -> Self {
        Self { given, listener }
    }

    fn own(&self, key: &str) -> Option<&'a str> {
        let name = format!("{PREFIX}{}.{key}", self.listener);
        self.given.get(self.given.names().find(|given| given.eq_ignore_ascii_case(&name))?)
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        // A listener with its own key store or trust store inherits none of the common store's settings.
        let has_own_store = |store: &str| {
            let mut keys = KEYS.iter().filter(|key| key.name.starts_with(store) && !key.name.ends_with(".type"));
            key.starts_with(store) && keys.any(|key| self.own(key.name).is_some())
        };
        let common =
            self.given.get(key).filter(|_| !has_own_store("ssl.keystore.") && !has_own_store("ssl.truststore."));
        self.own(key).or(common).or_else(|| BrokerKey::named(key)?.default)
    }

    fn number(&self, key: &str) -> u64 {
        self.get(key).and_then(|text| text.parse().ok()).expect("the key's type and default make it a number")
    }

    fn mechanisms(&self) -> Result<Vec<Mechanism>> {
        let names = list_items(self.get("sasl.enabled.mechanisms").unwrap_or_default());
        let all: Result<Vec<_>, _> = names.map(str::parse).collect();
        let all = all.map_err(|reason| anyhow!("sasl.enabled.mechanisms: {reason}"))?;
        ensure!(!all.is_empty(), "sasl.enabled.mechanisms is empty");
        Ok(all)
    }

    fn jaas(&self, mechanism: Mechanism) -> Option<&'a str> {
        self.own(&format!("{mechanism}.{JAAS}")).or(self.get(JAAS))
    }

    fn jaas_key(&self, mechanism: Mechanism) -> String {
        format!("{PREFIX}{}.{mechanism}.{JAAS}", self.listener).to_ascii_lowercase()
    }

    fn policy(&self, listener: &Listener) -> Result<Policy> {
        let has_sasl = listener.protocol.has_sasl();
        let mechanisms = if has_sasl { self.mechanisms()? } else { Vec::new() };
        let millis = |key| std::time::Duration::from_millis(self.number(key)).min(super::CENTURY);
        Ok(Policy {
            tls: listener.protocol.has_tls().then(|| self.tls(has_sasl)).transpose()?,
            sasl: mechanisms.into_iter().map(|mechanism| self.users(mechanism)).collect::<Result<_>>()?,
            limits: LoginLimits {
                request_bytes: self.number("sasl.server.max.receive.size") as usize,
                time: millis("spool.authentication.timeout.ms"),
                failure_delay: millis("connection.failed.authentication.delay.ms"),
            },
        })
    }

    fn users(&self, mechanism: Mechanism) -> Result<Users> {
        let jaas = self.jaas(mechanism).map(Jaas::parse).transpose()?.unwrap_or_default();
        ensure!(
            mechanism != Mechanism::Plain || jaas.users().next().is_some(),
            "PLAIN has no users. Set {}=org.apache.kafka.common.security.plain.PlainLoginModule required \
             user_NAME=\"PASSWORD\";",
            self.jaas_key(mechanism)
        );
        ensure!(jaas.users().all(|(_, password)| !password.0.is_empty()), "a user in {JAAS} has an empty password");
        Ok(Users::new(mechanism, &jaas))
    }

    fn tls(&self, has_sasl: bool) -> Result<TlsPolicy> {
        // As in Kafka, a SASL listener asks for certificates only if its own key says so.
        let client_auth = match if has_sasl { self.own("ssl.client.auth") } else { self.get("ssl.client.auth") } {
            Some("required") => ClientAuth::Required,
            Some("requested") => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        let config = TlsSettings::read(&|key| self.get(key))?.server(client_auth)?;
        let name_rules = NameRules::parse(self.get("ssl.principal.mapping.rules").unwrap_or_default())?;
        Ok(TlsPolicy { config, client_auth, name_rules })
    }

    /// How this node connects to the same listener of another.
    fn client(&self, mechanism_key: &str) -> Result<ClientSecurity> {
        let protocol = listeners::protocol(self.given, self.listener)?;
        let mechanism = match self.given.text(mechanism_key) {
            _ if !protocol.has_sasl() => None,
            "" => Some(self.mechanisms()?[0]),
            name => Some(name.parse().map_err(|reason| anyhow!("{mechanism_key}: {reason}"))?),
        };
        if let Some(mechanism) = mechanism {
            ensure!(self.mechanisms()?.contains(&mechanism), "{mechanism_key} is not in sasl.enabled.mechanisms");
            let key = self.jaas_key(mechanism);
            ensure!(self.jaas(mechanism).is_some(), "this node needs a username and a password in {key}");
        }
        Ok(ClientSecurity::read(&|key| match key {
            "security.protocol" => Some(protocol.name()),
            "sasl.mechanism" => mechanism.map(Mechanism::name),
            JAAS => self.jaas(mechanism?),
            _ => self.get(key),
        })?)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Settings, Sources};

    const SASL: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:1";

    fn load(overrides: &[&str]) -> Result<(Settings, Vec<String>), String> {
        let overrides = overrides.iter().map(|pair| pair.to_string()).collect();
        Settings::load(&Sources { overrides, ..Sources::default() }).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn settings_that_would_protect_less_than_they_seem_to_stop_the_start() {
        let cluster = ["controller.quorum.voters=1@a:1,2@b:1", "controller.listener.names=C"];
        let cluster = [&cluster[..], &["listener.security.protocol.map=C:PLAINTEXT", SASL]].concat();
        for (overrides, expected) in [
            (&["listeners=SSL://:1"][..], "TLS needs a certificate"),
            (&["listeners=SSL://:1", "ssl.keystore.location=/missing.pem"], "cannot read /missing.pem"),
            (&["listeners=SSL://:1", "ssl.keystore.key=hunter2"], "must be set together"),
            (&[SASL, "sasl.enabled.mechanisms=GSSAPI"], "GSSAPI is not supported"),
            (&[SASL, "sasl.enabled.mechanisms=PLAIN"], "listener.name.sasl_plaintext.plain.sasl.jaas.config="),
            (&[SASL, "sasl.jaas.config=a.PlainLoginModule required user_a=\"hunter2"], "is not NAME=\"VALUE\""),
            (
                &[SASL, "listeners=SASL_PLAINTEXT://:1,C://:2", "controller.listener.names=C"],
                "C has no security protocol",
            ),
            (&["listener.name.outsdie.ssl.client.auth=required"], "is for a listener outsdie"),
            (&["listener.name.plaintext.sll.client.auth=required"], "cannot be honoured"),
            (&["ssl.client.auht=required"], "cannot be honoured"),
            (&["max.conections.per.ip=1"], "cannot be honoured"),
            (&["sasl.server.callback.handler.class=hunter2"], "cannot be honoured"),
            (&["connections.max.reauth.ms=1000"], "log in again"),
            (&["max.connections.per.ip.overrides=127.0.0.1"], "expected HOST:COUNT"),
            (&cluster, "needs a username and a password"),
        ] {
            let error = load(overrides).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{overrides:?}: {error}");
        }
    }

    #[test]
    fn settings_show_no_password() {
        let jaas = "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config";
        let value = format!("{jaas}=a.ScramLoginModule required username=a password=hunter2 user_a=hunter2;");
        let (settings, warnings) = load(&[SASL, &value, "ssl.key.password=hunter2"]).unwrap();
        assert!(settings.security.towards_brokers().unwrap().sasl.is_some());
        assert!(!format!("{settings:?}{warnings:?}").contains("hunter2"));
        assert_eq!(settings.given(jaas), None);
    }

    #[test]
    fn a_listener_beyond_loopback_is_warned_of_unless_it_keeps_strangers_out() {
        let warning = |overrides: &[&str]| {
            let settings = Settings::with_overrides(overrides);
            settings.security.warning(&settings.listeners[0])
        };
        assert_eq!(warning(&["listeners=PLAINTEXT://[::1]:1"]), None);
        assert!(warning(&["listeners=PLAINTEXT://:1"]).unwrap().contains("without authentication"));
        assert_eq!(warning(&["listeners=SASL_PLAINTEXT://0.0.0.0:1"]), None);
        let plain = ["sasl.enabled.mechanisms=PLAIN", "sasl.jaas.config=PlainLoginModule required user_a=b"];
        assert!(warning(&["listeners=SASL_PLAINTEXT://:1", plain[0], plain[1]]).unwrap().contains("unencrypted"));
    }
}
