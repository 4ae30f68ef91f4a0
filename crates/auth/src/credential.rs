//! What a broker keeps of a SCRAM user's password: keys derived from it, never the password.

use std::fmt;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde::{Deserialize, Serialize};

use crate::{Scram, ScramKeys, Secret};

/// The users that the cluster's metadata holds.
pub trait StoredUsers {
    /// Empty for an unknown user.
    fn of(&self, user: &str) -> &[Credential];
    fn decoy_key(&self) -> Option<&[u8]>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    /// The mechanism's number in Kafka's requests.
    pub mechanism: i8,
    pub iterations: u32,
    salt: Key,
    stored_key: Key,
    server_key: Key,
}

/// Bytes that are stored as base64, and never shown.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Key(pub Vec<u8>);

impl Credential {
    pub fn new(scram: Scram, salt: Vec<u8>, iterations: u32, salted_password: &[u8]) -> Self {
        let ScramKeys { stored, server } = scram.keys(salted_password);
        Self {
            mechanism: scram as i8,
            iterations,
            salt: Key(salt),
            stored_key: Key(stored.0),
            server_key: Key(server.0),
        }
    }

    pub fn is_for(&self, scram: Scram) -> bool {
        self.mechanism == scram as i8
    }

    pub fn salt(&self) -> &[u8] {
        &self.salt.0
    }

    pub fn keys(&self) -> ScramKeys {
        ScramKeys { stored: Secret(self.stored_key.0.clone()), server: Secret(self.server_key.0.clone()) }
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64.decode(text).map(Self).map_err(|_| "a key is not base64")
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        BASE64.encode(key.0)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Secret(()).fmt(f)
    }
}
