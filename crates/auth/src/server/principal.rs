//! The name that a connection has proved.

use std::fmt;
use std::sync::Arc;

const USER: &str = "User:";

/// `User:name`, as ACLs and `super.users` write it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("{USER}{name}").into())
    }

    /// Whoever has shown neither a certificate nor a password.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Without `User:`, as quotas write it.
    pub fn name(&self) -> &str {
        &self.0[USER.len()..]
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
