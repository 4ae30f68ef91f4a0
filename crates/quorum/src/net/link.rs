//! One connection to another node. Either side may send requests, and many may be unanswered at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;

use super::frame::{self, Kind, MAX_BODY_BYTES};
use super::secure::Stream;
use super::{Hello, Request};

const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// The limit on unsent frames, and on unanswered incoming requests. Beyond it the connection is closed.
const MAX_WAITING: usize = 4096;

pub struct Link {
    pub peer: Hello,
    outgoing: mpsc::Sender<Vec<u8>>,
    calls: Mutex<Calls>,
    is_closed: watch::Sender<bool>,
}

#[derive(Default)]
struct Calls {
    last_number: u64,
    unanswered: HashMap<u64, oneshot::Sender<Vec<u8>>>,
}

/// The handle for responding to a request from the other side.
pub struct Incoming {
    pub link: Arc<Link>,
    number: u64,
    _place: OwnedSemaphorePermit,
}

impl Incoming {
    pub fn answer(self, reply: &impl Serialize) {
        self.link.send(Kind::Reply, self.number, reply).ok();
    }
}

impl Link {
    /// Takes over a connection after the greetings.
    pub(crate) fn start(
        stream: Stream,
        peer: Hello,
        requests: mpsc::UnboundedSender<(Request, Incoming)>,
    ) -> Arc<Self> {
        let (outgoing, frames) = mpsc::channel(MAX_WAITING);
        let link = Arc::new(Self { peer, outgoing, calls: Mutex::default(), is_closed: watch::Sender::new(false) });
        let running = link.clone();
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let ended = tokio::select! {
                ended = running.read(BufReader::new(reader), requests) => ended,
                ended = write(writer, frames) => ended,
                () = running.closed() => Ok(()),
            };
            if let Err(error) = ended {
                tracing::debug!("the connection with node {} has ended: {error:#}", running.peer.node_id());
            }
            running.close();
        });
        link
    }

    /// Waits for as long as the connection lives. After an error, the request may or may not have been carried out.
    pub async fn call<R: DeserializeOwned>(&self, request: &Request) -> Result<R> {
        let (sender, reply) = oneshot::channel();
        let number = {
            let mut calls = self.calls();
            calls.last_number += 1;
            let number = calls.last_number;
            calls.unanswered.insert(number, sender);
            number
        };
        self.send(Kind::Request, number, request)?;
        Ok(serde_json::from_slice(&reply.await.ok().context("the connection was lost")?)?)
    }

    pub fn is_open(&self) -> bool {
        !*self.is_closed.borrow()
    }

    pub async fn closed(&self) {
        self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await.map(drop).ok();
    }

    pub(crate) fn close(&self) {
        self.is_closed.send_replace(true);
        self.calls().unanswered.clear();
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().expect("no panic while the calls are locked")
    }

    fn send(&self, kind: Kind, number: u64, body: &impl Serialize) -> Result<()> {
        let queue = |bytes| self.outgoing.try_send(bytes).ok().filter(|()| self.is_open());
        let sent = frame::encode(kind, number, body).and_then(|bytes| queue(bytes).context("the connection was lost"));
        sent.inspect_err(|_| self.close())
    }

    async fn read(
        self: &Arc<Self>,
        mut stream: impl AsyncRead + Unpin,
        requests: mpsc::UnboundedSender<(Request, Incoming)>,
    ) -> Result<()> {
        let places = Arc::new(Semaphore::new(MAX_WAITING));
        loop {
            let frame = frame::read(&mut stream, MAX_BODY_BYTES).await?;
            match frame.kind {
                Kind::KeepAlive => {}
                Kind::Hello => bail!("it introduced itself twice"),
                Kind::Reply => drop(self.calls().unanswered.remove(&frame.number).map(|call| call.send(frame.body))),
                Kind::Request => {
                    let place = places.clone().try_acquire_owned().context("it sent too many requests")?;
                    let incoming = Incoming { link: self.clone(), number: frame.number, _place: place };
                    requests.send((serde_json::from_slice(&frame.body)?, incoming)).ok().context("stopping")?;
                }
            }
        }
    }
}

async fn write(mut stream: impl AsyncWrite + Unpin, mut frames: mpsc::Receiver<Vec<u8>>) -> Result<()> {
    loop {
        let bytes = match timeout(KEEP_ALIVE, frames.recv()).await {
            Ok(bytes) => bytes.context("stopping")?,
            Err(_) => frame::encode(Kind::KeepAlive, 0, &())?,
        };
        stream.write_all(&bytes).await?;
        stream.flush().await?;
    }
}
