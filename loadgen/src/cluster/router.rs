//! Where each partition's leader is, shared between the clients and the thread that refreshes metadata.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    pub version: u64,
    /// Every broker seen so far. Entries are only added, so a broker keeps its index in this list.
    pub brokers: Vec<Endpoint>,
    /// For each partition, its last known leader's index in `brokers`.
    pub leaders: Vec<usize>,
    /// The epoch of each of those leaders, so that stale metadata from a lagging broker can be ignored.
    pub epochs: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// As advertised, which is what the broker's certificate must name.
    pub host: Arc<str>,
    pub address: SocketAddr,
}

pub struct Router {
    routes: Mutex<Arc<Routes>>,
    stale: AtomicBool,
    silence: AtomicBool,
    disrupted: AtomicBool,
    last_error: Mutex<Option<String>>,
}

impl Router {
    pub fn new(routes: Routes) -> Self {
        Self {
            routes: Mutex::new(routes.into()),
            stale: false.into(),
            silence: false.into(),
            disrupted: false.into(),
            last_error: None.into(),
        }
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.routes.lock().expect("nothing panics under this lock").clone()
    }

    /// Publishes `routes`, which were derived from the current ones, if they differ.
    pub fn update(&self, routes: Routes) {
        let mut current = self.routes.lock().expect("nothing panics under this lock");
        if **current != routes {
            *current = Routes { version: current.version + 1, ..routes }.into();
        }
    }

    /// Reports a failure that fresh metadata may fix.
    pub fn report_error(&self, error: String) {
        *self.last_error.lock().expect("nothing panics under this lock") = Some(error);
        self.stale.store(true, Relaxed);
    }

    pub fn take_stale(&self) -> bool {
        self.stale.swap(false, Relaxed)
    }

    /// Reports that a broker is silent. It may just be slow, or it may be frozen or cut off and no longer lead.
    pub fn report_silence(&self) {
        self.silence.store(true, Relaxed);
    }

    pub fn take_silence(&self) -> bool {
        self.silence.swap(false, Relaxed)
    }

    /// The last error as a clause to end a sentence with, or nothing.
    pub fn last_error(&self) -> String {
        let error = self.last_error.lock().expect("nothing panics under this lock");
        error.as_ref().map_or(String::new(), |error| format!(" (last error: {error})"))
    }

    /// Notes that a broker may have restarted or lost its leadership, and with it records that were already read.
    pub fn note_disruption(&self) {
        self.disrupted.store(true, Relaxed);
    }

    pub fn was_disrupted(&self) -> bool {
        self.disrupted.load(Relaxed)
    }
}
