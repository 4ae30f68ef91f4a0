//! Says what each certificate in a trust store is trusted for. webpki alone would let every one of them sign others.

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, Error, RootCertStore};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage};
use x509_cert::{Certificate, Version};

#[derive(Clone, Debug)]
pub(super) struct TrustStore(pub Vec<CertificateDer<'static>>);

impl TrustStore {
    /// The certificates that may sign others.
    pub fn authorities(&self) -> RootCertStore {
        roots(self.0.iter().filter(|certificate| may_sign(certificate)))
    }

    pub fn all(&self) -> RootCertStore {
        roots(self.0.iter())
    }

    /// `None` unless the store holds this very certificate, which then needs no signer.
    pub fn judge_pinned(&self, certificate: &CertificateDer, now: UnixTime) -> Option<Result<(), Error>> {
        let pinned = self.0.iter().find(|pinned| *pinned == certificate)?;
        let validity = Certificate::from_der(pinned).ok()?.tbs_certificate.validity;
        let [from, until] = [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
        Some(match now.as_secs() {
            now if now < from => Err(CertificateError::NotValidYet.into()),
            now if now > until => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        })
    }
}

fn roots<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.cloned());
    store
}

/// As in Java, a certificate must be marked as a CA, unless it is self-issued and of version 1, which has no such mark.
fn may_sign(certificate: &CertificateDer) -> bool {
    let Ok(Certificate { tbs_certificate: about, .. }) = Certificate::from_der(certificate) else { return false };
    if about.version == Version::V1 {
        return about.subject == about.issuer;
    }
    let is_authority = matches!(about.get::<BasicConstraints>(), Ok(Some((_, constraints))) if constraints.ca);
    is_authority && about.get::<KeyUsage>().is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()))
}
