//! The users of SCRAM. The metadata holds keys derived from their passwords, never the passwords.

use imbl::OrdMap;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use spool_auth::{Credential, Key, Scram};

use super::{Draft, Record, Refusal};

/// Clones share their users' memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    users: OrdMap<String, Vec<Credential>>,
    decoy_key: Option<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CredentialRecord {
    /// Replaces all of the user's credentials. With none, the user is gone.
    User { name: String, credentials: Vec<Credential> },
    /// Derives the fake salt for an unknown user, so that it is the same on every broker and after every restart.
    DecoyKey(Key),
}

impl Credentials {
    /// Empty for an unknown user.
    pub fn of(&self, user: &str) -> &[Credential] {
        self.users.get(user).map_or(&[], Vec::as_slice)
    }

    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.users.keys().map(String::as_str)
    }

    pub(super) fn apply(&mut self, record: CredentialRecord) {
        match record {
            CredentialRecord::User { name, credentials } if credentials.is_empty() => {
                self.users.remove(&name);
            }
            CredentialRecord::User { name, credentials } => drop(self.users.insert(name, credentials)),
            CredentialRecord::DecoyKey(key) => self.decoy_key = Some(key),
        }
    }

    pub(super) fn to_records(&self) -> impl Iterator<Item = Record> {
        let users = self
            .users
            .iter()
            .map(|(name, all)| CredentialRecord::User { name: name.clone(), credentials: all.clone() });
        users.chain(self.decoy_key.clone().map(CredentialRecord::DecoyKey)).map(Record::Credential)
    }
}

impl Draft<'_> {
    /// Sets the user's credential for each mechanism, or with `None` removes it. `random` may become the decoy key.
    pub fn alter_user(
        &mut self,
        name: String,
        changes: Vec<(Scram, Option<Credential>)>,
        random: [u8; 32],
    ) -> Result<(), Refusal> {
        let mut credentials = self.image().credentials().of(&name).to_vec();
        for (scram, new) in changes {
            if new.is_none() && !credentials.iter().any(|old| old.is_for(scram)) {
                let message = format!("The user has no {} credential to delete.", scram.name());
                return Err(Refusal::new(ResponseError::ResourceNotFound, message));
            }
            credentials.retain(|old| !old.is_for(scram));
            credentials.extend(new);
        }
        credentials.sort_by_key(|credential| credential.mechanism);
        self.push_if_room(Record::Credential(CredentialRecord::User { name, credentials }))?;
        if self.image().credentials().decoy_key.is_none() {
            self.push(Record::Credential(CredentialRecord::DecoyKey(Key(random.into()))));
        }
        Ok(())
    }
}

impl spool_auth::StoredUsers for Credentials {
    fn of(&self, user: &str) -> &[Credential] {
        self.of(user)
    }

    fn decoy_key(&self) -> Option<&[u8]> {
        self.decoy_key.as_ref().map(|key| key.0.as_slice())
    }
}
