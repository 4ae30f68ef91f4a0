//! One case's conversation with one broker. A step that only prepares the ground panics if it fails.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiKey, GroupId, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use spool_client::{ClientError, Cluster, Connection, NewTopic, Position};
use spool_protocol::text;
use uuid::Uuid;

use super::answer::Answer;
use crate::Broker;
use crate::broker::PATIENCE;

const CLOSED: &str = "the connection was closed";

#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

pub struct Probe<'a> {
    /// The version under test.
    pub version: i16,
    pub connection: Connection,
    pub cluster: Cluster,
    broker: &'a Broker,
    key: ApiKey,
    /// Keeps the names of one case and version apart from all others.
    prefix: String,
    answers: BTreeMap<String, Answer>,
    tried: bool,
    barriers: usize,
}

impl<'a> Probe<'a> {
    pub fn new(broker: &'a Broker, key: ApiKey, version: i16) -> Self {
        let (connection, cluster) = (broker.connect().unwrap(), broker.cluster().unwrap());
        let (prefix, answers) = (format!("{key:?}-{version}-"), BTreeMap::new());
        Self { version, connection, cluster, broker, key, prefix, answers, tried: false, barriers: 0 }
    }

    /// The answers by label, if the API was tried in the version under test.
    pub fn finish(self) -> Option<BTreeMap<String, Answer>> {
        self.tried.then_some(self.answers)
    }

    pub fn name<T: From<StrBytes>>(&self, name: &str) -> T {
        text(&format!("{}{name}", self.prefix))
    }

    pub fn owns(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }

    /// Adds something to the comparison.
    pub fn note(&mut self, label: &str, what: &impl Debug) {
        let earlier = self.answers.insert(label.to_owned(), Answer::of(what, &self.prefix));
        assert!(earlier.is_none(), "{}{label} is asked twice", self.prefix);
    }

    /// Sends `request` in the version under test, and compares the response.
    pub fn ask<R: Request<Response: Debug + Default>>(&mut self, label: &str, request: R) -> R::Response {
        self.ask_about(label, request, |_| ())
    }

    /// As [`Self::ask`], but `narrow` first removes what belongs to other cases.
    pub fn ask_about<R: Request<Response: Debug + Default>>(
        &mut self,
        label: &str,
        request: R,
        narrow: impl FnOnce(&mut R::Response),
    ) -> R::Response {
        assert_eq!(R::KEY, self.key as i16, "{}{label} belongs to another API", self.prefix);
        self.tried = true;
        match self.connection.send_version(&request, self.version) {
            Ok(mut response) => {
                narrow(&mut response);
                self.note(label, &response);
                response
            }
            Err(ClientError::Disconnected { .. }) => {
                self.note(label, &CLOSED);
                self.connection = self.broker.connect().unwrap();
                R::Response::default()
            }
            Err(error) => panic!("{}{label}: {error}", self.prefix),
        }
    }

    /// As [`Self::send_raw`], and compares the bytes that come back.
    pub fn ask_raw(&mut self, label: &str, version: i16, body: &[u8]) {
        self.tried |= version == self.version;
        match self.send_raw(version, body) {
            Some(response) => self.note(label, &response.escape_ascii().to_string()),
            None => self.note(label, &CLOSED),
        }
    }

    /// Sends bytes after a header without tagged fields. Returns the response, unless the broker closes the connection.
    pub fn send_raw(&self, version: i16, body: &[u8]) -> Option<Vec<u8>> {
        let header = [(self.key as i16).to_be_bytes(), version.to_be_bytes(), [0, 0], [0, 1], [0, 0]].concat();
        let length = (header.len() + body.len()) as u32;
        let mut stream = self.broker.connect().unwrap().into_stream();
        stream.write_all(&[&length.to_be_bytes()[..], &header, body].concat()).unwrap();
        let mut length = [0; 4];
        match stream.read_exact(&mut length) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            other => other.unwrap_or_else(|error| panic!("{}: neither answered nor closed: {error}", self.prefix)),
        }
        let mut response = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut response).unwrap();
        Some(response)
    }

    /// Sends a request of any API in `version`, outside the comparison.
    pub fn send<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.connection.send_version(&request, version).unwrap_or_else(|error| panic!("{}: {error}", self.prefix))
    }

    /// Sends a request of any API in `version`, and compares the response.
    pub fn check<R: Request<Response: Debug>>(&mut self, label: &str, version: i16, request: R) {
        let response = self.send(version, request);
        self.note(label, &response);
    }

    pub fn wait_for<T>(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match attempt(self) {
                Some(found) => return found,
                None => assert!(Instant::now() < deadline, "{} waited in vain for {what}", self.prefix),
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Creates a topic, and waits until its partitions are served.
    pub fn topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let name: TopicName = self.name(name);
        let configs = configs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let wanted =
            NewTopic { name: name.to_string(), partitions: Some(partitions), replication_factor: None, configs };
        let topic = self.cluster.create_topic(&wanted).unwrap();
        self.wait_for("a leader", |probe| probe.cluster.list_offsets(&name, 0..partitions, Position::Latest).ok());
        Topic { name, id: topic.id }
    }

    pub fn missing_topic(&self) -> Topic {
        Topic { name: self.name("missing"), id: Uuid::from_u128(0xdead_beef) }
    }

    /// Kafka answers a change before its broker has applied it, but applies changes in order.
    pub fn settle(&mut self) {
        self.barriers += 1;
        self.topic(&format!("barrier-{}", self.barriers), 1, &[]);
    }

    /// Names a group, and waits until its coordinator is ready.
    pub fn group(&mut self, name: &str) -> GroupId {
        let group: GroupId = self.name(name);
        self.wait_for("a coordinator", |probe| probe.cluster.committed_offsets(&group).ok());
        group
    }
}
