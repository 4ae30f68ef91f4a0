//! AddRaftVoter. The request's listeners are not needed, since the node has told the quorum its address itself.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};
use spool_quorum::VoterKey;

use super::Context;
use super::admin::status;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=0;

pub(super) async fn handle(cx: &Context, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let key = VoterKey { node_id: request.voter_id, directory_id: request.voter_directory_id };
    let (code, message) = status(&cx.controller().add_voter(&cx.image(), request.cluster_id.as_deref(), key).await);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}
