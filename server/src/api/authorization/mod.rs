//! Authorization, as Kafka's `StandardAuthorizer` does it.
//!
//! Each API's `authorize` takes what is not allowed out of the request and adds the refusals to the response, so its
//! handler knows nothing of ACLs.

mod authorizer;
mod permits;
mod refusals;
#[cfg(test)]
mod tests;

pub use self::authorizer::Access;
pub use self::permits::FetchPermits;
pub use self::refusals::*;

/// The outcome of authorizing a request.
pub enum Verdict<T> {
    Pass,
    /// The whole response. The handler does not run.
    Refuse(T),
    /// The handler runs on what is left of the request, and this adds errors to its response or filters it.
    Amend(Amendment<T>),
}

type Amendment<T> = Box<dyn FnOnce(&Access, &mut T)>;
