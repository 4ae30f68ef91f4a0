//! TLS and SASL against real brokers.

mod cluster;
mod sasl;
mod tls;
mod users;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use spool_wire::security::ClientSecurity;
use spool_wire::{ClientError, ClientOptions, Connection};
use tempfile::TempDir;

use crate::support::{Broker, scratch};

const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// In every password, so that one search shows whether any has leaked.
const SECRET: &str = "s3cret";

/// A certificate authority, with a folder for the files that it makes.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let (mut params, key) = (named(name, "127.0.0.1"), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (certificate, key_pem) = (params.self_signed(&key).unwrap().pem(), key.serialize_pem());
        let authority = Self { issuer: Issuer::new(params, key), folder: scratch() };
        authority.write("ca.pem", &certificate);
        authority.write("self-signed.pem", key_pem + &certificate);
        authority
    }

    fn path(&self, file: &str) -> String {
        PathBuf::from(self.folder.path()).join(file).display().to_string()
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(file), content).unwrap();
        self.path(file)
    }

    /// The setting for a new key, with a certificate for `CN=name,O=Shop` at `host`.
    fn keystore(&self, name: &str, host: &str) -> String {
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

fn named(name: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Shop");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Takes a client's settings as `KEY=VALUE`.
pub fn connect(address: &str, settings: &[&str]) -> Result<Connection, ClientError> {
    let lookup = |name: &str| settings.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let security = ClientSecurity::read(&lookup).unwrap();
    Connection::connect_with(address, &ClientOptions { security, ..ClientOptions::default() })
}

/// Over TLS if there is an authority to trust.
fn log_in(
    address: &str,
    trusted: Option<&Authority>,
    [mechanism, user, password]: [&str; 3],
) -> Result<Connection, ClientError> {
    let settings = [
        format!("security.protocol=SASL_{}", trusted.map_or("PLAINTEXT", |_| "SSL")),
        format!("sasl.mechanism={mechanism}"),
        format!("sasl.username={user}"),
        format!("sasl.password={password}"),
        trusted.map(Authority::truststore).unwrap_or_default(),
    ];
    connect(address, &settings.each_ref().map(String::as_str))
}

fn jaas(options: &str) -> String {
    format!("sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required {options};")
}

/// Runs a command line, split at spaces. Gives its output, or its complaint if it fails.
fn spool(line: &str, input: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spool"));
    command.args(line.split(' ')).env("SPOOL_PASSWORD", SECRET);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early reads nothing.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let [out, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!out.contains(SECRET) && !complaint.contains(SECRET), "{out}{complaint}");
    if output.status.success() { Ok(out) } else { Err(complaint) }
}

#[track_caller]
fn assert_fails_with<T>(outcome: Result<T, impl ToString>, phrase: &str) {
    let complaint = outcome.err().expect("it succeeded").to_string();
    assert!(complaint.contains(phrase), "{complaint}");
}
