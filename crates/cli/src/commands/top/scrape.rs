//! Fetches a broker's metrics.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use spool_text::prometheus::{self, Series};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: u64 = 256 << 20;

pub(super) struct Scrape {
    pub at: Instant,
    series: Vec<Series>,
}

/// A metric's values, added up by some of its labels.
pub(super) type Sums<'a, const N: usize> = BTreeMap<[&'a str; N], f64>;

impl Scrape {
    pub fn take(address: &str) -> Result<Self> {
        let address = address.trim().trim_start_matches("http://").trim_end_matches("/metrics").trim_end_matches('/');
        let at = Instant::now();
        let page = get(address).and_then(|response| Self::parse(at, &body_of(&response)?));
        page.with_context(|| format!("no metrics at {address}; give the address from `spool serve --http HOST:PORT`"))
    }

    pub fn parse(at: Instant, page: &str) -> Result<Self> {
        let series = prometheus::parse(page).filter(|all| all.iter().any(|series| series.name == "spool_build_info"));
        Ok(Self { at, series: series.context("the answer is not from a Spool broker")? })
    }

    pub fn by<const N: usize>(&self, name: &str, labels: [&str; N]) -> Sums<'_, N> {
        let mut sums = Sums::new();
        for series in self.series.iter().filter(|series| series.name == name) {
            let key = labels.map(|label| series.labels.get(label).map_or("", String::as_str));
            *sums.entry(key).or_default() += series.value;
        }
        sums
    }

    pub fn total(&self, name: &str) -> f64 {
        self.by(name, []).into_values().next().unwrap_or(0.0)
    }
}

fn get(address: &str) -> Result<Vec<u8>> {
    let target = address.to_socket_addrs()?.min_by_key(|target| target.is_ipv6());
    let mut stream = TcpStream::connect_timeout(&target.ok_or(io::Error::from(io::ErrorKind::NotFound))?, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // Version 1.0 keeps a proxy from answering in chunks.
    stream.write_all(format!("GET /metrics HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut response = Vec::new();
    stream.take(MAX_RESPONSE_BYTES).read_to_end(&mut response)?;
    Ok(response)
}

fn body_of(bytes: &[u8]) -> Result<String> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head_bytes)) = response.parse(bytes) else {
        bail!("that port does not speak HTTP")
    };
    let (status, body) = (response.code.unwrap_or(0), String::from_utf8_lossy(&bytes[head_bytes..]));
    ensure!(status == 200, "status {status}: {:.200}", spool_text::output::printable(body.trim()));
    Ok(body.into_owned())
}
