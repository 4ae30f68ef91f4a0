//! Reads a session's partitions within the memory that the shard has for responses.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{Either, select};
use spool_config::{Memory, Use};

use super::Context;
use super::session::{FetchSession, Found};
use crate::memory::{Account, Claim};

/// After waiting this long for memory, a consumer tries to make do with a small response.
const PATIENCE: Duration = Duration::from_millis(50);

/// Returns what was read, with a claim that covers its memory. Only a first batch can exceed `max_bytes`, and reading
/// one allocates nothing: it is shared with the cache or left in its file.
pub(super) async fn read(
    cx: &Context,
    account: &Rc<Account>,
    session: &mut FetchSession,
    max_bytes: usize,
) -> (Found, Claim) {
    let usage = if session.is_follower() { Use::FollowerResponses } else { Use::LargeResponses };
    let most_bytes = session.most_bytes().min(max_bytes);
    let mut claim = match account.try_claim(usage, most_bytes) {
        Some(claim) => claim,
        None if session.is_follower() => account.claim(usage, most_bytes).await,
        None => Box::pin(large_or_small(account, most_bytes)).await,
    };
    let mut limit = if claim.bytes() < most_bytes { claim.bytes() } else { max_bytes };
    loop {
        let found = session.read(cx, limit).await;
        if found.memory_bytes <= claim.bytes() {
            return (found, claim);
        }
        drop(claim);
        if let Some(claim) = account.try_claim(usage, found.memory_bytes) {
            return (found, claim);
        }
        session.drop_records();
        (claim, limit) = (account.claim(usage, found.memory_bytes.max(most_bytes)).await, max_bytes);
    }
}

async fn large_or_small(account: &Rc<Account>, bytes: usize) -> Claim {
    let small = async {
        spool_runtime::sleep(PATIENCE).await;
        account.claim(Use::SmallResponses, bytes.min(Memory::SMALL_BYTES)).await
    };
    match select(pin!(account.claim(Use::LargeResponses, bytes)), pin!(small)).await {
        Either::Left((claim, _)) | Either::Right((claim, _)) => claim,
    }
}
