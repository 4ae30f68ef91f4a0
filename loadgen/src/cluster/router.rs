//! Where each partition's leader is, shared between the clients and the thread that finds out.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    pub version: u64,
    /// Every broker seen so far. Entries are only added, so a place in this list is a lasting name for a broker.
    pub brokers: Vec<Endpoint>,
    /// For each partition, its last known leader's place in `brokers`.
    pub leaders: Vec<usize>,
    /// The epoch of each of those leaders, which tells news from a lagging broker's old word.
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
    doubted: AtomicBool,
    disrupted: AtomicBool,
    complaint: Mutex<Option<String>>,
}

impl Router {
    pub fn new(routes: Routes) -> Self {
        Self {
            routes: Mutex::new(routes.into()),
            stale: false.into(),
            doubted: false.into(),
            disrupted: false.into(),
            complaint: None.into(),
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

    /// Reports a failure that a fresh look at the cluster may cure.
    pub fn complain(&self, complaint: String) {
        *self.complaint.lock().expect("nothing panics under this lock") = Some(complaint);
        self.stale.store(true, Relaxed);
    }

    pub fn take_stale(&self) -> bool {
        self.stale.swap(false, Relaxed)
    }

    /// Reports that a broker is silent. It may just be slow, or it may be frozen or cut off and no longer lead.
    pub fn doubt(&self) {
        self.doubted.store(true, Relaxed);
    }

    pub fn take_doubted(&self) -> bool {
        self.doubted.swap(false, Relaxed)
    }

    /// The last complaint as a clause to end a sentence with, or nothing.
    pub fn last_complaint(&self) -> String {
        let complaint = self.complaint.lock().expect("nothing panics under this lock");
        complaint.as_ref().map_or(String::new(), |complaint| format!(" (last error: {complaint})"))
    }

    /// Notes that a broker may have restarted or lost its leadership, and with it records that were already read.
    pub fn note_disruption(&self) {
        self.disrupted.store(true, Relaxed);
    }

    pub fn was_disrupted(&self) -> bool {
        self.disrupted.load(Relaxed)
    }
}
