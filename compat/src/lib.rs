//! Checks Spool against real Kafka clients and against Apache Kafka. `compat/run` is the way in.

mod broker;
mod client;
mod differential;
mod scenario;
mod stored;

pub use broker::Broker;
pub use differential::Comparison;
pub use scenario::check_client;
pub use stored::StoredTopic;
