//! The work between a crash and a store that can serve again.

use std::cell::LazyCell;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use futures::future::{Either, select};
use spool_engine::StoreConfig;
use spool_records::Codec;

use crate::rig::{commit, directory, executor, logs_of, open_store};
use crate::samples::{self, RECORDS_IN_16_KIB};

const BATCHES: i32 = 1024;

pub fn after_a_crash(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("recover");
    let batch = samples::batch(Codec::None, RECORDS_IN_16_KIB, 0);
    group.sampling_mode(SamplingMode::Flat).sample_size(10).measurement_time(Duration::from_secs(4));
    group.throughput(Throughput::Bytes(batch.len() as u64 * BATCHES as u64));
    for partitions in [16, 512] {
        let site = LazyCell::new(|| (executor(), directory()));
        group.bench_function(BenchmarkId::new("16-MiB-journal", partitions), |bencher| {
            let (executor, directory) = &*site;
            bencher.iter_custom(|crashes| {
                (0..crashes).map(|_| executor.run(crash_and_recover(directory.path(), partitions, &batch))).sum()
            });
        });
    }
}

/// Returns the time that the recovery took.
async fn crash_and_recover(root: &Path, partitions: i32, batch: &[u8]) -> Duration {
    // Without writes behind the journal, recovery finds all of the work left to do.
    let config = StoreConfig { write_behind_bytes: 1 << 30, ..StoreConfig::default() };
    let last_end = |store: &_| logs_of(store, partitions).last().unwrap().bounds().unwrap().high_watermark;
    let store = open_store(root, &config).await;
    let fill = async {
        let logs = logs_of(&store, partitions);
        for _ in 0..BATCHES / partitions {
            commit(&store, &logs, batch).await;
        }
    };
    if let Either::Left((outcome, _)) = select(pin!(store.run()), pin!(fill)).await {
        panic!("the store stopped: {outcome:?}");
    }
    let acknowledged = last_end(&store);
    drop(store);

    let started = Instant::now();
    let store = open_store(root, &config).await;
    let elapsed = started.elapsed();
    assert_eq!(last_end(&store), acknowledged);
    elapsed
}
