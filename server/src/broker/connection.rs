//! One client's connection. A task reads requests while earlier ones wait for the disk; another answers in order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use glommio::net::TcpStream;
use spool_engine::Signal;
use spool_wire::RequestHead;

use super::admit::Newcomer;
use super::seats::Seat;
use super::socket::{Inbox, Socket};
use super::{Shard, sleep_or};
use crate::api::{self, Client, Reply};

/// Limits on the requests that wait for their answers. Past one, the socket is not read. A connection may always
/// have one request, so that clients who never read their answers cannot starve the others.
const CONNECTION_REQUESTS: usize = 1024;
const CONNECTION_BYTES: usize = 8 << 20;
/// How long a stopping broker waits for its last answers to go out.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// A shard's connections.
#[derive(Default)]
pub(super) struct Connections {
    all: RefCell<Vec<Weak<Connection>>>,
    waiting_bytes: Cell<usize>,
    stopping: Cell<bool>,
}

impl Connections {
    pub fn count(&self) -> usize {
        self.all.borrow().iter().filter(|connection| connection.strong_count() > 0).count()
    }

    fn open(&self) -> Vec<Rc<Connection>> {
        let mut all = self.all.borrow_mut();
        all.retain(|connection| connection.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn close_idle(&self, max_idle: Duration) {
        for connection in self.open() {
            if !connection.handling.get() && connection.socket.active_at.get().elapsed() > max_idle {
                connection.socket.shut_down();
            }
        }
    }

    /// Takes no more requests, and gives those under way a moment to be answered.
    pub async fn stop_reading(&self) {
        self.stopping.set(true);
        let deadline = Instant::now() + DRAIN_TIME;
        for connection in self.open() {
            while connection.waiting_bytes.get() > 0
                && let Some(left) = deadline.checked_duration_since(Instant::now())
            {
                sleep_or(&connection.answered, left).await;
            }
            connection.socket.shut_down();
        }
    }
}

struct Connection {
    shard: Rc<Shard>,
    socket: Socket,
    /// Each with the size of its request.
    replies: RefCell<VecDeque<(Reply, usize)>>,
    /// The size of the requests whose answers have not been sent.
    waiting_bytes: Cell<usize>,
    /// Whether a handler is running, as during a long poll, which is not idleness.
    handling: Cell<bool>,
    reading: Cell<bool>,
    broken: Cell<bool>,
    queued: Signal,
    answered: Signal,
    _seat: Seat,
}

pub(super) fn start(shard: &Rc<Shard>, stream: TcpStream, listener: usize, mut seat: Seat) {
    // Either fails only for a client that has already gone.
    let (Ok(peer), Ok(socket)) = (stream.peer_addr(), Socket::new(stream)) else { return };
    let address = peer.ip().to_canonical();
    if !seat.claim_for(address, shard.settings.security.max_connections_from(address)) {
        return;
    }
    let connection = Rc::new(Connection {
        shard: shard.clone(),
        socket,
        replies: RefCell::default(),
        waiting_bytes: Cell::new(0),
        handling: Cell::new(false),
        reading: Cell::new(true),
        broken: Cell::new(false),
        queued: Signal::new(),
        answered: Signal::new(),
        _seat: seat,
    });
    let mut all = shard.connections.all.borrow_mut();
    if all.len() == all.capacity() {
        all.retain(|connection| connection.strong_count() > 0);
    }
    all.push(Rc::downgrade(&connection));
    drop(all);

    glommio::spawn_local(connection.clone().answer()).detach();
    let read = async move {
        if let Err(error) = connection.read(peer, listener).await {
            let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            if matches!(kind, None | Some(ErrorKind::InvalidData | ErrorKind::FileTooLarge | ErrorKind::OutOfMemory)) {
                tracing::warn!("closing the connection from {peer}: {error:#}");
            }
        }
        connection.reading.set(false);
        connection.queued.notify();
    };
    glommio::spawn_local(read).detach();
}

impl Connection {
    async fn read(&self, peer: SocketAddr, listener: usize) -> Result<()> {
        let (shard, mut inbox) = (&self.shard, Inbox::default());
        let mut client = Client::new(peer, listener);
        let policy = shard.settings.security.policy(&shard.settings.listeners[listener]);
        // Boxed, so that a connection does not carry the login's state for the rest of its life.
        Box::pin(Newcomer { shard, socket: &self.socket, policy }.admit(&mut client, &mut inbox)).await?;
        while let Some(frame) = self.socket.read_frame(&mut inbox, shard.settings.socket_request_max_bytes).await? {
            let bytes = frame.len();
            let head = RequestHead::parse(frame)?;
            let timer = shard.requests.begin(head.api_key, bytes);
            // Any other request must see the effects of those before it, as it does in Kafka.
            if !api::may_overlap(&head) {
                self.answered.until(|| self.waiting_bytes.get() == 0).await;
            }
            if self.broken.get() || shard.connections.stopping.get() {
                break;
            }
            self.handling.set(true);
            let reply = api::dispatch(shard, &mut client, head).await;
            self.handling.set(false);
            self.replies.borrow_mut().push_back((timer.until(reply?), bytes));
            self.waiting_bytes.update(|waiting| waiting + bytes);
            shard.connections.waiting_bytes.update(|waiting| waiting + bytes);
            self.queued.notify();
            self.answered.until(|| self.has_room()).await;
            client.throttle.wait(shard).await;
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.waiting_bytes.get() == 0
            || (self.waiting_bytes.get() < CONNECTION_BYTES
                && self.shard.connections.waiting_bytes.get() < self.shard.settings.memory.request_bytes
                && self.replies.borrow().len() < CONNECTION_REQUESTS)
    }

    /// Runs every reply to its end, even when nobody is left to hear it.
    async fn answer(self: Rc<Self>) {
        let mut pieces = VecDeque::new();
        loop {
            self.queued.until(|| !self.replies.borrow().is_empty() || !self.reading.get()).await;
            let Some((reply, mut bytes)) = self.replies.borrow_mut().pop_front() else { break };
            let mut outcome = reply.await.map(|answer| pieces.extend(answer));
            // One commit often answers several requests, and then one system call carries them all.
            while outcome.is_ok()
                && let Some((answer, request_bytes)) = self.take_ready()
            {
                outcome = answer.map(|answer| pieces.extend(answer));
                bytes += request_bytes;
            }
            let sent = !self.broken.get() && self.socket.send(&mut pieces).await.is_ok();
            if let Err(error) = &outcome {
                tracing::warn!("closing a connection: {error:#}");
            }
            if !sent || outcome.is_err() {
                self.broken.set(true);
                self.socket.shut_down();
                pieces.clear();
            }
            self.waiting_bytes.update(|waiting| waiting - bytes);
            self.shard.connections.waiting_bytes.update(|waiting| waiting - bytes);
            self.answered.notify();
        }
        self.socket.shut_down();
    }

    fn take_ready(&self) -> Option<(<Reply as Future>::Output, usize)> {
        let mut replies = self.replies.borrow_mut();
        let answer = (&mut replies.front_mut()?.0).now_or_never()?;
        replies.pop_front().map(|(_, bytes)| (answer, bytes))
    }
}
