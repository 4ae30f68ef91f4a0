//! Voters whose metadata log is on a slow disk, or on one that has stopped.

use std::process::Command;

use tempfile::TempDir;

use super::{create_everywhere, wait_for_topic};
use crate::support::{DEFAULTS, Nodes, Roles, scratch, wait_until};

/// Three controllers and a broker, and the directory of the library that they have loaded.
fn start() -> (Nodes, TempDir) {
    let directory = scratch();
    let (source, library) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/quorum/slow_sync.c"), directory.path().join("slow.so"));
    assert!(Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success());
    let roles = [101, 102, 103].map(|id| (id, Roles::Controller));
    let mut nodes = Nodes::plan(roles.into_iter().chain([(1, Roles::Broker)]), DEFAULTS);
    nodes.environment.push(("LD_PRELOAD", library));
    nodes.start_all();
    (nodes, directory)
}

fn delay_syncs(nodes: &Nodes, id: i32, ms: u32) {
    std::fs::write(nodes.data_dir(id).with_extension("delay"), ms.to_string()).unwrap();
}

#[test]
fn an_election_ends_although_each_sync_takes_600_ms() {
    let (mut nodes, _library) = start();
    let old = nodes.controller();
    [101, 102, 103].into_iter().for_each(|id| delay_syncs(&nodes, id, 600));
    nodes.kill(old);
    wait_until("another node leads", || nodes.controller() != old);
    create_everywhere(&nodes, "slowly");
}

#[test]
fn a_leader_whose_disk_stalls_gives_way() {
    let (mut nodes, _library) = start();
    let old = nodes.controller();
    delay_syncs(&nodes, old, u32::MAX);
    // Its outcome is unknown, but it gives the leader something to write.
    nodes.shell().feed("topic create first", "");
    wait_until("another node leads", || nodes.controller() != old);
    create_everywhere(&nodes, "second");
    delay_syncs(&nodes, old, 0);
    nodes.stop(nodes.controller());
    create_everywhere(&nodes, "third");
    wait_for_topic(&nodes, "second");
}
