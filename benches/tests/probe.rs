//! The scripts wait out a broker that is unreachable, and stop at any other failure.
//!
//! Having a test here also makes `cargo test` build the probe, which the fault run in CI then finds.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::Value;

#[test]
fn a_closed_connection_is_told_apart_from_a_bad_call_and_neither_ends_the_probe() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_bench-probe"));
    command.arg(listener.local_addr().unwrap().to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut probe = command.spawn().unwrap();
    let calls = [r#"{"call": "metadata"}"#, r#"{"call": "dance"}"#, r#"{"call": "hold_connections", "count": 0}"#];
    writeln!(probe.stdin.take().unwrap(), "{}", calls.join("\n")).unwrap();
    drop(listener.accept().unwrap());

    let kinds = BufReader::new(probe.stdout.take().unwrap()).lines().map(|line| {
        let answer: Value = serde_json::from_str(&line.unwrap()).unwrap();
        answer.as_object().unwrap().keys().next().unwrap().clone()
    });
    assert_eq!(kinds.collect::<Vec<_>>(), ["unreachable", "error", "ok"]);
    assert!(probe.wait().unwrap().success());
}
