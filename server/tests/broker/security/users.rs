//! `spool user`, and the ways to give a command its credentials.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;
use crate::support::Broker;

#[test]
fn users_are_made_changed_and_deleted_and_outlast_a_crash() {
    let authority = Authority::new("ca");
    let mut broker = authority.broker("SASL_SSL", &[&jaas("user_admin=s3cret")]);
    let run = |broker: &Broker, line: &str, input| {
        run_with_password(
            &format!("user {line} -b {} --tls-ca {} --sasl-user admin", broker.address(), authority.path("ca.pem")),
            input,
        )
    };
    let gets_in = |broker: &Broker, user, password| {
        ["SCRAM-SHA-256", "SCRAM-SHA-512"]
            .map(|scram| log_in(broker.address(), Some(&authority), [scram, user, password]).is_ok())
    };
    run(&broker, "set alice", "s3cret one\r\n").unwrap();
    let file = authority.write("password", "\u{feff}s3cret two\r\n");
    run(&broker, &format!("set bob --password-file {file} --mechanism scram-sha-256 --iterations 8192"), "").unwrap();
    broker.crash_and_restart();
    assert_eq!(gets_in(&broker, "alice", "s3cret one"), [true, true]);
    assert_eq!(gets_in(&broker, "bob", "s3cret two"), [true, false]);

    run(&broker, "delete alice", "").unwrap();
    assert_eq!(gets_in(&broker, "alice", "s3cret one"), [false, false]);
    assert_fails_with(run(&broker, "delete alice", ""), "there is no user \"alice\"");
    assert_fails_with(run(&broker, "set carol", "\n"), "the password is empty");
    let listed: Value = serde_json::from_str(&run(&broker, "list --json", "").unwrap()).unwrap();
    assert_eq!(listed, json!([{ "user": "bob", "mechanism": "SCRAM-SHA-256", "iterations": 8192 }]));

    run(&broker, "set admin --mechanism SCRAM-SHA-512", "s3cret new").unwrap();
    assert_eq!(gets_in(&broker, "admin", SECRET), [false, false], "the first password still works");
    assert_eq!(gets_in(&broker, "admin", "s3cret new"), [false, true]);

    let metadata = broker.data_dir().join("metadata");
    for path in [&metadata, &metadata.join("log")] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert!(!std::fs::read_to_string(metadata.join("log")).unwrap().contains(SECRET));
}

#[test]
fn a_client_file_may_be_saved_and_spaced_in_any_usual_way() {
    let authority = Authority::new("ca");
    let broker = authority.broker("SASL_SSL", &[&jaas("user_admin=\"s3cret é\"")]);
    let list = |file: &[u8], flags: &str| {
        let file = authority.write("client.properties", file);
        run_with_password(&format!("topic list -b {} --command-config {file}{flags}", broker.address()), "")
    };
    let (login, trust) = (jaas("\\\n  username=\"admin\" \\\n  password=\"s3cret é\""), authority.truststore());
    let plain = format!("security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\n{login}\n{trust}\nacks=all\n");
    let marked = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let librdkafka = format!(
        " # note\n security.protocol = sasl_ssl \nsasl.mechanisms : SCRAM-SHA-512\t\nsasl.username admin\n\
         sasl.password=s3cret é\nssl.ca.location={} ",
        authority.path("ca.pem")
    );
    for file in [plain.as_bytes(), marked.as_bytes(), &utf16, librdkafka.as_bytes()] {
        list(file, "").unwrap();
    }
    assert_fails_with(list(plain.as_bytes(), " --sasl-user admin"), "invalid credentials");
    assert_fails_with(list(plain.as_bytes(), " --sasl-mechanism PLAIN"), "only SCRAM-SHA-512, SCRAM-SHA-256");
    assert_fails_with(list(plain.replace("é\"", "").as_bytes(), ""), "sasl.jaas.config has an option");
    assert_fails_with(list(login.as_bytes(), ""), "no security.protocol");
    assert_fails_with(list(b"", ""), "If the listener uses TLS or SASL");
}
