//! SCRAM users, and SASL on a listener without it. `compat/run security` covers real logins.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use spool_protocol::text;

use super::Probe;

pub fn sasl_handshake(probe: &mut Probe) {
    probe.ask("not due", make!(SaslHandshakeRequest { mechanism: text("PLAIN") }));
}

pub fn sasl_authenticate(probe: &mut Probe) {
    probe.ask("not due", make!(SaslAuthenticateRequest { auth_bytes: "\0user\0password".into() }));
}

pub fn alter_credentials(probe: &mut Probe) {
    let user: StrBytes = probe.name("user");
    let delete = |mechanism| {
        let deletions = vec![make!(ScramCredentialDeletion { name: user.clone(), mechanism })];
        make!(AlterUserScramCredentialsRequest { deletions })
    };
    probe.ask("too few iterations", set(&user, 1, 4095));
    probe.ask("too many iterations", set(&user, 1, 16_385));
    probe.ask("unknown mechanism", set(&user, 3, 4096));
    probe.ask("empty name", set(&text(""), 1, 4096));
    probe.ask("create", set(&user, 1, 4096));
    probe.ask("replace", set(&user, 1, 8192));
    probe.ask("set and delete", set(&user, 1, 4096).with_deletions(delete(1).deletions));
    probe.ask("delete another mechanism", delete(2));
    probe.ask("delete", delete(1));
    probe.ask("delete again", delete(1));
}

pub fn describe_credentials(probe: &mut Probe) {
    let (user, missing): (StrBytes, StrBytes) = (probe.name("user"), probe.name("missing"));
    let about = |names: &[&StrBytes]| {
        let users = names.iter().map(|&name| make!(UserName { name: name.clone() }));
        make!(DescribeUserScramCredentialsRequest { users: Some(users.collect()) })
    };
    probe.send(0, set(&user, 1, 8192));
    probe.wait_for("the user", |probe| (probe.send(0, about(&[&user])).results[0].error_code == 0).then_some(()));
    probe.ask("known and missing", about(&[&user, &missing]));
    probe.ask("twice", about(&[&user, &user]));
    let only_ours = |response: &mut DescribeUserScramCredentialsResponse| response.results.retain(|r| r.user == user);
    probe.ask_about("empty list", about(&[]), only_ours);
    probe.ask_about("all", about(&[]).with_users(None), only_ours);
}

fn set(name: &StrBytes, mechanism: i8, iterations: i32) -> AlterUserScramCredentialsRequest {
    let (name, salt, salted_password) = (name.clone(), "salt".into(), vec![7; 32].into());
    let upsertions = vec![make!(ScramCredentialUpsertion { name, mechanism, iterations, salt, salted_password })];
    make!(AlterUserScramCredentialsRequest { upsertions })
}
