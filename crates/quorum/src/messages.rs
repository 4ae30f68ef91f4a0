//! The requests that a node sends to the quorum's leader, and their responses.

use std::time::Duration;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use spool_metadata::Refusal;
use spool_metadata::controller;
use uuid::Uuid;

use super::types::{Address, Member, Proposal, Version};

/// How long a request waits for a leader and its response. Several elections fit in this time.
pub const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    /// Repeated for as long as the node runs. `is_listed` says whether its own settings name it as a voter.
    Join {
        is_listed: bool,
    },
    Control(controller::Request),
    Propose(Proposal),
    Describe,
    AddVoter(VoterKey),
    RemoveVoter(VoterKey),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The requested change is in the image of this version.
    Done(Version),
    Decided(Decision),
    /// The proposal was drafted on an older image than this one, and was dropped.
    Stale(Version),
    Status(QuorumStatus),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Decision {
    pub outcome: Result<controller::ControllerResponse, Refusal>,
    pub version: Version,
    /// How long this controller waits for a heartbeat.
    pub session_timeout: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Declined {
    /// Nothing was done, so it is safe to retry. The address is the leader's, if another leader is known.
    NotNow(Option<Address>),
    Unknown,
    Refused(Refusal),
}

pub type Outcome = Result<Answer, Declined>;

pub(crate) fn timed_out(message: &str) -> Refusal {
    Refusal::new(ResponseError::RequestTimedOut, message)
}

pub fn no_quorum() -> Refusal {
    timed_out("The metadata quorum did not answer in time. Check that most of its voters are running.")
}

pub(crate) fn unexpected(answer: &impl std::fmt::Debug) -> Refusal {
    Refusal::new(ResponseError::UnknownServerError, format!("The controller gave an unexpected answer: {answer:?}"))
}

/// A controller, on one particular disk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VoterKey {
    pub node_id: i32,
    pub directory_id: Uuid,
}

/// The quorum as its leader sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader_id: i32,
    pub term: u64,
    /// The number of committed entries.
    pub committed: u64,
    /// In order of node id.
    pub members: Vec<MemberStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    pub node_id: i32,
    pub member: Member,
    pub is_voter: bool,
    /// The number of entries in the member's log, if it has responded to this leader.
    pub entries: Option<u64>,
    pub last_answer_ms: Option<i64>,
}
