//! Simulated TCP. Bytes arrive in order and late, a link that is cut holds them until it is healed, and a connection
//! can be reset. Host N has the address 10.0.0.N and one port.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select};

use super::{Host, Scheduler, Timer, current};

const PORT: u16 = 9092;

#[derive(Default)]
pub struct Network {
    /// Each direction by itself. A link may be cut more than once.
    cuts: RefCell<Vec<(Host, Host)>>,
    awaiting_links: RefCell<Vec<Waker>>,
    /// Of each thousand packets, so many are late by up to 300 ms.
    pub late_per_mille: Cell<u32>,
    backlogs: RefCell<BTreeMap<Host, Backlog>>,
    /// By the id of the end that reads.
    pipes: RefCell<BTreeMap<u64, Pipe>>,
}

#[derive(Default)]
struct Backlog {
    streams: VecDeque<Stream>,
    acceptor: Option<Waker>,
}

/// One direction of a connection.
struct Pipe {
    link: (Host, Host),
    /// Each with the time of its arrival. An empty one ends the stream.
    packets: VecDeque<(Instant, VecDeque<u8>)>,
    reader: Option<Waker>,
}

pub struct Listener(Host);

/// One end of a connection.
pub struct Stream {
    id: u64,
    peer_id: u64,
    peer: Host,
    arrival: Option<Timer>,
}

fn scheduler() -> Rc<Scheduler> {
    current().expect("a simulated socket needs its scheduler")
}

impl Network {
    pub fn address_of(host: Host) -> SocketAddr {
        SocketAddr::from(([10, 0, 0, host], PORT))
    }

    pub fn cut(&self, from: Host, to: Host) {
        self.cuts.borrow_mut().push((from, to));
    }

    /// Undoes one cut.
    pub fn heal(&self, from: Host, to: Host) {
        let mut cuts = self.cuts.borrow_mut();
        if let Some(nth) = cuts.iter().position(|&cut| cut == (from, to)) {
            cuts.swap_remove(nth);
        }
        self.awaiting_links.take().into_iter().for_each(Waker::wake);
    }

    pub fn heal_all(&self) {
        self.cuts.take();
        self.late_per_mille.set(0);
        self.awaiting_links.take().into_iter().for_each(Waker::wake);
    }

    /// Ends the host's connections at both ends. What is on its way is lost.
    pub fn reset_connections_of(&self, host: Host) {
        let mut pipes = self.pipes.borrow_mut();
        let reset = pipes.extract_if(.., |_, pipe| pipe.link.0 == host || pipe.link.1 == host);
        reset.filter_map(|(_, pipe)| pipe.reader).for_each(Waker::wake);
    }

    /// Completes when a packet that is sent now would arrive.
    pub async fn travel(from: Host, to: Host) {
        let arrival = scheduler().now() + Self::delay();
        Timer::new(arrival).await;
        poll_fn(|cx| scheduler().network.poll_link(cx, (from, to))).await;
    }

    /// As the kernel does for a process that has died, even if its tasks' state is still referred to.
    pub(super) fn close_sockets_of(&self, host: Host) {
        let backlog = self.backlogs.borrow_mut().remove(&host);
        drop(backlog);
        self.pipes.borrow_mut().retain(|_, pipe| pipe.link.1 != host);
        let ends = BTreeSet::from_iter(self.pipes.borrow().iter().filter(|(_, it)| it.link.0 == host).map(|it| *it.0));
        ends.into_iter().for_each(|id| _ = self.send(id, VecDeque::new()));
    }

    fn delay() -> Duration {
        let scheduler = scheduler();
        let is_late = scheduler.rng().u32(..1000) < scheduler.network.late_per_mille.get();
        Duration::from_micros(scheduler.rng().u64(100..if is_late { 300_000 } else { 1000 }))
    }

    fn poll_link(&self, cx: &mut Context<'_>, link: (Host, Host)) -> Poll<()> {
        if !self.cuts.borrow().contains(&link) {
            return Poll::Ready(());
        }
        self.awaiting_links.borrow_mut().push(cx.waker().clone());
        Poll::Pending
    }

    /// Returns whether the other end is still there.
    fn send(&self, to: u64, packet: VecDeque<u8>) -> bool {
        let mut pipes = self.pipes.borrow_mut();
        let Some(pipe) = pipes.get_mut(&to) else { return false };
        pipe.packets.push_back((scheduler().now() + Self::delay(), packet));
        pipe.reader.take().into_iter().for_each(Waker::wake);
        true
    }
}

impl Listener {
    /// On the calling task's host, until that is killed.
    pub fn bind() -> Self {
        let scheduler = scheduler();
        scheduler.network.backlogs.borrow_mut().insert(scheduler.host(), Backlog::default());
        Self(scheduler.host())
    }

    pub(crate) async fn accept(&self) -> Stream {
        poll_fn(|cx| {
            let scheduler = scheduler();
            let mut backlogs = scheduler.network.backlogs.borrow_mut();
            let backlog = backlogs.get_mut(&self.0).expect("a host listens for as long as its tasks run");
            backlog.acceptor = Some(cx.waker().clone());
            backlog.streams.pop_front().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Stream {
    pub(crate) async fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let IpAddr::V4(address) = address.ip() else { return Err(ErrorKind::NetworkUnreachable.into()) };
        let (scheduler, to) = (scheduler(), address.octets()[3]);
        let from = scheduler.host();
        let handshake = Box::pin(Network::travel(from, to).then(|()| Network::travel(to, from)));
        if let Either::Right(_) = select(handshake, Timer::new(scheduler.now() + timeout)).await {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut backlogs = scheduler.network.backlogs.borrow_mut();
        let backlog = backlogs.get_mut(&to).ok_or(ErrorKind::ConnectionRefused)?;
        let end = |id, peer_id, link: (Host, Host)| {
            scheduler.network.pipes.borrow_mut().insert(id, Pipe { link, packets: VecDeque::new(), reader: None });
            Self { id, peer_id, peer: link.0, arrival: None }
        };
        let (near, far) = (scheduler.next_id(), scheduler.next_id());
        backlog.streams.push_back(end(far, near, (from, to)));
        backlog.acceptor.take().into_iter().for_each(Waker::wake);
        Ok(end(near, far, (to, from)))
    }

    pub(crate) fn peer_address(&self) -> SocketAddr {
        Network::address_of(self.peer)
    }

    pub(crate) fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<usize> {
        let scheduler = scheduler();
        let mut pipes = scheduler.network.pipes.borrow_mut();
        let Some(pipe) = pipes.get_mut(&self.id) else { return Poll::Ready(0) };
        pipe.reader = Some(cx.waker().clone());
        let Some((arrival, packet)) = pipe.packets.front_mut() else { return Poll::Pending };
        std::task::ready!(self.arrival.insert(Timer::new(*arrival)).poll_unpin(cx));
        std::task::ready!(scheduler.network.poll_link(cx, pipe.link));
        let bytes = io::Read::read(packet, buffer).expect("memory can be read");
        if bytes > 0 && packet.is_empty() {
            pipe.packets.pop_front();
        }
        Poll::Ready(bytes)
    }

    /// Now and then takes only a part, as a socket whose buffer is full does.
    pub(crate) fn write(&self, slices: &[IoSlice]) -> io::Result<usize> {
        let (scheduler, mut packet) = (scheduler(), Vec::new());
        slices.iter().for_each(|slice| packet.extend_from_slice(slice));
        if packet.len() > 1 && scheduler.rng().u8(..50) == 0 {
            packet.truncate(scheduler.rng().usize(1..packet.len()));
        }
        let (bytes, is_open) = (packet.len(), scheduler.network.pipes.borrow().contains_key(&self.id));
        match is_open && (bytes == 0 || scheduler.network.send(self.peer_id, packet.into())) {
            true => Ok(bytes),
            false => Err(ErrorKind::ConnectionReset.into()),
        }
    }

    pub(crate) fn shut_down(&self) {
        let Some(scheduler) = current() else { return };
        let own = scheduler.network.pipes.borrow_mut().remove(&self.id);
        if let Some(own) = own {
            own.reader.into_iter().for_each(Waker::wake);
            scheduler.network.send(self.peer_id, VecDeque::new());
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shut_down();
    }
}
