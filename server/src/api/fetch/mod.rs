//! Fetch: reads from the partitions' shards, and waits for records if there are too few.

mod encode;
mod read;
mod session;
mod wake;

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;

use self::read::Reader;
pub(super) use self::session::Session;
pub(super) use self::wake::Fetches;
use super::Context;
use crate::broker::{Piece, sleep_or};

pub(super) const VERSIONS: RangeInclusive<i16> = 4..=18;

const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// The two session epochs that ask for a full fetch (KIP-227).
const START_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;

/// A connection keeps at most one session. A client that reconnects is told to start a new one, as it expects.
pub(super) async fn handle(cx: &Context, kept: &mut Option<Session>, request: FetchRequest) -> Vec<Piece> {
    let reader = Reader::of(&request);
    if reader.is_follower() && cx.listener().name != cx.settings().inter_broker_listener {
        return encode::refusal(cx, ResponseError::ClusterAuthorizationFailed);
    }
    let is_full = matches!(request.session_epoch, START_SESSION | NO_SESSION);
    let named = kept.take_if(|session| session.id() == request.session_id);
    let mut session = match named {
        _ if is_full => Session::new(cx, reader, request.session_epoch == START_SESSION),
        None => return encode::refusal(cx, ResponseError::FetchSessionIdNotFound),
        Some(mut session) => match session.advance(cx, reader, request.session_epoch) {
            Ok(()) => session,
            Err(error) => {
                *kept = Some(session);
                return encode::refusal(cx, error);
            }
        },
    };
    if session.update(&request).is_err() || (!is_full && session.is_empty()) {
        // Without a session id the client goes back to full fetches.
        return if session.is_empty() {
            encode::response(cx, 0, &[], false)
        } else {
            encode::refusal(cx, ResponseError::FetchSessionIdNotFound)
        };
    }

    let max_bytes =
        (request.max_bytes.max(0) as usize).min(cx.settings().fetch_max_bytes).min(cx.settings().memory.response_bytes);
    // Whole batches seldom fill a response to the brim, so a minimum near its size could never be met.
    let min_bytes = (request.min_bytes.max(0) as usize).min((max_bytes / 2).max(1));
    let max_wait = Duration::from_millis(request.max_wait_ms.max(0) as u64).min(cx.settings().connections_max_idle);
    let deadline = Instant::now() + max_wait;
    drop(request);
    loop {
        let found = session.read(cx, max_bytes).await;
        if found.bytes >= min_bytes || found.has_error || session.is_empty() {
            break;
        }
        while !session.collect_changes()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            sleep_or(session.signal(), left).await;
        }
        if Instant::now() >= deadline {
            break;
        }
    }
    let id = if session.is_empty() { 0 } else { session.id() };
    let pieces = encode::response(cx, id, &session.report(is_full), reader == Reader::ReadCommitted);
    if id != 0 {
        *kept = Some(session);
    }
    pieces
}
