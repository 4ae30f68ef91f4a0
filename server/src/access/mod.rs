//! Authorisation, as Kafka's `StandardAuthorizer` does it. `docs/access.md` lists what each API needs.
//!
//! A gate stands before each handler. It takes what is not allowed out of the request and adds the refusals to the
//! response, so handlers know nothing of ACLs.

mod authorizer;
mod gates;
mod permits;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;

pub use self::authorizer::Access;
pub use self::gates::records::{check_fetch, check_produce};
pub use self::permits::FetchPermits;
use crate::api::Context;

/// What a gate makes of a request.
enum Verdict<T> {
    Pass,
    /// The whole answer. The handler does not run.
    Refuse(T),
    /// The handler runs on what is left of the request, and this completes or censors its answer.
    Amend(Amendment<T>),
}

type Amendment<T> = Box<dyn FnOnce(&Access, &mut T)>;

/// Runs a handler behind its API's gate. With ACLs on, an API that has no gate is served to nobody.
pub async fn guard<R: Request + 'static>(
    cx: &Context,
    key: ApiKey,
    mut request: R,
    handle: impl AsyncFnOnce(&Context, R) -> R::Response,
) -> Result<R::Response> {
    let mut amendment = None;
    if cx.settings().access.acls_enabled {
        let Some(gate) = gates::find::<R>(key) else { bail!("{key:?} is not served while ACLs are on") };
        if let Some(access) = Access::of(cx) {
            match gate(&access, &mut request) {
                Verdict::Pass => {}
                Verdict::Refuse(response) => return Ok(response),
                Verdict::Amend(amend) => amendment = Some((amend, access)),
            }
        }
    }
    let mut response = handle(cx, request).await;
    if let Some((amend, access)) = amendment {
        amend(&access, &mut response);
    }
    Ok(response)
}

#[cfg(test)]
pub fn has_gate<R: Request + 'static>(key: ApiKey, _handle: impl AsyncFnOnce(&Context, R) -> R::Response) -> bool {
    gates::find::<R>(key).is_some()
}
