//! The operator's subcommands, run as a user runs them.

use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    Broker, Process, Shell, assert_fails, eventually, feed, now_ms, own_address, printed, scratch, serve, spool,
    wait_until,
};

/// A command that is killed if the test fails before it ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Running {
    fn next_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line
    }

    fn terminate(mut self) {
        // SAFETY: `kill` takes no pointers, and the id is that of a child that has not been waited for.
        unsafe { libc::kill(self.0.id() as i32, libc::SIGTERM) };
        assert!(self.0.wait().unwrap().success());
    }
}

/// One field of each object in an array.
fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Repeats a command until its JSON passes `test`.
#[track_caller]
fn await_json(shell: &Shell, line: &str, test: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("`{line}` says what is expected"), || {
        serde_json::from_slice(&shell.feed(&format!("{line} --json"), "").stdout).ok().filter(&test)
    })
}

#[test]
fn a_topic_is_created_described_altered_and_deleted() {
    let broker = Broker::start();
    let shell = broker.shell();
    let created = shell.run("topic create orders -p 2 -c retention.ms=86400000");
    assert_eq!(created, "Created topic orders with 2 partitions.\n");
    shell.fails("topic create orders", &["exists", "--if-not-exists"]);
    assert_eq!(shell.json("topic create orders --if-not-exists")["created"], false);
    assert!(column(&shell.json("topic list"), "name").as_array().unwrap().contains(&json!("orders")));

    printed(shell.feed("produce orders -p 1", "a\nb\nc\n"));
    let topic = shell.json("topic describe orders");
    assert_eq!(topic["configs"], json!({ "retention.ms": "86400000" }));
    assert_eq!(column(&topic["partitions"], "end_offset"), json!([0, 3]));
    assert_eq!(topic["partitions"][1]["isr"], json!([topic["partitions"][1]["leader"]]));
    assert!(topic["partitions"][1]["size_bytes"].as_i64().unwrap() > 0);
    assert!(shell.run("topic describe orders").contains("PARTITION  LEADER  REPLICAS  ISR  START  END"));

    shell.fails("topic alter orders -p 1", &["has 2 partitions"]);
    shell.fails("topic alter orders -p 9 -c no.such.setting=1", &["no.such.setting"]);
    shell.run("topic alter orders -p 3 -c cleanup.policy=compact -d retention.ms");
    let topic = await_json(&shell, "topic describe orders", |topic| topic["partitions"][2].is_object());
    assert_eq!(topic["configs"], json!({ "cleanup.policy": "compact" }));

    shell.run("topic delete orders");
    shell.fails("topic delete orders", &["does not exist", "spool topic list"]);
    assert_eq!(shell.json("topic delete orders --if-exists")["deleted"], false);
}

#[test]
fn lines_come_back_as_they_went_in_with_every_codec() {
    let broker = Broker::start();
    let shell = broker.shell();
    let lines: String = (0..20_000).map(|number| format!("line {number}\n")).collect();
    for codec in spool_records::Codec::ALL {
        let wrote = printed(shell.feed(&format!("produce {codec} -p 0 -z {codec}"), &lines));
        assert_eq!(wrote, format!("Wrote 20000 records to {codec}.\n"));
        assert!(shell.run(&format!("consume {codec} --from-beginning -e")) == lines, "{codec}");
    }
}

#[test]
fn keys_go_where_the_java_producer_sends_them_and_odd_lines_survive() {
    let broker = Broker::start();
    let shell = broker.shell();
    shell.run("topic create keyed -p 10");
    let input = b"\xef\xbb\xbf21::a::b\r\nabc::\xff\nfoobar::NULL";
    printed(shell.feed("produce keyed -k :: -H from=test --null-marker NULL", input));

    let record = |partition| shell.json(&format!("consume keyed --from-beginning -e -p {partition}"));
    assert_eq!(record(0)["key"], "21");
    assert_eq!(record(0)["headers"], json!([{ "key": "from", "value": "test" }]));
    assert_eq!(record(7)["value"], json!({ "base64": "/w==" }));
    assert_eq!(record(6)["value"], Value::Null);
    assert_eq!(shell.run(r"consume keyed --from-beginning -e -p 0 -k \t"), "21\ta::b\n");
    shell.fails("consume keyed -p 10", &["0 to 9"]);
}

#[test]
fn produce_names_the_line_that_it_stops_at_and_keeps_those_before() {
    let broker = Broker::start();
    let shell = broker.shell();
    shell.run("topic create small -p 1 -c max.message.bytes=300");
    assert_fails(shell.feed("produce small -k :", "a:1\nb\nc:3\n"), &["writing 1 line", "line 2 has no"]);
    assert_fails(shell.feed("produce small", b"\xff\xfea\0\n\0"), &["UTF-16", "iconv"]);
    let input = format!("{}{}\nlate\n", "0123456789\n".repeat(50), "x".repeat(400));
    assert_fails(shell.feed("produce small", input), &["writing 50 lines", "line 51", "max.message.bytes"]);
    assert_eq!(shell.run("consume small --from-beginning -e"), format!("1\n{}", "0123456789\n".repeat(50)));
}

#[test]
fn consume_starts_at_an_offset_a_time_or_the_end() {
    let broker = Broker::start();
    let shell = broker.shell();
    printed(shell.feed("produce events -p 0", "a\nb\nc\n"));
    let later = shell.json("consume events -p 0 -o 2 -n 1")["timestamp"].as_i64().unwrap() + 1;
    wait_until("the clock has moved on", || now_ms() >= later);
    printed(shell.feed("produce events -p 0", "d\n"));

    assert_eq!(shell.run("consume events -p 0 -o 1 -n 2"), "b\nc\n");
    assert_eq!(shell.run(&format!("consume events --since {later} -e")), "d\n");
    assert_eq!(shell.run("consume events --since 1d -e"), "a\nb\nc\nd\n");
    for start in ["-e", "-e -o 99", "-e --since 2999-01-01"] {
        assert_eq!(shell.run(&format!("consume events {start}")), "");
    }
    shell.fails("consume evnets", &["does not exist"]);
}

#[test]
fn a_line_flows_through_while_both_commands_keep_running() {
    let broker = Broker::start();
    let shell = broker.shell();
    shell.run("topic create live");
    let mut consumer = Running(shell.spawn("consume live --from-beginning"));
    let mut producer = Running(shell.spawn("produce live"));
    let mut keyboard = producer.0.stdin.take().unwrap();
    keyboard.write_all(b"first\nsec").unwrap();
    assert_eq!(consumer.next_line(), "first\n");

    drop(consumer.0.stdout.take());
    keyboard.write_all(b"ond\n").unwrap();
    assert!(consumer.0.wait().unwrap().success(), "a closed pipe is a normal end");
}

#[test]
fn a_group_resumes_shows_its_lag_seeks_and_is_deleted() {
    let broker = Broker::start();
    let shell = broker.shell();
    shell.run("topic create bills -p 1");
    printed(shell.feed("produce bills", "a\nb\nc\nd\ne\n"));
    assert_eq!(shell.run("consume bills -g billing --from-beginning -n 2"), "a\nb\n");
    assert_eq!(shell.run("consume bills -g billing --from-beginning -n 1"), "c\n");
    let group = shell.json("group describe billing");
    assert_eq!((&group["state"], &group["lag"]), (&json!("Empty"), &json!(2)));
    assert!(column(&shell.json("group list"), "name").as_array().unwrap().contains(&json!("billing")));

    let rehearsed = shell.run("group seek billing --to-end --dry-run");
    assert_eq!(rehearsed, "TOPIC  PARTITION  OLD  NEW\nbills          0    3    5\n");
    assert_eq!(column(&shell.json("group seek billing --to-offset 1"), "old_offset"), json!([3]));
    assert_eq!(shell.run("consume bills -g billing -e"), "b\nc\nd\ne\n");

    shell.run("group delete billing");
    for action in ["describe billing", "delete billing", "seek billing --to-end"] {
        shell.fails(&format!("group {action}"), &["spool group list"]);
    }
    shell.fails("produce __consumer_offsets", &["own state"]);
}

#[test]
fn group_members_share_partitions_and_hand_them_over_on_a_signal() {
    let broker = Broker::start();
    let shell = broker.shell();
    shell.run("topic create jobs -p 2");
    let [leaving, mut staying] = [(); 2].map(|()| Running(shell.spawn("consume jobs -g workers --from-beginning")));
    await_json(&shell, "group describe workers", |group| {
        let owners = column(&group["partitions"], "owner");
        owners[0].is_string() && owners[1].is_string() && owners[0] != owners[1]
    });
    shell.fails("group seek workers --to-end", &["2 members", "Stop"]);
    shell.fails("group delete workers", &["Stop"]);

    leaving.terminate();
    for partition in 0..2 {
        printed(shell.feed(&format!("produce jobs -p {partition}"), "job\n"));
        assert_eq!(staying.next_line(), "job\n");
    }
    staying.terminate();
    let group = shell.json("group describe workers");
    assert_eq!((&group["members"], column(&group["partitions"], "committed_offset")), (&json!([]), json!([1, 1])));
}

#[test]
fn an_unusable_address_gets_advice_and_the_next_one_is_tried() {
    assert_fails(spool("topic list -b 127.0.0.1:port").output().unwrap(), &["cannot connect", "spool serve"]);
    let broker = Broker::start();
    let listed = printed(spool(&format!("topic -b 127.0.0.1:port,{} list", broker.address())).output().unwrap());
    assert!(listed.starts_with("TOPIC"));
}

#[test]
fn a_closed_port_is_tried_again_since_its_broker_may_be_starting() {
    let (directory, shell) = (scratch(), Shell(own_address()));
    let began = Instant::now();
    shell.fails("topic list --timeout 500ms", &["refused", "spool serve"]);
    assert!(began.elapsed() >= Duration::from_millis(500));
    let early = shell.spawn("topic list --timeout 1m");
    let _broker = Process::start(serve(directory.path(), &[format!("listeners=PLAINTEXT://{}", shell.0)]));
    printed(feed(early, ""));
}

#[test]
fn completions_know_the_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(printed(spool(&format!("completions {shell}")).output().unwrap()).contains("from-beginning"));
    }
}
