//! Byte quotas for Produce and Fetch. A client that is over its quota gets its response at once, with a throttle time,
//! and its connection is muted for that long (KIP-219).

mod ledger;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use spool_metadata::{QuotaKey, Quotas};

use self::ledger::{Ledger, Meter};
use crate::api::Context;
use crate::replica::Replicas;

/// The size of the ledger. An account takes 16 bytes.
const ACCOUNTS: usize = 1 << 16;
/// How soon a muted connection notices that quotas have changed.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A process is one broker. Nothing is allocated until a quota applies to someone.
static SHARED: LazyLock<Shared> =
    LazyLock::new(|| Shared { ledger: Ledger::new(ACCOUNTS), hasher: RandomState::new(), start: spool_runtime::now() });

struct Shared {
    ledger: Ledger,
    /// Secret, so that a client cannot pick an id that shares another's account.
    hasher: RandomState,
    start: Instant,
}

/// One connection's quota state.
#[derive(Default)]
pub struct Throttle {
    found: Option<Found>,
    has_fetched: bool,
    mute: Option<(QuotaKey, Duration)>,
}

/// The last lookup, which holds while the quotas and the names stay the same.
struct Found {
    quotas: Arc<Quotas>,
    user: String,
    client_id: String,
    /// By [`QuotaKey`].
    meters: [Option<Meter>; 2],
}

impl Found {
    fn new(quotas: Arc<Quotas>, user: &str, client_id: &str) -> Self {
        // The rate is part of the hash, so a changed quota starts with no debt.
        let meters = QuotaKey::ALL.map(|key| {
            let quota = quotas.in_force(key, user, client_id)?;
            Some(Meter { owner: SHARED.hasher.hash_one(quota), bytes_per_second: quota.bytes_per_second })
        });
        Self { quotas, user: user.into(), client_id: client_id.into(), meters }
    }
}

impl Throttle {
    /// Counts the bytes, and returns the `throttle_time_ms` for their response.
    pub fn charge(&mut self, cx: &Context, key: QuotaKey, bytes: usize) -> i32 {
        let Some(meter) = self.meter(cx, key) else { return 0 };
        let wait =
            SHARED.ledger.charge(meter, bytes, spool_runtime::elapsed(SHARED.start), cx.settings().access.quota_burst);
        let wait_ms = wait.as_millis().try_into().unwrap_or(i32::MAX);
        self.mute = (wait_ms > 0).then_some((key, wait));
        wait_ms
    }

    /// Returns the most bytes that a fetch may request, which keeps a single throttle time within the burst's length.
    /// An error is the `throttle_time_ms` for an empty response, so that a client cannot skip its wait by reconnecting.
    pub fn admit_fetch(&mut self, cx: &Context) -> Result<i32, i32> {
        let Some(meter) = self.meter(cx, QuotaKey::Fetch) else { return Ok(i32::MAX) };
        if !std::mem::replace(&mut self.has_fetched, true)
            && let wait_ms @ 1.. = self.charge(cx, QuotaKey::Fetch, 0)
        {
            return Err(wait_ms);
        }
        let burst_bytes = meter.bytes_per_second.saturating_mul(cx.settings().access.quota_burst.as_secs());
        Ok(burst_bytes.try_into().unwrap_or(i32::MAX))
    }

    /// Sleeps for the last request's throttle time, or less if the quota changes.
    pub async fn wait(&mut self, replicas: &Replicas) {
        let (Some((key, wait)), Some(found)) = (self.mute.take(), &self.found) else { return };
        // Capped, because by then the connection has been closed as idle and must release its permit.
        let end =
            spool_runtime::now() + wait.min(replicas.settings.connections_max_idle.saturating_add(RECHECK_INTERVAL));
        let is_unchanged = || {
            let current = Found::new(replicas.image().quotas.clone(), &found.user, &found.client_id);
            current.meters[key as usize] == found.meters[key as usize]
        };
        while let Some(left) = end.checked_duration_since(spool_runtime::now()) {
            spool_runtime::sleep(left.min(RECHECK_INTERVAL)).await;
            if left <= RECHECK_INTERVAL || !is_unchanged() {
                break;
            }
        }
    }

    fn meter(&mut self, cx: &Context, key: QuotaKey) -> Option<Meter> {
        cx.replicas().with_image(|image| {
            if image.quotas.is_empty() {
                return None;
            }
            let (user, client_id) = (cx.principal().name(), cx.client_id());
            self.found.take_if(|found| {
                !(Arc::ptr_eq(&found.quotas, &image.quotas) && found.user == user && found.client_id == client_id)
            });
            self.found.get_or_insert_with(|| Found::new(image.quotas.clone(), user, client_id)).meters[key as usize]
        })
    }
}
