//! Load over TLS and SASL.

use crate::harness::{Broker, Loadgen};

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
        // The generator must wait for its socket in the middle of a request.
        "socket.receive.buffer.bytes=65536",
    ];
    let broker = Broker::start_with(&settings);

    let run = |password: &str| {
        let file = format!(
            "security.protocol=SASL_SSL\r\nsasl.mechanism=SCRAM-SHA-256\r\nssl.truststore.certificates={certificate}\r\n\
             {jaas} username=load password={password};"
        );
        let load = "--rate 20 --size 500KiB --duration 1 --warmup 0 --group --command-config client.properties";
        Loadgen::start_with_files(&format!("-b {} {load}", broker.address), &[("client.properties", &file)]).finish()
    };
    run("wrong").assert_refused("invalid credentials");
    let finished = run("s3cret");
    finished.intact_result();
    let result = std::fs::read_to_string(finished.directory.path().join("result.json")).unwrap();
    assert!(result.contains("encrypted with TLS"));
    assert!(!format!("{result}{}{}", finished.stdout, finished.stderr).contains("s3cret"));
}
