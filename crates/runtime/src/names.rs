//! Looks up the host names of other nodes.
//!
//! A look-up cannot be cancelled and may hang. So each runs on a thread of its own, which all who want that name share,
//! and they poll for its result, which works on any executor.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// Short, since a node that restarts may come back at another address.
const FRESH_FOR: Duration = Duration::from_secs(1);
const KEPT_FOR: Duration = Duration::from_secs(3600);
const MAX_THREADS: usize = 32;

type LookUp = fn(&str) -> io::Result<Vec<IpAddr>>;

#[derive(Default)]
struct Name {
    is_being_looked_up: bool,
    answered_at: Option<Instant>,
    /// From the last look-up that succeeded. They are still used while the name service fails.
    addresses: Vec<IpAddr>,
}

fn names() -> MutexGuard<'static, BTreeMap<String, Name>> {
    static NAMES: Mutex<BTreeMap<String, Name>> = Mutex::new(BTreeMap::new());
    NAMES.lock().expect("no panic while the names are locked")
}

/// Gives at least one address, those of IPv4 first.
pub async fn resolve<F: Future>(host: &str, port: u16, sleep: fn(Duration) -> F) -> io::Result<Vec<SocketAddr>> {
    let look_up = |host: &str| Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect());
    resolve_with(look_up, host, port, sleep).await
}

async fn resolve_with<F: Future>(
    look_up: LookUp,
    host: &str,
    port: u16,
    sleep: fn(Duration) -> F,
) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let deadline = Instant::now() + TIMEOUT;
    while !is_fresh(look_up, host) && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
    }
    let mut addresses = names().get(host).map(|name| name.addresses.clone()).unwrap_or_default();
    addresses.sort_by_key(IpAddr::is_ipv6);
    match addresses.is_empty() {
        true => Err(io::Error::new(ErrorKind::NotFound, format!("cannot resolve {host}"))),
        false => Ok(addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect()),
    }
}

/// Starts a look-up if one is due.
fn is_fresh(look_up: LookUp, host: &str) -> bool {
    let is_within = |name: &Name, time| name.answered_at.is_some_and(|at| at.elapsed() < time);
    let mut all = names();
    if all.get(host).is_some_and(|name| is_within(name, FRESH_FOR)) {
        return true;
    }
    all.retain(|known, name| known == host || name.is_being_looked_up || is_within(name, KEPT_FOR));
    let threads = all.values().filter(|name| name.is_being_looked_up).count();
    let name = all.entry(host.to_owned()).or_default();
    if !name.is_being_looked_up && threads < MAX_THREADS {
        let host = host.to_owned();
        let thread = std::thread::Builder::new().name("name-look-up".into()).spawn(move || {
            let found = look_up(&host);
            let mut all = names();
            let name = all.entry(host).or_default();
            (name.is_being_looked_up, name.answered_at) = (false, Some(Instant::now()));
            found.into_iter().for_each(|addresses| name.addresses = addresses);
        });
        name.is_being_looked_up = thread.is_ok();
    }
    false
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_look_up_that_hangs_is_shared_times_out_and_holds_up_no_other() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let look_up: LookUp = |host| {
            CALLS.fetch_add(1, Ordering::Relaxed);
            if host == "hangs.test" {
                std::thread::sleep(KEPT_FOR);
            }
            Ok(vec![[127, 0, 0, 9].into()])
        };
        let hosts = ["hangs.test"; 50].into_iter().chain(["answers.test"]);
        let mut outcomes = join_all(hosts.map(|host| resolve_with(look_up, host, 1, tokio::time::sleep))).await;
        assert_eq!(outcomes.pop().unwrap().unwrap(), ["127.0.0.9:1".parse().unwrap()]);
        assert!(outcomes.iter().all(Result::is_err));
        assert_eq!(CALLS.load(Ordering::Relaxed), 2);
    }
}
