//! Who is at the other end of a connection, and how its bytes are protected. `docs/security.md` is the manual.

mod certificate;
mod exchange;
pub mod link;
mod login;
mod name_rules;
mod policy;
mod principal;
#[cfg(test)]
mod tests;
mod users;

pub use self::login::{ServerLogin, Step};
pub use self::name_rules::NameRules;
pub use self::policy::{LoginLimits, Policy, TlsPolicy};
pub use self::principal::Principal;
pub use self::users::Users;
