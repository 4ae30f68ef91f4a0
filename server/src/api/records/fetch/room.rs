//! Reads a session's partitions within the memory that the shard has for responses.

use std::rc::Rc;

use spool_config::Use;

use super::Context;
use super::session::{FetchSession, Found};
use crate::memory::{Account, Claim};

/// Returns what was read, with a claim that covers its memory. Only a first batch can exceed `max_bytes`, and reading
/// one allocates nothing: it is shared with the cache or left in its file.
pub(super) async fn read(
    cx: &Context,
    account: &Rc<Account>,
    session: &mut FetchSession,
    max_bytes: usize,
) -> (Found, Claim) {
    let usage = if session.is_follower() { Use::Fetches } else { Use::Responses };
    let most_bytes = session.most_bytes().min(max_bytes);
    let mut claim = account.claim(usage, most_bytes).await;
    loop {
        let found = session.read(cx, max_bytes).await;
        if found.memory_bytes <= claim.bytes() {
            return (found, claim);
        }
        drop(claim);
        if let Some(claim) = account.try_claim(usage, found.memory_bytes) {
            return (found, claim);
        }
        session.drop_records();
        claim = account.claim(usage, found.memory_bytes.max(most_bytes)).await;
    }
}
