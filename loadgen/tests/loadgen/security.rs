//! Load over TLS and SASL.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::harness::Loadgen;

#[test]
fn a_run_over_sasl_ssl_arrives_whole_and_shows_no_password() {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (own.cert.pem().replace('\n', " "), own.signing_key.serialize_pem());
    let jaas = "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required";
    let settings = [
        "listeners=SASL_SSL://127.0.0.1:0",
        &format!("ssl.keystore.key={key}"),
        &format!("ssl.keystore.certificate.chain={certificate}"),
        &format!("{jaas} user_load=s3cret;"),
        "group.initial.rebalance.delay.ms=0",
        // The generator must wait for its socket in the middle of a request.
        "socket.receive.buffer.bytes=65536",
    ];
    // The broker ends when its standard input is closed, as it also is if this test fails.
    let folder = tempfile::TempDir::with_prefix_in("loadgen-scratch-", env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_loadgen"));
    command.arg("scratch-broker").arg(folder.path()).args(["serve", "--data-dir"]).arg(folder.path().join("data"));
    command.args(settings.map(|pair| format!("--override={pair}"))).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut broker = command.spawn().unwrap();
    let announcement = BufReader::new(broker.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = announcement.split(' ').find(|word| word.starts_with("127.")).unwrap();

    let run = |password: &str| {
        let file = format!(
            "security.protocol=SASL_SSL\r\nsasl.mechanism=SCRAM-SHA-256\r\nssl.truststore.certificates={certificate}\r\n\
             {jaas} username=load password={password};"
        );
        let load = "--rate 20 --size 500KiB --duration 1 --warmup 0 --group --command-config client.properties";
        Loadgen::start_with_files(&format!("-b {address} {load}"), &[("client.properties", &file)]).finish()
    };
    run("wrong").assert_refused("invalid credentials");
    let finished = run("s3cret");
    finished.intact_result();
    let result = std::fs::read_to_string(finished.folder.path().join("result.json")).unwrap();
    assert!(result.contains("encrypted with TLS"));
    assert!(!format!("{result}{}{}", finished.stdout, finished.stderr).contains("s3cret"));
    drop(broker.stdin.take());
    broker.wait().unwrap();
}
