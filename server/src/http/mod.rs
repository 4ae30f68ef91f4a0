//! Tells the outside how the node is: over HTTP if `spool.http` is set, and to systemd if that started it.

mod exchange;
pub mod metrics;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use sd_notify::NotifyState;
use spool_config::Settings;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use self::exchange::Response;
use self::metrics::{Health, Node};

/// A connection past this limit closes the oldest, so that idle clients cannot keep a health check out.
const MAX_CONNECTIONS: usize = 32;
/// The least time between two samplings of the shards, however often clients scrape.
const SCRAPE_GAP: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
enum Phase {
    Starting,
    Serving(Arc<Node>),
    Stopping,
}

/// The handle through which the node reports that it is starting, serving or stopping.
pub struct Monitor(watch::Sender<Phase>);

/// The state behind the HTTP handlers.
struct Endpoint {
    phase: watch::Receiver<Phase>,
    health: Health,
    /// When the last scrape began, and its page.
    scraped: Mutex<(Instant, Option<Bytes>)>,
}

impl Monitor {
    /// Starts serving HTTP, if configured, on the calling runtime.
    pub fn start(settings: &Settings) -> Result<Self> {
        let (sender, phase) = watch::channel(Phase::Starting);
        if let Some(address) = &settings.http {
            let listener = bind(address).with_context(|| format!("cannot listen on {address:.300} for --http"))?;
            tracing::info!("metrics and health checks are at http://{}", listener.local_addr()?);
            let endpoint = Endpoint { phase, health: Health::default(), scraped: Mutex::new((Instant::now(), None)) };
            tokio::spawn(accept(listener, Arc::new(endpoint)));
        }
        Ok(Self(sender))
    }

    pub fn serving(&self, node: Node) {
        self.0.send_replace(Phase::Serving(Arc::new(node)));
        tell_systemd(NotifyState::Ready);
    }

    pub fn stopping(&self) {
        self.0.send_replace(Phase::Stopping);
        tell_systemd(NotifyState::Stopping);
    }
}

fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!("cannot notify systemd through NOTIFY_SOCKET: {error}");
    }
}

/// As in `listeners`, an empty host means every interface.
fn bind(address: &str) -> Result<TcpListener> {
    let address = address.trim_start_matches("http://");
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.context("expected HOST:PORT, as in 127.0.0.1:9404")?;
    let listener = crate::transport::bind_address(host.trim_matches(['[', ']']), port)?;
    listener.set_nonblocking(true)?;
    Ok(TcpListener::from_std(listener)?)
}

async fn accept(listener: TcpListener, endpoint: Arc<Endpoint>) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY_PAUSE).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.drain(..1).for_each(|oldest| oldest.abort());
        }
        let endpoint = endpoint.clone();
        open.push_back(tokio::spawn(exchange::run(stream, move |path| endpoint.answer(path))));
    }
}

impl Endpoint {
    async fn answer(self: Arc<Self>, path: String) -> Response {
        let outcome = match path.as_str() {
            "/metrics" => self.metrics().await.map(Response::metrics),
            "/healthz" => self.check_disks().await.map(|()| Response::text(200, "ok")),
            "/livez" => self.check_alive().await.map(|()| Response::text(200, "ok")),
            "/readyz" => self.check_ready().await.map(|()| Response::text(200, "ready")),
            _ => Ok(Response::text(404, "there are /metrics, /healthz, /livez and /readyz")),
        };
        outcome.unwrap_or_else(|error| Response::text(503, error))
    }

    fn node(&self) -> Result<Arc<Node>> {
        match &*self.phase.borrow() {
            Phase::Starting => bail!("starting: waiting for the quorum, or recovering"),
            Phase::Serving(node) => Ok(node.clone()),
            Phase::Stopping => bail!("stopping"),
        }
    }

    /// Starting and stopping count as alive, since a restart would help neither.
    async fn check_alive(&self) -> Result<()> {
        let Ok(node) = self.node() else { return Ok(()) };
        Health::check_alive(&node).await
    }

    async fn check_disks(&self) -> Result<()> {
        let Ok(node) = self.node() else { return Ok(()) };
        Health::check_disks(&node).await
    }

    async fn check_ready(&self) -> Result<()> {
        self.health.check_ready(&*self.node()?).await
    }

    /// Clients that wait together share a scrape, but none gets numbers from before it asked.
    async fn metrics(&self) -> Result<Bytes> {
        let asked = Instant::now();
        let mut scraped = self.scraped.lock().await;
        if let (began, Some(page)) = &*scraped
            && *began > asked
        {
            return Ok(page.clone());
        }
        tokio::time::sleep_until(scraped.0 + SCRAPE_GAP).await;
        *scraped = (Instant::now(), None);
        let page = metrics::scrape(self.node().ok(), self.check_ready().await.is_ok()).await?;
        Ok(scraped.1.insert(page.into()).clone())
    }
}
