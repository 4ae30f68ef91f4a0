//! A member of a cluster with a damaged journal, checkpoint or metadata file.

use std::fs;
use std::process::Command;

use super::SETTINGS;
use super::replicas::Named;
use crate::support::{Nodes, cores};

const VALUES: [&str; 4] = ["0", "1", "2", "3"];

/// Broker 1 has led the partition, and holds its records in the journal alone.
fn killed_leader() -> (Nodes, Named) {
    let mut nodes = Nodes::start(3, &[SETTINGS, &[&cores(1)]].concat());
    let chat = nodes.place("chat", &[1, 2, 3], &[]);
    VALUES.iter().for_each(|value| _ = nodes.write(chat, &[value]));
    nodes.kill(1);
    (nodes, chat)
}

fn change(nodes: &Nodes, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let path = nodes.data_dir(1).join(file);
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn shorten_both_copies(nodes: &Nodes, file: &str) {
    for suffix in ["", ".spare"] {
        change(nodes, &format!("{file}{suffix}"), |bytes| bytes.truncate(bytes.len() / 2));
    }
}

/// Runs the command that the refused start of node 1 gives, and returns what that said.
fn follow_advice(nodes: &mut Nodes, expected: &str) -> String {
    nodes.launch(1);
    let said = nodes.process(1).refusal();
    assert!(said.contains(expected), "{said}");
    let arguments = said.split_once("run `spool ").and_then(|(_, rest)| rest.split_once('`')).unwrap().0;
    let script = format!("\"$0\" {arguments} 2>&1");
    let output = Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_spool")]).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{said}");
    said
}

#[test]
fn replicas_behind_a_damaged_journal_or_checkpoint_are_copied_again() {
    let (mut nodes, chat) = killed_leader();
    for (file, position) in [("journal/0.journal", 100), ("journal/0.checkpoint", 30), ("journal/base.checkpoint", 30)]
    {
        change(&nodes, file, |bytes| bytes[position] ^= 4);
        nodes.restart(1);
        assert!(nodes.process(1).log().contains(&format!("{file} is damaged at byte ")));
        assert_eq!(nodes.identical_values(chat), VALUES);
        nodes.stop(1);
    }
}

#[test]
fn a_member_with_a_shortened_journal_and_metadata_returns_unaided() {
    let (mut nodes, chat) = killed_leader();
    change(&nodes, "journal/0.journal", |bytes| bytes.truncate(4096));
    for file in ["identity", "metadata/log"] {
        change(&nodes, file, |bytes| bytes.truncate(bytes.len() / 2));
    }
    nodes.restart(1);
    for report in ["0.journal is damaged at byte 4096", "identity: it is damaged at", "log: it is damaged at"] {
        assert!(nodes.process(1).log().contains(report), "{report}");
    }
    assert_eq!(nodes.identical_values(chat), VALUES);
}

#[test]
fn the_command_that_a_refused_start_gives_repairs_a_voter() {
    let (mut nodes, chat) = killed_leader();
    shorten_both_copies(&nodes, "metadata/log");
    assert!(follow_advice(&mut nodes, "metadata/log: it is damaged at byte ").contains("copies everything"));
    nodes.restart(1);

    nodes.stop(1);
    shorten_both_copies(&nodes, "identity");
    follow_advice(&mut nodes, "identity: it is damaged at byte ");
    nodes.restart(1);

    nodes.stop(1);
    fs::remove_file(nodes.data_dir(1).join("journal/0.journal")).unwrap();
    follow_advice(&mut nodes, "0.journal");
    nodes.restart(1);
    assert_eq!(nodes.identical_values(chat), VALUES);
}
