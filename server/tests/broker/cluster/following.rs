//! Followers' sessions, while topics come and go.

use std::thread;
use std::time::Duration;

use super::SETTINGS;
use super::traffic::Traffic;
use crate::support::{Nodes, Requests, cores};

const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

#[test]
fn a_new_topic_is_copied_without_waiting_for_an_earlier_fetch_to_end() {
    let for_ever = ["replica.fetch.wait.max.ms=300000", "replica.lag.time.max.ms=600000", &cores(1)];
    let nodes = Nodes::start(2, &[SETTINGS, &for_ever].concat());
    for (nth, name) in NAMES.into_iter().enumerate() {
        // Those in a run join the session. After a pause, its fetch waits long again.
        if nth == NAMES.len() / 2 {
            thread::sleep(Duration::from_millis(1500));
        }
        let partition = nodes.place(name, &[1, 2], &[("min.insync.replicas", "2")]);
        assert_eq!(nodes.write(partition, &[name]), 0);
    }
}

#[test]
fn topics_that_come_and_go_leave_the_others_identical() {
    let nodes = Nodes::start(3, &[SETTINGS, &[&cores(1)]].concat());
    let chat = nodes.place("chat", &[1, 2, 3], &[]);
    let traffic = Traffic::start(&nodes, &[chat]);
    let fill = |name, value| {
        let partition = nodes.place(name, &[1, 2, 3], &[("min.insync.replicas", "3")]);
        assert_eq!(nodes.write(partition, &[value]), 0);
    };
    NAMES.into_iter().for_each(|name| fill(name, "first"));
    // Enough are deleted for the followers to begin new sessions.
    for name in NAMES.into_iter().cycle().take(2 * NAMES.len()) {
        nodes.connect(1).delete_topic(name);
        fill(name, "again");
    }
    let written = traffic.finish();
    assert_eq!(nodes.identical_values(chat), written);
    assert_eq!(nodes.identical_values(("h", 0)), ["again"]);
}
