//! A broker's side of the messages of PLAIN (RFC 4616) and SCRAM (RFC 5802).

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

use super::{Principal, Users};
use crate::{Credential, Mechanism, Scram, StoredUsers, attribute, random_bytes};

const MALFORMED: &str = "its message is malformed";

/// One SASL exchange. Its errors are only for the log: they say whether the user exists, which the client must not
/// learn.
pub(super) struct Exchange<'a> {
    pub users: &'a Users,
    challenge: Option<Challenge>,
}

/// What SCRAM remembers between its two rounds.
struct Challenge {
    user: String,
    exists: bool,
    credential: Credential,
    header: String,
    nonce: String,
    transcript: String,
}

impl<'a> Exchange<'a> {
    pub fn new(users: &'a Users) -> Self {
        Self { users, challenge: None }
    }

    /// Returns the response, and with the last one the principal.
    pub fn advance(&mut self, message: &[u8], stored: &dyn StoredUsers) -> Result<(String, Option<Principal>)> {
        let message = str::from_utf8(message).ok().context(MALFORMED)?;
        match (self.users.mechanism, self.challenge.take()) {
            (Mechanism::Plain, _) => Ok((String::new(), Some(self.plain(message)?))),
            (Mechanism::Scram(scram), None) => Ok((self.challenge(scram, message, stored)?, None)),
            (Mechanism::Scram(scram), Some(challenge)) => {
                Ok((challenge.verify(scram, message)?, Some(Principal::user(&challenge.user))))
            }
        }
    }

    fn plain(&self, message: &str) -> Result<Principal> {
        let [acting_as, user, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else { bail!(MALFORMED) };
        ensure!(!user.is_empty() && !password.is_empty(), "the user or the password is empty");
        ensure!(acting_as.is_empty() || acting_as == user, "it asked to act as another user");
        let (exists, is_right) = self.users.check_password(user, password);
        verdict(user, exists, is_right).map(|()| Principal::user(user))
    }

    fn challenge(&mut self, scram: Scram, message: &str, stored: &dyn StoredUsers) -> Result<String> {
        let [binding, acting_as, first] = message.splitn(3, ',').collect::<Vec<_>>()[..] else { bail!(MALFORMED) };
        ensure!(binding == "n" || binding == "y", "it asked for channel binding, which Kafka's protocol does not have");
        let name = attribute(first, 'n').filter(|_| first.starts_with("n="));
        let (name, nonce) = name.zip(attribute(first, 'r')).context(MALFORMED)?;
        ensure!(acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name), "it asked to act as another user");
        let user = name.replace("=2C", ",").replace("=3D", "=");

        let (exists, credential) = self.users.credential(scram, &user, stored);
        let nonce = format!("{nonce}{}", BASE64.encode(&random_bytes()[..24]));
        let answer = format!("r={nonce},s={},i={}", BASE64.encode(credential.salt()), credential.iterations);
        let (header, transcript) = (BASE64.encode(format!("{binding},{acting_as},")), format!("{first},{answer}"));
        self.challenge = Some(Challenge { user, exists, credential, header, nonce, transcript });
        Ok(answer)
    }
}

impl Challenge {
    fn verify(&self, scram: Scram, message: &str) -> Result<String> {
        let (last, proof) = message.rsplit_once(",p=").context(MALFORMED)?;
        let proof = BASE64.decode(proof).ok().context(MALFORMED)?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_fresh = attribute(last, 'r').is_some_and(|nonce| nonce.ends_with(&self.nonce));
        ensure!(is_fresh && attribute(last, 'c') == Some(&self.header), "it did not answer this challenge");
        let (keys, transcript) = (self.credential.keys(), format!("{},{last}", self.transcript));
        verdict(&self.user, self.exists, scram.is_proof(&keys, &transcript, &proof))?;
        Ok(format!("v={}", BASE64.encode(scram.sign(&keys.server.0, transcript.as_bytes()))))
    }
}

/// An unknown name stays out of the log, since it may be a password in the wrong field.
fn verdict(user: &str, exists: bool, is_right: bool) -> Result<()> {
    ensure!(exists, "there is no such user for this mechanism");
    ensure!(is_right, "the password of {user:?} is wrong");
    Ok(())
}
