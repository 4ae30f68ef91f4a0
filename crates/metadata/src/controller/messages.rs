//! The requests that nodes send to the active controller, and its responses.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cluster::{IsrChange, LogReport, Registration};

/// `epoch` is always that of the broker `node_id`. A request with any but its newest is refused: with
/// `StaleBrokerEpoch` if another process has taken its place, and with `BrokerIdNotRegistered` if it was removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Sent by every node when it starts, and safe to repeat. `InconsistentClusterId` is final.
    /// `DuplicateBrokerRegistration` clears within a session timeout if the other process is dead.
    Register(Registration),
    Heartbeat {
        node_id: i32,
        epoch: i64,
        state: BrokerState,
    },
    /// Somebody found that this broker's port refuses connections, so there is no need to wait out its session.
    PortClosed {
        node_id: i32,
        epoch: i64,
    },
    AlterIsr {
        node_id: i32,
        epoch: i64,
        changes: Vec<IsrChange>,
    },
    /// The broker's logs of these partitions, each a topic id and a number, are offline.
    ReplicasFailed {
        node_id: i32,
        epoch: i64,
        partitions: Vec<(Uuid, i32)>,
    },
    /// These replicas' disk is full or stalled. This request and those below need `FeatureLevel::V2`.
    ReplicasSick {
        node_id: i32,
        epoch: i64,
        partitions: Vec<(Uuid, i32)>,
    },
    /// Repeated for as long as the partitions have no leader.
    ReportLogs {
        node_id: i32,
        epoch: i64,
        reports: Vec<LogReport>,
    },
    /// The leaders of these partitions, each in the leader epoch given last, lack records that this broker knows to be
    /// committed, and have committed nothing in their place.
    LeadersLackRecords {
        node_id: i32,
        epoch: i64,
        partitions: Vec<(Uuid, i32, i32)>,
    },
}

/// A process only ever advances through these states, so a heartbeat that arrives late undoes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BrokerState {
    /// Recovering its logs. It stays fenced.
    Starting,
    Serving,
    /// Requests a controlled shutdown. In the response's image, every leadership that can move has moved.
    Stopping,
    /// The final heartbeat: the broker is fenced at once.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControllerResponse {
    /// The epoch is -1 for a node that is no broker.
    Registered {
        epoch: i64,
    },
    /// Kafka's error code for each change, in order.
    IsrAltered(Vec<i16>),
    Done,
}
