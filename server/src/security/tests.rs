use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use super::NameRules;
use super::certificate::subject;
use crate::settings::{Settings, Sources};

const SASL: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:1";

fn load(overrides: &[&str]) -> Result<(Settings, Vec<String>), String> {
    let overrides = overrides.iter().map(|pair| pair.to_string()).collect();
    Settings::load(&Sources { overrides, ..Sources::default() }).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_subject_reads_as_in_java() {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CountryName, "DE");
    params.distinguished_name.push(DnType::OrganizationName, " Müller, Söhne ");
    params.distinguished_name.push(DnType::CommonName, "bob,CN=admin");
    params.distinguished_name.push(DnType::CustomDnType(vec![1, 2, 840, 113549, 1, 9, 1]), "a@b");
    let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    let expected = r"1.2.840.113549.1.9.1=#0c03614062,CN=bob\,CN\=admin,O=\ Müller\, Söhne\ ,C=DE";
    assert_eq!(subject(certificate.der()).unwrap(), expected);
}

#[test]
fn the_first_rule_that_matches_the_whole_subject_gives_the_name() {
    let rules = r"RULE:^CN=(.*?),OU=Services$/$1/, RULE:CN=(\w+),OU=(a\/b)/$1x@$2\$/U ,RULE:CN=a/short/L";
    let name = |rules: &str, subject| NameRules::parse(rules).unwrap().apply(subject);
    assert_eq!(name(rules, "CN=Billing,OU=Services").as_deref(), Some("Billing"));
    assert_eq!(name(rules, "CN=ann,OU=a/b").as_deref(), Some("ANNX@A/B$"));
    assert_eq!(name(rules, "CN=ann"), None);
    assert_eq!(name(&format!("{rules},DEFAULT"), "CN=ann").as_deref(), Some("CN=ann"));
    for bad in ["RULE:a/b", "DEFAULT DEFAULT", "RULE:(/b/", "RULE:(a)/$2/", "RULE:a/b/X"] {
        assert!(NameRules::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn settings_that_would_protect_less_than_they_seem_to_stop_the_start() {
    let cluster = ["controller.quorum.voters=1@a:1,2@b:1", "controller.listener.names=C"];
    let cluster = [&cluster[..], &["listener.security.protocol.map=C:PLAINTEXT", SASL]].concat();
    for (overrides, expected) in [
        (&["listeners=SSL://:1"][..], "TLS needs a certificate"),
        (&["listeners=SSL://:1", "ssl.keystore.location=/missing.pem"], "cannot read /missing.pem"),
        (&["listeners=SSL://:1", "ssl.keystore.key=hunter2"], "must be set together"),
        (&[SASL, "sasl.enabled.mechanisms=GSSAPI"], "GSSAPI is not supported"),
        (&[SASL, "sasl.enabled.mechanisms=PLAIN"], "listener.name.sasl_plaintext.plain.sasl.jaas.config="),
        (&[SASL, "sasl.jaas.config=a.PlainLoginModule required user_a=\"hunter2"], "is not NAME=\"VALUE\""),
        (&[SASL, "listeners=SASL_PLAINTEXT://:1,C://:2", "controller.listener.names=C"], "C has no security protocol"),
        (&["listener.name.outsdie.ssl.client.auth=required"], "is for a listener outsdie"),
        (&["listener.name.plaintext.sll.client.auth=required"], "cannot be honoured"),
        (&["ssl.client.auht=required"], "cannot be honoured"),
        (&["max.conections.per.ip=1"], "cannot be honoured"),
        (&["sasl.server.callback.handler.class=hunter2"], "cannot be honoured"),
        (&["connections.max.reauth.ms=1000"], "log in again"),
        (&["max.connections.per.ip.overrides=127.0.0.1"], "expected HOST:COUNT"),
        (&cluster, "needs a username and a password"),
    ] {
        let error = load(overrides).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{overrides:?}: {error}");
    }
}

#[test]
fn settings_show_no_password() {
    let jaas = "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config";
    let value = format!("{jaas}=a.ScramLoginModule required username=a password=hunter2 user_a=hunter2;");
    let (settings, warnings) = load(&[SASL, &value, "ssl.key.password=hunter2"]).unwrap();
    assert!(settings.security.towards_brokers().unwrap().sasl.is_some());
    assert!(!format!("{settings:?}{warnings:?}").contains("hunter2"));
    assert_eq!(settings.given(jaas), None);
}

#[test]
fn a_listener_beyond_loopback_is_warned_of_unless_it_keeps_strangers_out() {
    let warning = |overrides: &[&str]| {
        let settings = Settings::with_overrides(overrides);
        settings.security.warning(&settings.listeners[0])
    };
    assert_eq!(warning(&["listeners=PLAINTEXT://[::1]:1"]), None);
    assert!(warning(&["listeners=PLAINTEXT://:1"]).unwrap().contains("without authentication"));
    assert_eq!(warning(&["listeners=SASL_PLAINTEXT://0.0.0.0:1"]), None);
    let plain = ["sasl.enabled.mechanisms=PLAIN", "sasl.jaas.config=PlainLoginModule required user_a=b"];
    assert!(warning(&["listeners=SASL_PLAINTEXT://:1", plain[0], plain[1]]).unwrap().contains("unencrypted"));
}
