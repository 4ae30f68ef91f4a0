//! Who is at the other end of a connection, and how its bytes are protected. `docs/security.md` is the manual.

pub mod link;
mod principal;

pub use self::principal::Principal;
