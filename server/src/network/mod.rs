//! Accepts clients, reads their requests within the shard's memory, and sends the responses in order.

pub mod accept;
mod authenticate;
mod connection;
mod descriptors;
mod intake;
mod permits;
pub mod requests;

use std::rc::Rc;

use spool_config::Settings;
use spool_runtime::{Mailboxes, Sharded};

use self::connection::Connections;
pub use self::descriptors::Descriptors;
use self::requests::Requests;
use crate::api;

/// One shard's connections, and the handlers behind them.
pub struct SocketServer {
    pub api: Rc<api::Shard>,
    pub connections: Connections,
    pub requests: Requests,
    mailboxes: Mailboxes<Self>,
}

impl SocketServer {
    pub fn start(api: Rc<api::Shard>, mailboxes: Mailboxes<Self>) -> Rc<Self> {
        let connections = Connections::new(&api.replicas.settings.memory);
        let server = Rc::new(Self { api, connections, requests: Requests::default(), mailboxes });
        spool_runtime::spawn(connection::close_stalled(server.clone()));
        spool_runtime::spawn(connection::close_idle(server.clone()));
        server
    }

    fn settings(&self) -> &Settings {
        &self.api.replicas.settings
    }
}

impl Sharded for SocketServer {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}
