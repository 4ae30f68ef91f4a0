//! Asks the brokers for metadata in turn. Any one of them may be dead, frozen, or cut off and out of date.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use spool_client::{ClientError, ClientOptions, Cluster, Connection, host_and_port};

/// How long a broker may take while there are others to ask.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long one that took longer is skipped.
const SKIP_AFTER_TIMEOUT: Duration = Duration::from_secs(10);

struct Contact {
    address: String,
    connection: Option<Connection>,
    timed_out_at: Option<Instant>,
}

impl Contact {
    fn is_responsive(&self) -> bool {
        self.timed_out_at.is_none_or(|at| at.elapsed() > SKIP_AFTER_TIMEOUT)
    }

    fn ask(&mut self, request: &MetadataRequest, options: &ClientOptions) -> Result<MetadataResponse, ClientError> {
        let started = Instant::now();
        let connection = self.connection.take().map_or_else(|| Connection::connect_with(&self.address, options), Ok);
        let answer = connection.and_then(|mut connection| {
            connection.set_timeout(options.timeout)?;
            connection.send(request).inspect(|_| self.connection = Some(connection))
        });
        self.timed_out_at = (answer.is_err() && started.elapsed() >= SHORT_TIMEOUT / 2).then(Instant::now);
        answer
    }
}

pub struct MetadataClient {
    options: ClientOptions,
    /// The next to ask is the first.
    contacts: Vec<Contact>,
}

impl MetadataClient {
    pub fn new(cluster: &Cluster) -> Self {
        let mut metadata = Self { options: cluster.options().clone(), contacts: Vec::new() };
        cluster.brokers().values().for_each(|address| metadata.add_contact(address));
        metadata
    }

    fn add_contact(&mut self, address: &str) {
        if self.contacts.iter().all(|contact| contact.address != address) {
            self.contacts.push(Contact { address: address.to_owned(), connection: None, timed_out_at: None });
        }
    }

    /// The answer of the next broker that gives one.
    pub fn ask(&mut self, request: &MetadataRequest) -> Result<MetadataResponse, ClientError> {
        let responsive = self.contacts.iter().filter(|contact| contact.is_responsive()).count();
        let options = ClientOptions {
            timeout: if responsive > 1 { SHORT_TIMEOUT } else { self.options.timeout },
            ..self.options.clone()
        };
        let mut failure = ResponseError::LeaderNotAvailable.into();
        for _ in 0..self.contacts.len() {
            self.contacts.rotate_left(1);
            let Some(contact) = self.contacts.last_mut().filter(|contact| responsive == 0 || contact.is_responsive())
            else {
                continue;
            };
            match contact.ask(request, &options) {
                Ok(response) => {
                    for broker in &response.brokers {
                        self.add_contact(&host_and_port(&broker.host, broker.port));
                    }
                    return Ok(response);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
