//! Finding the broker that a request belongs to, and trying again when that changes.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};
use std::{io, thread};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use spool_protocol::text;

use crate::connection::{ClientOptions, Connection};
use crate::error::ClientError;

const DEFAULT_PORT: u16 = 9092;
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// A cluster that is starting lists no broker until its first one is unfenced.
const UNFENCING_WAIT: Duration = Duration::from_secs(2);
/// Later versions look up several keys at once, in other fields.
const FIND_COORDINATOR_VERSION: i16 = 3;
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

/// Where a request goes.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    Any,
    Broker(i32),
    /// The broker that takes changes to topics.
    Controller,
    /// The coordinator of this consumer group.
    Coordinator(&'a str),
    /// The coordinator of this transactional id.
    TransactionCoordinator(&'a str),
}

/// A blocking client of a whole cluster, with at most one connection to each address.
#[derive(Debug)]
pub struct Cluster {
    options: ClientOptions,
    bootstrap: Vec<String>,
    /// The address that last served [`Route::Any`]. Staying with it keeps metadata from going back in time.
    contact: Option<String>,
    brokers: BTreeMap<i32, String>,
    controller: i32,
    /// By the type of key, and the key.
    coordinators: HashMap<(i8, String), String>,
    connections: HashMap<String, Connection>,
}

impl Cluster {
    /// Connects to the first broker that answers in a comma-separated list of `HOST[:PORT]`, trying each once.
    pub fn connect(bootstrap: &str, options: &ClientOptions) -> Result<Self, ClientError> {
        let mut cluster = Self {
            options: options.clone(),
            bootstrap: parse_bootstrap(bootstrap),
            contact: None,
            brokers: BTreeMap::new(),
            controller: -1,
            coordinators: HashMap::new(),
            connections: HashMap::new(),
        };
        let deadline = Instant::now() + options.timeout.min(UNFENCING_WAIT);
        while cluster.metadata(Some(&[]), false)?.brokers.is_empty() && Instant::now() < deadline {
            thread::sleep(FIRST_BACKOFF);
        }
        Ok(cluster)
    }

    /// Each live broker's id and advertised `HOST:PORT`, as of the last metadata.
    pub fn brokers(&self) -> &BTreeMap<i32, String> {
        &self.brokers
    }

    pub fn options(&self) -> &ClientOptions {
        &self.options
    }

    /// The time limit to put into a request, short enough for the broker's answer to beat the client's own.
    pub fn request_timeout_ms(&self) -> i32 {
        i32::try_from(self.options.timeout.as_millis() * 4 / 5).unwrap_or(i32::MAX)
    }

    /// Sends `request` once, in the highest version that both sides know.
    pub fn send<R: Request>(&mut self, route: Route, request: &R) -> Result<R::Response, ClientError> {
        self.send_up_to(route, request, i16::MAX)
    }

    /// Sends `request` once, in a version no higher than `max_version`.
    pub fn send_up_to<R: Request>(
        &mut self,
        route: Route,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response, ClientError> {
        self.with_connection(route, |connection| connection.send_up_to(request, max_version))
    }

    /// Lends out the connection for `route`. If `call` fails, the connection is closed.
    pub fn with_connection<T>(
        &mut self,
        route: Route,
        call: impl FnOnce(&mut Connection) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let address = self.resolve(route)?;
        let result = call(self.connection(&address)?);
        if result.is_err() {
            self.connections.remove(&address);
        }
        result
    }

    /// Repeats `attempt`, with fresh routes, until it succeeds, fails for good or has failed for the whole timeout.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>) -> Result<T, ClientError> {
        let deadline = Instant::now() + self.options.timeout;
        let mut backoff = FIRST_BACKOFF;
        loop {
            match attempt(self) {
                Err(error) if error.is_retriable() && Instant::now() + backoff < deadline => {}
                outcome => return outcome,
            }
            thread::sleep(backoff);
            backoff = MAX_BACKOFF.min(backoff * 2);
            self.coordinators.clear();
            // If this fails, the next attempt fails too, and its error is the one to report.
            let _ = self.metadata(Some(&[]), false);
        }
    }

    /// Asks for the named topics, or all of them, and notes the brokers in the answer.
    pub fn metadata(&mut self, topics: Option<&[&str]>, create: bool) -> Result<MetadataResponse, ClientError> {
        let request = metadata_request(topics, create);
        let response = self.send(Route::Any, &request)?;
        self.brokers =
            response.brokers.iter().map(|node| (*node.node_id, host_and_port(&node.host, node.port))).collect();
        self.controller = *response.controller_id;
        Ok(response)
    }

    fn resolve(&mut self, route: Route) -> Result<String, ClientError> {
        match route {
            Route::Any => self.find_contact(),
            Route::Broker(id) => Ok(self.brokers.get(&id).ok_or(ResponseError::LeaderNotAvailable)?.clone()),
            Route::Controller => Ok(self.brokers.get(&self.controller).ok_or(ResponseError::NotController)?.clone()),
            Route::Coordinator(group) => self.find_coordinator(GROUP_KEY, group),
            Route::TransactionCoordinator(id) => self.find_coordinator(TRANSACTION_KEY, id),
        }
    }

    fn find_contact(&mut self) -> Result<String, ClientError> {
        if let Some(contact) = self.contact.as_ref().filter(|contact| self.connections.contains_key(*contact)) {
            return Ok(contact.clone());
        }
        let mut first_failure = None;
        let candidates: Vec<String> = self.bootstrap.iter().chain(self.brokers.values()).cloned().collect();
        for candidate in candidates {
            match self.connection(&candidate) {
                Ok(_) => return Ok(self.contact.insert(candidate).clone()),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| ClientError::Connect {
            address: "a broker".into(),
            cause: io::Error::new(io::ErrorKind::InvalidInput, "the list of addresses is empty"),
        }))
    }

    fn find_coordinator(&mut self, key_type: i8, name: &str) -> Result<String, ClientError> {
        let key = (key_type, name.to_owned());
        if !self.coordinators.contains_key(&key) {
            let request = FindCoordinatorRequest::default().with_key(text(name)).with_key_type(key_type);
            let response = self.send_up_to(Route::Any, &request, FIND_COORDINATOR_VERSION)?;
            ClientError::check(response.error_code, response.error_message.as_deref())?;
            self.coordinators.insert(key.clone(), host_and_port(&response.host, response.port));
        }
        Ok(self.coordinators[&key].clone())
    }

    fn connection(&mut self, address: &str) -> Result<&mut Connection, ClientError> {
        Ok(match self.connections.entry(address.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Connection::connect_with(address, &self.options)?),
        })
    }
}

/// A request about the named topics, or all of them. `create` lets the broker create those that are missing.
pub fn metadata_request<S: AsRef<str>>(topics: Option<&[S]>, create: bool) -> MetadataRequest {
    let named = |name: &S| MetadataRequestTopic::default().with_name(Some(text(name.as_ref())));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.iter().map(named).collect()))
        .with_allow_auto_topic_creation(create)
}

/// A broker's advertised address as `HOST:PORT`, with brackets around an IPv6 host.
pub fn host_and_port(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// The `HOST:PORT` of each entry in a comma-separated list of `HOST[:PORT]`.
pub fn parse_bootstrap(list: &str) -> Vec<String> {
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries
        .map(|entry| {
            // Kafka's own clients ignore a listener name in front, as in PLAINTEXT://localhost:9092.
            let entry = entry.split_once("://").map_or(entry, |(_, address)| address);
            let has_port = entry.contains(':') && !entry.ends_with(']');
            if has_port { entry.to_owned() } else { format!("{entry}:{DEFAULT_PORT}") }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bootstrap_list_may_have_spaces_listener_names_and_no_ports() {
        assert_eq!(
            parse_bootstrap(" one , PLAINTEXT://two:1,[::1],[::1]:2,"),
            ["one:9092", "two:1", "[::1]:9092", "[::1]:2"]
        );
    }

    #[test]
    fn an_advertised_ipv6_host_gets_brackets() {
        assert_eq!(host_and_port("::1", 9092), "[::1]:9092");
        assert_eq!(host_and_port("localhost", 9092), "localhost:9092");
    }
}
