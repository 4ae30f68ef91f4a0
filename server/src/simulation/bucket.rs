//! A bucket that takes simulated time, and misbehaves on request.

use std::future::{poll_fn, ready};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use send_wrapper::SendWrapper;
use spool_remote::{Bucket, BucketError, Listed, MemoryBucket, Pending};
use spool_runtime::simulation::{self, Host};
use spool_runtime::sleep;

const USUAL_MS: u64 = 10;

#[derive(Clone, Default)]
pub struct FaultyBucket {
    pub store: MemoryBucket,
    faults: Arc<Mutex<BucketFaults>>,
}

#[derive(Clone, Copy, Default)]
pub struct BucketFaults {
    /// So many requests in a hundred fail, half of them after they have been carried out.
    pub failing_percent: u8,
    /// So many reads in a hundred come back with a flipped bit.
    pub garbled_percent: u8,
    /// A request may take this much longer.
    pub slower_ms: u64,
    /// This host's requests hang on their way, and are carried out when that ends.
    pub hangs_for: Option<Host>,
    pub refuses_backups: bool,
}

impl FaultyBucket {
    pub fn faults(&self) -> MutexGuard<'_, BucketFaults> {
        self.faults.lock().unwrap()
    }

    pub fn heal(&self) {
        *self.faults() = BucketFaults::default();
    }

    /// What the bucket would hold for ever if every broker died now.
    pub fn snapshot(&self) -> Self {
        let copy = Self::default();
        *copy.store.objects() = self.store.objects().clone();
        copy
    }

    fn request<T: 'static>(
        &self,
        name: String,
        call: impl FnOnce(&MemoryBucket) -> Pending<T> + 'static,
    ) -> Pending<T> {
        let this = self.clone();
        let request = async move {
            let faults = *this.faults();
            let travel = || sleep(Duration::from_millis(fastrand::u64(1..=USUAL_MS + faults.slower_ms / 2)));
            let (fails, failure) =
                (fastrand::u8(..100) < faults.failing_percent, BucketError::Unavailable { name, cause: "503".into() });
            travel().await;
            while this.faults().hangs_for == simulation::current().map(|it| it.host()) {
                sleep(Duration::from_millis(USUAL_MS)).await;
            }
            if fails && fastrand::bool() {
                return Err(failure);
            }
            let outcome = call(&this.store).await;
            travel().await;
            if fails { Err(failure) } else { outcome }
        };
        let mut request = SendWrapper::new(request.boxed_local());
        poll_fn(move |cx| request.poll_unpin(cx)).boxed()
    }
}

impl Bucket for FaultyBucket {
    fn put(&self, name: String, parts: Vec<Bytes>) -> Pending<()> {
        if self.faults().refuses_backups && name.starts_with("backups/") {
            return ready(Err(BucketError::Unavailable { name, cause: "403".into() })).boxed();
        }
        self.request(name.clone(), |store| store.put(name, parts))
    }

    fn get(&self, name: String, range: Option<Range<u64>>) -> Pending<Bytes> {
        let is_garbled = fastrand::u8(..100) < self.faults().garbled_percent;
        let garble = move |bytes: Bytes| {
            let mut bytes = Vec::from(bytes);
            fastrand::choice(&mut bytes).filter(|_| is_garbled).into_iter().for_each(|byte| *byte ^= 1);
            Bytes::from(bytes)
        };
        self.request(name.clone(), |store| store.get(name, range)).map(move |got| got.map(garble)).boxed()
    }

    fn list(&self, folder: String, after: String) -> Pending<Vec<Listed>> {
        self.request(folder.clone(), |store| store.list(folder, after))
    }

    fn delete(&self, names: Vec<String>) -> Pending<()> {
        self.request(names[0].clone(), |store| store.delete(names))
    }
}
