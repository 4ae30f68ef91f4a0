//! Produce and Fetch, behind their ACLs and quotas.
//!
//! Their handlers encode their own responses. Only one that is refused in part or throttled is touched again here.

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use futures::future::ready;
use futures::{FutureExt, TryFutureExt};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::HeaderVersion;
use spool_metadata::QuotaKey;
use spool_protocol::{RequestHead, decode_request, decode_response, encode_response};

use super::{Client, Context, Reply, fetch, produce, reply_now};
use crate::access;
use crate::broker::Piece;

pub(super) async fn produce(cx: &Context, client: &mut Client, head: RequestHead) -> Result<Reply> {
    let throttle_ms = client.throttle.charge(cx, QuotaKey::Produce, head.body.len());
    let mut request: ProduceRequest = decode_request(head.body, cx.version)?;
    let (refusals, is_answered) = (access::check_produce(cx, &mut request), request.acks != 0);
    if !refusals.is_empty() && request.topic_data.is_empty() && is_answered {
        let response = ProduceResponse::default().with_responses(refusals).with_throttle_time_ms(throttle_ms);
        return reply_now(cx.correlation_id, cx.version, &response);
    }
    let reply = produce::start(cx, request).await;
    if refusals.is_empty() && (throttle_ms == 0 || !is_answered) {
        return Ok(reply);
    }
    let version = cx.version;
    let amend = move |pieces: Vec<Piece>| {
        // Losing its connection is the only way in which such a producer can learn of it.
        ensure!(is_answered, "a write with acks=0 was not authorized");
        let [Piece::Memory(frame)] = &pieces[..] else { bail!("a Produce response is not in one piece") };
        let (correlation_id, mut response): (_, ProduceResponse) = decode_response(frame.slice(4..), version)?;
        response.responses.extend(refusals);
        response.throttle_time_ms = throttle_ms;
        Ok(vec![Piece::Memory(encode_response(correlation_id, version, &response)?)])
    };
    Ok(reply.and_then(|pieces| ready(amend(pieces))).boxed_local())
}

pub(super) async fn fetch(cx: &Context, client: &mut Client, head: RequestHead) -> Result<Reply> {
    let mut request: FetchRequest = decode_request(head.body, cx.version)?;
    if let Some(refusal) = access::check_fetch(cx, &request) {
        return reply_now(cx.correlation_id, cx.version, &refusal);
    }
    let is_follower = request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0;
    if !is_follower {
        match client.throttle.admit_fetch(cx) {
            Ok(max_bytes) => request.max_bytes = request.max_bytes.min(max_bytes),
            Err(wait_ms) if request.session_epoch <= 0 => {
                return reply_now(
                    cx.correlation_id,
                    cx.version,
                    &FetchResponse::default().with_throttle_time_ms(wait_ms),
                );
            }
            // Within a session, an empty answer would put the client's epoch ahead of ours.
            Err(_) => {}
        }
    }
    let mut pieces = fetch::handle(cx, client, request).await;
    if !is_follower
        && let wait_ms @ 1.. = client.throttle.charge(cx, QuotaKey::Fetch, pieces.iter().map(Piece::bytes).sum())
    {
        set_throttle_time(&mut pieces, cx.version, wait_ms);
    }
    Ok(ready(Ok(pieces)).boxed_local())
}

/// The field is the first after the frame's length, the correlation id and a flexible header's empty tags.
fn set_throttle_time(pieces: &mut Vec<Piece>, version: i16, wait_ms: i32) {
    let Some(Piece::Memory(first)) = pieces.first_mut() else {
        unreachable!("a Fetch response starts with its fields")
    };
    let at = 8 + FetchResponse::header_version(version) as usize;
    let mut start = BytesMut::from(&first.split_to(at + 4)[..at]);
    start.extend_from_slice(&wait_ms.to_be_bytes());
    pieces.insert(0, Piece::Memory(start.freeze()));
}
