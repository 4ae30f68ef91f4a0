//! How far groups are behind, and why.

use serde_json::{Value, json};

use super::{json_lines, row, start};
use crate::support::{Requests, consumer_join, coordinator, eventually, now_ms, printed};
use crate::transactions::producer::{Producer, Protocol};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn a_group_without_members_is_behind_by_the_age_of_its_next_record() {
    let ((broker, _), now) = (start(1), now_ms());
    let shell = broker.shell();
    let records = [5, 3, 1].map(|hours| json!({ "value": "x", "timestamp": now - hours * HOUR_MS }));
    printed(shell.feed("produce orders --from-json", json_lines(records)));
    shell.run("group seek late -t orders --to-offset 1");
    shell.run("group seek done -t orders --to-end");

    let listed = shell.run("group list");
    assert_eq!(
        [row(&listed, "done"), row(&listed, "late")],
        ["done Empty classic 0 0", "late Empty classic 0 2 no member"]
    );
    let late = shell.json("group describe late");
    assert!((3 * HOUR_MS..4 * HOUR_MS).contains(&late["lag_ms"].as_i64().unwrap()), "{late}");
    assert_eq!(late["partitions"][0]["causes"], json!([{ "kind": "no_member" }]));
    assert!(shell.run("group describe late").contains("lag 2, 3h "));
    assert_eq!(shell.json("group describe done")["lag_ms"], 0);
}

#[test]
fn a_member_that_is_only_slow_has_no_cause() {
    let (broker, _) = start(1);
    broker.connect().produce("orders", 0, &["a", "b"]);
    broker.shell().run("group seek slow -t orders --to-beginning");
    assert_eq!(coordinator(&broker).send(&consumer_join("slow", "member")).unwrap().error_code, 0);
    let listed = eventually("the member has its partition", || {
        Some(broker.shell().json("group list")[0].take()).filter(|group| group["state"] == "Stable")
    });
    assert_eq!([&listed["members"], &listed["lag"], &listed["causes"]], [&json!(1), &json!(2), &json!([])]);
}

#[test]
fn records_that_were_deleted_unread_are_counted() {
    let (broker, _) = start(2);
    let (shell, mut connection) = (broker.shell(), broker.connect());
    (0..2).for_each(|partition| _ = connection.produce("orders", partition, &["x"; 10]));
    shell.run("group seek billing -t orders --to-offset 2");
    assert_eq!((connection.delete_before("orders", 0, 7), connection.delete_before("orders", 1, 3)), (Ok(7), Ok(3)));

    let group = shell.json("group describe billing");
    assert_eq!(group["partitions"][0]["causes"][0], json!({ "kind": "deleted", "records": 5 }));
    assert_ne!(group["partitions"][0]["lag_ms"], Value::Null);
    assert!(row(&shell.run("group list"), "billing").ends_with("6 unread records are gone; no member"));
}

#[test]
fn the_open_transaction_that_holds_a_group_back_is_named() {
    let (broker, mut client) = start(1);
    let (shell, mut producer) = (broker.shell(), Producer::start(&mut client, "payouts", Protocol::Second));
    producer.send(&mut client, 0, "a=done");
    producer.finish(&mut client, true);
    shell.run("group seek billing -t orders --to-offset 1");
    let only_a_marker = shell.json("group describe billing");
    assert_eq!([&only_a_marker["lag"], &only_a_marker["lag_ms"]], [1, 0]);

    producer.send(&mut client, 0, "b=open");
    broker.connect().produce("orders", 0, &["after"]);
    let transaction = json!({ "producer_id": producer.id, "transactional_id": "payouts" });
    let cause = json!({ "kind": "open_transaction", "transaction": transaction });
    assert_eq!(shell.json("group describe billing")["causes"][0], cause);
    assert!(shell.run("group describe billing").contains("Cause: open transaction \"payouts\"."));

    producer.finish(&mut client, false);
    assert_eq!(shell.json("group describe billing")["causes"], json!([{ "kind": "no_member" }]));
}
