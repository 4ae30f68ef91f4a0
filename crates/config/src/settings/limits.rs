//! The limits on stored state, which follow from the memory budgets. `docs/reference/limits.md` describes them.

use super::broker_keys::{BrokerKey, key, optional};
use super::given::Given;
use super::kind::Kind;
use super::memory::Memory;

const MAX_PARTITIONS: &str = "spool.max.partitions";
const CROWDED_EXPIRY: &str = "spool.producer.id.min.expiration.ms";

pub(super) const KEYS: &[BrokerKey] =
    &[optional(MAX_PARTITIONS, Kind::int_from(1)), key(CROWDED_EXPIRY, Kind::int_from(1), "900000")];

/// The default limit, however much memory there is.
const MOST_PARTITIONS: usize = 100_000;
/// The estimated memory for a topic of one partition: once for the broker, and again on each shard.
const PARTITION_BYTES: usize = 6144;
const PARTITION_BYTES_PER_SHARD: usize = 512;
/// The estimated memory for one producer's state in a log, with its copies in checkpoints.
const PRODUCER_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Limits {
    /// Over all topics but the internal ones.
    pub partitions: usize,
    /// For ACLs, quotas, users and the settings of topics and brokers.
    pub rule_bytes: usize,
    /// For each shard. A producer counts once for each partition that it writes to.
    pub producers: usize,
    /// How long a silent producer is remembered when there are nearly too many.
    pub crowded_producer_expiry_ms: i64,
}

impl Limits {
    pub(super) fn resolve(given: &Given, memory: &Memory, shards: usize) -> Self {
        let rule_bytes = memory.partition_bytes / 4;
        let affordable = (memory.partition_bytes - rule_bytes) / (PARTITION_BYTES + PARTITION_BYTES_PER_SHARD * shards);
        let asked = given.get(MAX_PARTITIONS).map(|_| given.parsed(MAX_PARTITIONS));
        Self {
            partitions: asked.unwrap_or(affordable.min(MOST_PARTITIONS)),
            rule_bytes,
            producers: memory.producer_bytes / PRODUCER_BYTES,
            crowded_producer_expiry_ms: given.parsed(CROWDED_EXPIRY),
        }
    }
}
