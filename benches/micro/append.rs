//! Appends that are on disk when they return.

use std::cell::LazyCell;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use spool_engine::StoreConfig;
use spool_records::Codec;

use crate::rig::{Rig, commit};
use crate::samples::{self, RECORDS_IN_16_KIB};

/// Each batch size with its partition counts. The largest bypasses the journal.
const CASES: [(&str, usize, &[i32]); 3] = [
    ("1-record", 1, &[1, 16, 512]),
    ("16-KiB", RECORDS_IN_16_KIB, &[1, 16, 512]),
    ("256-KiB", 16 * RECORDS_IN_16_KIB, &[1, 16]),
];

pub fn durable(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    group.sampling_mode(SamplingMode::Flat);
    for (name, records, partition_counts) in CASES {
        let batch = samples::batch(Codec::None, records, 0);
        for &partitions in partition_counts {
            let rig = LazyCell::new(|| Rig::new(partitions, &StoreConfig::default()));
            group.throughput(Throughput::Bytes(batch.len() as u64 * partitions as u64));
            group.bench_function(BenchmarkId::new(name, partitions), |bencher| {
                let rig = &*rig;
                rig.measure(bencher, async || commit(&rig.store, &rig.logs, &batch).await);
            });
        }
    }
}
