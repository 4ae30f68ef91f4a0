//! A workload file among the flags of a run.

use std::io::Write;

use super::RunArgs;
use crate::workload::test_workload;

const WORKLOAD: &str = "# A comment.\nname: 2 topics / 1 KiB\ntopics: 2\npartitionsPerTopic: 3\n\
    keyDistributor: \"KEY_ROUND_ROBIN\"\nmessageSize: 1024\nuseRandomizedPayloads: true\nrandomBytesRatio: 0.5\n\
    randomizedPayloadPoolSize: 1000\nsubscriptionsPerTopic: 3\nconsumerPerSubscription: 2\nproducersPerTopic: 4\n\
    producerRate: 0\nconsumerBacklogSizeGB: 2\ntestDurationMinutes: 5\n";

fn parse(text: impl AsRef<[u8]>, flags_before: &[&str]) -> anyhow::Result<RunArgs> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(text.as_ref())?;
    RunArgs::from_flags(flags_before.iter().chain(&["--workload", file.path().to_str().unwrap()]))
}

#[test]
fn a_file_means_the_same_as_its_flags() {
    let expected = test_workload(
        "--topics 2 --partitions 3 --keys round-robin --key-count 10k --size 1KiB --entropy 0.5 --readers 3 \
         --consumers 4 --producers 8 --rate max --backlog 2GiB --duration 5m --warmup 1m",
    );
    let marked = format!("\u{feff}{}", WORKLOAD.replace('\n', " \r\n"));
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [WORKLOAD.into(), marked.into(), utf16, [b"# Gr\xfc\xdfe\n", WORKLOAD.as_bytes()].concat()] {
        let args = parse(&text, &[]).unwrap();
        assert_eq!((&args.workload, args.label.as_deref()), (&expected, Some("2 topics / 1 KiB")));
    }
}

#[test]
fn a_flag_overrides_the_file_wherever_it_stands() {
    assert_eq!(parse(WORKLOAD, &["--partitions", "9"]).unwrap().workload.partitions, 9);
}

#[test]
fn mistakes_are_named() {
    let cases: [(&[u8], _); 6] = [
        (b"producerRat: 5", "producerRat"),
        (b"topics: many", "topics"),
        (b"topics: 0", "topics"),
        (b"", "empty"),
        (b"name: Z\xfcrich", "UTF-8"),
        (&[b'['; 100_000], "brackets"),
    ];
    for (text, named) in cases {
        let error = format!("{:#}", parse(text, &[]).unwrap_err());
        assert!(error.contains(named), "{error}");
    }
}
