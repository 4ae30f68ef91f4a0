//! Certificates and keys in PEM. A value in a properties file has lost its line ends, which rustls's reader needs.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{SettingsError, unusable};

/// PEM text, and the setting or file that it came from.
pub(super) struct Pem {
    pub origin: String,
    pub text: String,
}

impl Pem {
    pub fn has_blocks(&self) -> bool {
        self.blocks().next().is_some()
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
        let blocks = self.blocks().filter(|(label, _)| *label == "CERTIFICATE");
        let all: Vec<_> = blocks.map(|(_, rest)| self.decode(rest).map(Into::into)).collect::<Result<_, _>>()?;
        if all.is_empty() {
            return Err(unusable!("{} has no block that starts with -----BEGIN CERTIFICATE-----", self.origin));
        }
        Ok(all)
    }

    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>, SettingsError> {
        let Some((label, rest)) = self.blocks().find(|(label, _)| label.ends_with("PRIVATE KEY")) else {
            return Err(unusable!("{} has no private key; put the key and its certificates in one file", self.origin));
        };
        if label.starts_with("ENCRYPTED") || rest.trim_start().starts_with("Proc-Type") {
            return Err(unusable!(
                "the key in {} is encrypted, which Spool cannot read. Decrypt it into a file that only its owner \
                 may read: openssl pkey -in ENCRYPTED.pem -out key.pem",
                self.origin
            ));
        }
        let der = self.decode(rest)?;
        Ok(match label {
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.into()),
            _ => PrivateKeyDer::Pkcs8(der.into()),
        })
    }

    /// Each block's label, and the text from there to the next block.
    fn blocks(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text.split("-----BEGIN ").skip(1).filter_map(|block| block.split_once("-----"))
    }

    fn decode(&self, rest: &str) -> Result<Vec<u8>, SettingsError> {
        let Some((body, _)) = rest.split_once("-----END") else {
            return Err(unusable!(
                "{} is cut off before its END line; in a properties file, end each line but the last with \\",
                self.origin
            ));
        };
        // An environment variable may spell its line ends out.
        let body: String = body.replace("\\n", "").split_whitespace().collect();
        BASE64_STANDARD.decode(body).map_err(|_| unusable!("{} has a PEM block that is not base64", self.origin))
    }
}
