//! Disks that are not mounted.

use std::fs;

use super::SETTINGS;
use crate::support::Nodes;

fn unmount(nodes: &Nodes, id: i32) {
    fs::rename(nodes.data_dir(id), nodes.data_dir(id).with_extension("unmounted")).unwrap();
}

fn mount(nodes: &Nodes, id: i32) {
    nodes.wipe(id);
    fs::rename(nodes.data_dir(id).with_extension("unmounted"), nodes.data_dir(id)).unwrap();
}

fn refusal(nodes: &mut Nodes, id: i32) -> String {
    nodes.launch(id);
    nodes.process(id).refusal()
}

#[test]
fn a_node_without_its_disk_is_refused_and_mounting_it_brings_back_records_and_vote() {
    let mut nodes = Nodes::start(3, SETTINGS);
    let (alone, shared) = (nodes.place("alone", &[1], &[]), nodes.place("shared", &[1, 2], &[]));
    nodes.write(alone, &["only here"]);
    nodes.stop(1);
    unmount(&nodes, 1);
    for _ in 0..2 {
        let said = refusal(&mut nodes, 1);
        let advice = format!("spool.lost.log.dirs={}", nodes.data_dir(1).display());
        assert!(said.contains("records of alone-0. Mount") && said.contains(&advice), "{said}");
    }

    mount(&nodes, 1);
    nodes.start_all();
    assert_eq!(nodes.values(alone), ["only here"]);
    nodes.await_in_sync(shared);
    // This takes node 1's vote.
    nodes.stop(3);
    nodes.place("after", &[2], &[]);
}

#[test]
fn of_two_holders_that_start_empty_the_second_is_refused() {
    let mut nodes = Nodes::start_apart(1, 2, SETTINGS);
    let chat = nodes.place("chat", &[1, 2], &[("min.insync.replicas", "2")]);
    nodes.write(chat, &["on both"]);
    for id in [1, 2] {
        nodes.stop(id);
        unmount(&nodes, id);
    }
    nodes.restart(1);
    assert!(refusal(&mut nodes, 2).contains("records of chat-0."));
    mount(&nodes, 2);
    nodes.start_all();
    assert_eq!(nodes.identical_values(chat), ["on both"]);
}

#[test]
fn a_last_copy_can_be_given_up_on_purpose() {
    let mut nodes = Nodes::start_apart(1, 1, SETTINGS);
    let alone = nodes.place("alone", &[1], &[]);
    nodes.write(alone, &["lost"]);
    nodes.stop(1);
    nodes.wipe(1);
    nodes.set(1, "spool.lost.log.dirs=/another/disk");
    assert!(refusal(&mut nodes, 1).contains("records of alone-0."));
    nodes.give_up_data(1);
    nodes.restart(1);
    assert_eq!(nodes.write(alone, &["anew"]), 0);
}
