//! `spool log` on a stopped node's directories, with each kind of file damaged in turn.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kafka_protocol::ResponseError;

use crate::support::{Broker, DEFAULTS, Nodes, Requests, cores, files_below, refusal_of, scratch, serve, spool};

const RECORDS: i64 = 12;
const VALUE_BYTES: usize = 30_000;
/// One record's batch.
const BATCH_BYTES: usize = VALUE_BYTES + 72;

#[derive(Clone, Copy)]
enum Harm {
    Flip(usize),
    Shorten(usize),
}

fn value(offset: i64) -> String {
    format!("{offset:>VALUE_BYTES$}")
}

/// Whether it succeeded, and all that it printed.
fn log(action: &str, directory: &Path, options: &[&str]) -> (bool, String) {
    let output = spool("log").arg(action).arg(directory).args(options).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!said.contains("panicked"), "{said}");
    (output.status.success(), said)
}

/// One shard, and a batch for each record. After a kill the last records are only in the journal.
fn filled(end: fn(&mut Broker)) -> Broker {
    let mut broker = Broker::start_with(&[&cores(1)]);
    let mut client = broker.connect();
    client.create_topic("events", 1);
    (0..RECORDS).for_each(|offset| _ = client.produce("events", 0, &[value(offset)]));
    client.create_topic("later", 1);
    end(&mut broker);
    broker
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files_below(directory).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn find(directory: &Path, ending: &str) -> PathBuf {
    files_below(directory).into_iter().find(|path| path.to_str().unwrap().ends_with(ending)).unwrap()
}

fn harm(path: &Path, harm: Harm) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    match harm {
        Harm::Flip(at) => bytes[at] ^= 4,
        Harm::Shorten(len) => bytes.truncate(len),
    }
    fs::write(path, &bytes).unwrap();
    bytes
}

/// Harms the file, checks what each command says and does, and returns the offsets that are served afterwards.
#[track_caller]
fn repaired(broker: &mut Broker, ending: &str, how: Harm, position: usize, cost: &str) -> Vec<i64> {
    let directory = broker.data_dir();
    let (is_sound, said) = log("verify", &directory, &[]);
    assert!(is_sound, "{said}");
    let path = find(&directory, ending);
    let (bytes, before) = (harm(&path, how), contents(&directory));
    for action in ["verify", "repair"] {
        let (is_sound, said) = log(action, &directory, &[]);
        assert!(!is_sound && said.contains(&format!("{} at byte {position}: ", path.display())), "{said}");
        assert!(said.contains(&format!("gives up {cost}")), "{said}");
        assert!(contents(&directory) == before, "{action} changed something");
    }
    let offsets = served_after_repair(broker);
    let is_kept = |(other, kept): (PathBuf, Vec<u8>)| other.to_str().unwrap().contains("/damaged-") && kept == bytes;
    assert!(contents(&directory).into_iter().any(is_kept));
    offsets
}

#[track_caller]
fn served_after_repair(broker: &mut Broker) -> Vec<i64> {
    for (action, options) in [("repair", &["--yes"][..]), ("verify", &[])] {
        let (is_done, said) = log(action, &broker.data_dir(), options);
        assert!(is_done, "{said}");
    }
    broker.restart();
    let last = broker.connect().produce("events", 0, &["after the repair"]);
    broker.restart();
    let mut records = broker.connect().fetch("events", 0, 0);
    assert_eq!(records.pop(), Some((last, "after the repair".to_owned())));
    assert!(records.iter().all(|(offset, found)| *found == value(*offset)));
    records.iter().map(|(offset, _)| *offset).chain([last]).collect()
}

/// With the one that was written after the repair.
fn all_but(lost: std::ops::Range<i64>) -> Vec<i64> {
    (0..=RECORDS).filter(|offset| !lost.contains(offset)).collect()
}

#[test]
fn a_damaged_segment_costs_only_the_batches_that_are_hit() {
    let fourth = 64 + 3 * BATCH_BYTES;
    for (how, position, cost, lost) in [
        (Harm::Flip(fourth + 500), fourth, "offsets 3 to 3 of events-0", 3..4),
        (Harm::Flip(fourth + 9), fourth, "offsets 3 to 3 of events-0", 3..4),
        (Harm::Flip(fourth + 1), fourth, "offsets 3 to 3 of events-0", 3..4),
        (Harm::Flip(20), 0, "nothing", 0..0),
        (Harm::Shorten(fourth + 500), fourth, "any records of events-0 from offset 3 on", 3..RECORDS),
    ] {
        assert_eq!(repaired(&mut filled(Broker::stop), ".0.log", how, position, cost), all_but(lost));
    }
}

#[test]
fn a_missing_segment_costs_none_of_those_around_it() {
    let mut broker = Broker::start();
    let (mut client, directory) = (broker.connect(), broker.data_dir());
    client.create_topic_with("events", 1, &[("segment.bytes", "1048576")]);
    (0..80).for_each(|offset| _ = client.produce("events", 0, &[value(offset)]));
    broker.stop();
    fs::remove_file(find(&directory, "034.0.log")).unwrap();
    let (is_done, said) = log("repair", &directory, &["--yes"]);
    assert!(is_done && said.contains("it is missing. A repair gives up offsets 34 to 67 of events-0"), "{said}");
    broker.restart();
    let expected: Vec<_> = (0..34).chain(68..80).map(|offset| (offset, value(offset))).collect();
    assert!(broker.connect().fetch("events", 0, 0) == expected);
}

#[test]
fn a_damaged_index_costs_nothing() {
    for how in [Harm::Flip(30), Harm::Shorten(100)] {
        assert_eq!(repaired(&mut filled(Broker::stop), ".index", how, 0, "nothing"), all_but(0..0));
    }
}

#[test]
fn a_damaged_journal_costs_what_had_not_reached_a_segment() {
    let commit = |nth: usize| nth * 32_768;
    let offsets =
        repaired(&mut filled(Broker::kill), "0.journal", Harm::Flip(commit(10) + 500), commit(10), "offsets 10 to 10");
    assert_eq!(offsets, all_but(10..11));
    let how = Harm::Shorten(commit(11) + 500);
    let offsets = repaired(&mut filled(Broker::kill), "0.journal", how, commit(11), "the records there");
    assert_eq!(offsets, Vec::from_iter(0..RECORDS));
    let how = Harm::Shorten(commit(11));
    let offsets = repaired(&mut filled(Broker::kill), "0.journal", how, commit(11), "the records there");
    assert_eq!(offsets, Vec::from_iter(0..RECORDS));
}

#[test]
fn a_damaged_checkpoint_is_rebuilt_from_segments_and_journal() {
    for (ending, end, how) in [
        ("/0.checkpoint", Broker::stop as fn(&mut Broker), Harm::Flip(60)),
        ("/0.checkpoint", Broker::kill, Harm::Shorten(30)),
        ("base.checkpoint", Broker::stop, Harm::Shorten(30)),
        ("base.checkpoint", Broker::kill, Harm::Flip(30)),
    ] {
        assert_eq!(repaired(&mut filled(end), ending, how, 24, "the checkpoint"), all_but(0..0));
    }
}

/// Where the value that holds `word` starts in a file of the control plane.
fn place_of_value(broker: &Broker, file: &str, word: &str) -> usize {
    let text = fs::read_to_string(broker.data_dir().join(file)).unwrap();
    text[..text.find(word).unwrap()].rfind("\n\n").unwrap() + 1
}

#[test]
fn damage_to_one_copy_of_the_metadata_costs_nothing() {
    for (file, word) in [("metadata/log", "events"), ("metadata/log.spare", "later"), ("identity", "node_id")] {
        let mut broker = filled(Broker::stop);
        let at = place_of_value(&broker, file, word);
        let how = if word == "events" { Harm::Flip(at + 20) } else { Harm::Shorten(at + 20) };
        assert_eq!(repaired(&mut broker, file, how, at, "nothing"), all_but(0..0));
        assert_eq!(broker.connect().topics().len(), 2);
    }
}

#[test]
fn partitions_that_a_start_took_offline_are_repaired_later() {
    for (ending, at, lost) in
        [("0.journal", 10 * 32_768 + 500, 10..11), ("/0.checkpoint", 30, 0..0), ("base.checkpoint", 30, 0..0)]
    {
        let mut broker = filled(Broker::kill);
        harm(&find(&broker.data_dir(), ending), Harm::Flip(at));
        broker.restart();
        assert!(broker.process().log().contains(&format!("run `spool log repair {}`", broker.data_dir().display())));
        assert_eq!(broker.connect().try_fetch("events", 0, 0).error_code, ResponseError::KafkaStorageError.code());
        broker.connect().create_topic("healthy", 1);
        assert_eq!(broker.connect().produce("healthy", 0, &["served"]), 0);
        broker.stop();
        assert_eq!(served_after_repair(&mut broker), all_but(lost), "{ending}");
        assert_eq!(broker.connect().produce("later", 0, &["served"]), 0);
    }
}

#[test]
fn a_partition_on_another_disk_is_not_taken_offline() {
    let root = scratch();
    let [first, second] = ["a", "b"].map(|name| root.path().join(name));
    let directories = format!("log.dirs={},{}", first.display(), second.display());
    let mut broker = Broker::start_with(&[&cores(1), &directories]);
    broker.connect().create_topic("events", 2);
    (0..2).for_each(|partition| _ = broker.connect().produce("events", partition, &["value"]));
    broker.stop();
    harm(&first.join("journal/0.checkpoint"), Harm::Flip(30));
    broker.restart();
    assert_eq!(broker.connect().produce("events", 1, &["served"]), 1);
    broker.stop();
    assert!(log("repair", &first, &[second.to_str().unwrap(), "--yes"]).0);
    broker.restart();
    assert_eq!([0, 1].map(|partition| broker.connect().fetch("events", partition, 0).len()), [1, 2]);
}

#[test]
fn an_interrupted_repair_can_be_run_again() {
    // The kernel ends the process when a file that it writes reaches the limit, in blocks of 512 bytes.
    let script = r#"ulimit -c 0 && ulimit -f "$1" && exec "$0" log repair "$2" --yes"#;
    for (end, harms, lost) in [
        (Broker::stop as fn(&mut Broker), &[(".0.log", 64 + 3 * BATCH_BYTES + 500)][..], 3..4),
        (Broker::kill, &[("0.journal", 10 * 32_768 + 500), ("/0.checkpoint", 30)], 10..11),
    ] {
        let mut broker = filled(end);
        let directory = broker.data_dir();
        harms.iter().for_each(|&(ending, at)| drop(harm(&find(&directory, ending), Harm::Flip(at))));
        for blocks in ["0", "100", "500"] {
            let mut command = Command::new("sh");
            let output = command.args(["-c", script, env!("CARGO_BIN_EXE_spool"), blocks]).arg(&directory).output();
            assert_eq!(output.unwrap().status.signal(), Some(libc::SIGXFSZ));
        }

        // After the step that makes it happen, a repair only removes files.
        let before = contents(&directory);
        assert!(log("repair", &directory, &["--yes"]).0);
        before.iter().filter(|(path, _)| !path.exists()).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        broker.restart();
        broker.kill();
        assert!(log("verify", &directory, &[]).0);
        assert_eq!(served_after_repair(&mut broker), all_but(lost));
    }
}

#[test]
fn a_node_alone_is_told_how_to_repair_its_metadata_and_never_sets_it_aside() {
    let mut broker = filled(Broker::stop);
    let (directory, at) = (broker.data_dir(), place_of_value(&broker, "metadata/log", "later"));
    harm(&directory.join("metadata/log"), Harm::Shorten(100));
    harm(&directory.join("metadata/log.spare"), Harm::Shorten(at));
    let said = refusal_of(serve(&directory, DEFAULTS));
    assert!(said.contains(&format!("run `spool log repair {} --yes`", directory.display())), "{said}");
    let (is_done, said) = log("repair", &directory, &["--copy-again", "--yes"]);
    assert!(!is_done && said.contains("it has lost its end") && said.contains("the only voter"), "{said}");
    assert!(said.contains(&format!("log.spare at byte {at}: ")) && said.contains("gives up every change"), "{said}");
    assert_eq!(served_after_repair(&mut broker), all_but(0..0));
    assert_eq!(broker.connect().topics().len(), 1);
}

#[test]
fn what_is_beyond_repair_is_left_as_it_is() {
    let broker = filled(Broker::stop);
    harm(&broker.data_dir().join("identity"), Harm::Shorten(40));
    harm(&broker.data_dir().join("identity.spare"), Harm::Flip(40));
    let before = contents(&broker.data_dir());
    let (is_done, said) = log("repair", &broker.data_dir(), &["--yes"]);
    assert!(!is_done && said.contains("identity at byte 17") && said.contains("from a backup"), "{said}");
    assert!(contents(&broker.data_dir()) == before);
}

#[test]
fn a_member_of_a_cluster_gives_up_records_only_as_their_last_copy() {
    let mut nodes = Nodes::start_apart(1, 1, DEFAULTS);
    nodes.connect(1).create_topic("events", 1);
    nodes.connect(1).produce("events", 0, &["value"]);
    nodes.stop(1);
    harm(&find(&nodes.data_dir(1), ".0.log"), Harm::Flip(100));
    let (is_done, said) = log("repair", &nodes.data_dir(1), &["--yes"]);
    assert!(!is_done && said.contains("add --last-copy"), "{said}");
    assert!(log("repair", &nodes.data_dir(1), &["--yes", "--last-copy"]).0);
    nodes.restart(1);
    assert_eq!(nodes.connect(1).produce("events", 0, &["next"]), 1);
}

#[test]
fn a_dump_shows_records_that_only_the_journal_holds_and_needs_the_lock() {
    let mut broker = Broker::start();
    let (mut client, directory) = (broker.connect(), broker.data_dir());
    for topic in ["notes", "others", "deleted"] {
        client.create_topic(topic, 1);
        client.produce(topic, 0, &["thé \"vert\"\n".as_bytes(), b"\xff"]);
    }
    broker.restart();
    broker.connect().delete_topic("deleted");
    broker.connect().produce("notes", 0, &["last"]);
    assert!(log("dump", &directory, &[]).1.contains("locked by another Spool process"));
    broker.kill();

    let (is_done, said) = log("dump", &directory, &["--topic", "notes", "--records"]);
    assert!(is_done && said.starts_with("notes-0 offsets=0-1 records=2 ") && !said.contains("others"), "{said}");
    let values: Vec<_> = said.lines().filter_map(|line| Some(line.split_once("key=null value=")?.1)).collect();
    assert_eq!(values, [r#""thé \"vert\"\n""#, r#""\xff""#, r#""last""#]);
    assert!(log("dump", &directory, &["--topic", "deleted"]).1.contains("no such partition"));
    assert!(log("verify", &directory.join("topics"), &[]).1.contains("is not a Spool data directory"));
    let report: serde_json::Value = serde_json::from_str(&log("verify", &directory, &["--json"]).1).unwrap();
    assert_eq!(report, serde_json::json!({ "intact_batches": 3, "damage": [] }));
}
