//! Logging in with a password.

use std::io::{Read, Write};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use spool_auth::attribute;
use spool_protocol::text;

use super::*;
use crate::support::{AUTHORIZER, Broker, Pipeline, Requests, wait_until};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

fn broker(overrides: &[&str]) -> Broker {
    let (listener, users) =
        ("listeners=SASL_PLAINTEXT://127.0.0.1:0", jaas("user_admin=s3cret \"user_é,=\"=\"s3cret é\""));
    let mechanisms = format!("sasl.enabled.mechanisms={}", MECHANISMS.join(","));
    Broker::start_with(&[&[listener, &users, &mechanisms], overrides].concat())
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

#[test]
fn only_the_right_password_gets_in_and_no_refusal_tells_why() {
    let broker = broker(&[AUTHORIZER, "super.users=User:é,="]);
    for mechanism in MECHANISMS {
        let attempt = |user, password| log_in(broker.address(), None, [mechanism, user, password]);
        attempt("é,=", "s3cret é").unwrap().create_topic(mechanism, 1);
        assert_eq!(attempt("admin", SECRET).unwrap().topics(), []);
        let refusals = [("admin", "s3cret é"), ("s3cret-typed-as-name", SECRET), ("admin", "")];
        let [wrong, unknown, empty] = refusals.map(|(user, password)| attempt(user, password).unwrap_err().to_string());
        assert!(wrong.contains("invalid credentials") && wrong == unknown && wrong == empty, "{wrong}\n{unknown}");
    }
    let log = broker.process().log();
    assert!(log.contains("the password of \"admin\" is wrong") && !log.contains(SECRET), "{log}");
}

#[test]
fn an_unknown_name_gets_a_challenge_as_steady_as_a_real_one() {
    let mut broker = broker(&[]);
    run_with_password(&format!("user set alice -b {} --sasl-user admin", broker.address()), "s3cret a").unwrap();
    let salts = |broker: &Broker| {
        ["alice", "admin", "nobody", "no-one"].map(|user| {
            let mut client = broker.connect();
            client.send(&handshake("SCRAM-SHA-256")).unwrap();
            let first = SaslAuthenticateRequest::default().with_auth_bytes(format!("n,,n={user},r=abc").into());
            let challenge = String::from_utf8(client.send(&first).unwrap().auth_bytes.into()).unwrap();
            assert_eq!(attribute(&challenge, 'i'), Some("4096"));
            attribute(&challenge, 's').unwrap().to_owned()
        })
    };
    let before = salts(&broker);
    assert!(before.iter().all(|salt| salt.len() == before[0].len()) && before[2] != before[3], "{before:?}");
    broker.restart();
    assert_eq!(salts(&broker), before);
}

#[test]
fn before_the_login_every_other_api_closes_the_connection() {
    let broker = broker(&["connection.failed.authentication.delay.ms=0"]);
    let apis = broker.connect().send_version(&ApiVersionsRequest::default(), 0).unwrap().api_keys;
    let allowed = [ApiKey::ApiVersions as i16, ApiKey::SaslHandshake as i16];
    for api in apis.iter().filter(|api| !allowed.contains(&api.api_key)) {
        // A header with no client id, and zeros for a body.
        let frame = [&64_i32.to_be_bytes()[..], &api.api_key.to_be_bytes(), &api.max_version.to_be_bytes(), &[0; 60]];
        let mut pipeline = Pipeline::connect(broker.address());
        pipeline.0.write_all(&frame.concat()).unwrap();
        pipeline.expect_closed();
    }
    let refusals = || broker.process().log().matches("before logging in").count();
    wait_until("each was refused for that reason", || refusals() == apis.len() - allowed.len());

    let mut client = broker.connect();
    client.send(&handshake("SCRAM-SHA-512")).unwrap();
    client.send(&SaslAuthenticateRequest::default().with_auth_bytes("n,,n=admin,r=abc".into())).unwrap();
    assert!(client.send(&MetadataRequest::default()).is_err(), "half a login was enough");
}

#[test]
fn a_login_is_short_and_happens_once() {
    let broker = broker(&[]);
    let mut pipeline = Pipeline::connect(broker.address());
    pipeline.0.write_all(&16_385_i32.to_be_bytes()).unwrap();
    pipeline.expect_closed();
    let mut client = broker.connect();
    assert_eq!((0..20).take_while(|_| client.send_version(&ApiVersionsRequest::default(), 0).is_ok()).count(), 7);
    assert!(broker.process().log().contains("sasl.server.max.receive.size=16384"));

    let response = broker.connect().send(&handshake("GSSAPI")).unwrap();
    assert_eq!(response.error_code, ResponseError::UnsupportedSaslMechanism.code());
    assert_eq!(response.mechanisms, MECHANISMS.map(text::<kafka_protocol::protocol::StrBytes>));
    let mut client = log_in(broker.address(), None, ["PLAIN", "admin", SECRET]).unwrap();
    assert_eq!(client.send(&handshake("PLAIN")).unwrap().error_code, ResponseError::IllegalSaslState.code());
    assert_fails_with(log_in(Broker::start().address(), None, ["PLAIN", "admin", SECRET]), "does not use SASL");
}

#[test]
fn after_the_first_version_of_the_handshake_messages_come_bare() {
    let broker = broker(&[]);
    let start = |message: &str| {
        let mut pipeline = Pipeline::connect(broker.address());
        pipeline.send(1, 0, &handshake("PLAIN"));
        assert_eq!(pipeline.receive::<SaslHandshakeRequest>(0).1.error_code, 0);
        pipeline.0.write_all(&[&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat()).unwrap();
        pipeline
    };
    start("\0admin\0wrong").expect_closed();
    start("root\0admin\0s3cret").expect_closed();
    let (mut pipeline, mut length) = (start("admin\0admin\0s3cret"), [1; 4]);
    pipeline.0.read_exact(&mut length).unwrap();
    assert_eq!(length, [0; 4]);
    pipeline.send(2, 1, &MetadataRequest::default());
    assert_eq!(pipeline.receive::<MetadataRequest>(1).1.brokers.len(), 1);
}
