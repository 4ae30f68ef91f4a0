//! The arithmetic of SCRAM (RFC 5802), which both ends share. Like Kafka, it does not normalise passwords.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use ring::{digest, hmac, pbkdf2};

use super::{Secret, same_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scram {
    Sha256 = 1,
    Sha512 = 2,
}

/// What a broker keeps of a password. It can check a login with it, but not make one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScramKeys {
    pub stored: Secret<Vec<u8>>,
    pub server: Secret<Vec<u8>>,
}

impl Scram {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];
    /// Kafka's limits on the rounds of hashing. The lower one is its default.
    pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

    /// The mechanism with this number in the requests that manage credentials.
    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|scram| *scram as i8 == code)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn key_bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    /// A salt that looks like those of Kafka's tools, which are 130 random bits in base 36.
    pub fn salt_from(seed: &[u8; 32]) -> Vec<u8> {
        let digits = seed[..25].iter().map(|byte| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)]);
        (seed[31] < 104).then_some(b'1').into_iter().chain(digits).collect()
    }

    pub fn salted_password(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let (mut salted, iterations) = (vec![0; self.key_bytes()], NonZeroU32::new(iterations));
        pbkdf2::derive(algorithm, iterations.unwrap_or(NonZeroU32::MIN), salt, password.as_bytes(), &mut salted);
        salted
    }

    pub fn keys(self, salted_password: &[u8]) -> ScramKeys {
        let stored = self.hash(&self.sign(salted_password, b"Client Key"));
        ScramKeys { stored: Secret(stored), server: Secret(self.sign(salted_password, b"Server Key")) }
    }

    /// The client's proof for the messages in `transcript`.
    pub fn prove(self, salted_password: &[u8], transcript: &str) -> Vec<u8> {
        let client_key = self.sign(salted_password, b"Client Key");
        xor(&client_key, &self.sign(&self.hash(&client_key), transcript.as_bytes()))
    }

    pub fn is_proof(self, keys: &ScramKeys, transcript: &str, proof: &[u8]) -> bool {
        let client_key = xor(proof, &self.sign(&keys.stored.0, transcript.as_bytes()));
        same_bytes(&self.hash(&client_key), &keys.stored.0) && proof.len() == self.key_bytes()
    }

    pub fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), message).as_ref().to_vec()
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

/// The value of the first attribute `name=value` in a SCRAM message.
pub fn attribute(message: &str, name: char) -> Option<&str> {
    message.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(one, other)| one ^ other).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_password_and_its_messages() {
        for scram in Scram::ALL {
            let [right, wrong] = ["pässword", "password"].map(|password| scram.salted_password(password, b"salt", 16));
            let (keys, proof) = (scram.keys(&right), scram.prove(&right, "messages"));
            assert!(scram.is_proof(&keys, "messages", &proof));
            assert!(!scram.is_proof(&keys, "others", &proof));
            assert!(!scram.is_proof(&keys, "messages", &scram.prove(&wrong, "messages")));
            assert!(!scram.is_proof(&keys, "messages", &[proof, vec![0]].concat()));
            assert!(!scram.is_proof(&keys, "messages", &[]));
        }
    }
}
