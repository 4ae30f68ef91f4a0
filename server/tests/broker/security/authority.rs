//! Keys and certificates, made anew for each test.

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

use crate::support::{Broker, scratch};

/// A certificate authority, with a directory for the files that it makes.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let (mut params, key) = (named(name, "127.0.0.1"), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (certificate, key_pem) = (params.self_signed(&key).unwrap().pem(), key.serialize_pem());
        let authority = Self { issuer: Issuer::new(params, key), directory: scratch() };
        authority.write("ca.pem", &certificate);
        authority.write("self-signed.pem", key_pem + &certificate);
        authority
    }

    pub fn path(&self, file: &str) -> String {
        self.directory.path().join(file).display().to_string()
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(file), content).unwrap();
        self.path(file)
    }

    /// The setting for a new key, with a certificate for `CN=name,O=Shop` at `host`.
    pub fn keystore(&self, name: &str, host: &str) -> String {
        let key = KeyPair::generate().unwrap();
        let certificate = named(name, host).signed_by(&key, &self.issuer).unwrap();
        let path = self.write(&format!("{name}.pem"), key.serialize_pem() + &certificate.pem());
        format!("ssl.keystore.location={path}")
    }

    pub fn truststore(&self) -> String {
        format!("ssl.truststore.location={}", self.path("ca.pem"))
    }

    /// A broker with one listener, named after its protocol, and a certificate from this authority.
    pub fn broker(&self, protocol: &str, overrides: &[&str]) -> Broker {
        let own =
            [format!("listeners={protocol}://127.0.0.1:0"), self.keystore("broker", "127.0.0.1"), self.truststore()];
        Broker::start_with(&[&own.each_ref().map(String::as_str), overrides].concat())
    }
}

pub fn named(name: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Shop");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
