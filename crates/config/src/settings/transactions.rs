//! The settings for transactions.

use super::broker_keys::{BrokerKey, key};
use super::given::Given;
use super::kind::Kind::{self, Int};

pub(super) const KEYS: &[BrokerKey] = &[
    key("transaction.max.timeout.ms", Kind::int_from(1), "900000"),
    key("transaction.state.log.min.isr", Kind::int_from(1), "2"),
    key("transaction.state.log.num.partitions", Int(1, super::MAX_NEW_PARTITIONS as i32), "50"),
    key("transaction.state.log.segment.bytes", Kind::int_from(1 << 20), "104857600"),
    key("transactional.id.expiration.ms", Kind::int_from(1), "604800000"),
];

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    pub max_timeout_ms: i32,
    pub id_expiry_ms: i64,
    /// These three shape `__transaction_state` when it is created.
    pub partitions: i32,
    pub min_isr: usize,
    pub segment_bytes: u64,
}

impl TransactionSettings {
    pub(super) fn resolve(given: &Given) -> Self {
        Self {
            max_timeout_ms: given.parsed("transaction.max.timeout.ms"),
            id_expiry_ms: given.parsed("transactional.id.expiration.ms"),
            partitions: given.parsed("transaction.state.log.num.partitions"),
            min_isr: given.parsed("transaction.state.log.min.isr"),
            segment_bytes: given.parsed("transaction.state.log.segment.bytes"),
        }
    }
}
