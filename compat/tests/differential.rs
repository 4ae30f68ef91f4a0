//! The part of the differential test that needs no Apache Kafka. `compat/run differential` does the rest.

use std::path::Path;

use spool_compat::{Broker, Comparison};

#[test]
fn every_offered_version_has_a_case_that_two_brokers_answer_alike() {
    let (program, scratch) = (Path::new(env!("CARGO_BIN_EXE_spool-compat")), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let [one, other] = [(); 2].map(|()| Broker::spool(program, scratch).unwrap());
    let comparison = Comparison::run(&one, &other).unwrap();
    assert_eq!(comparison.report(|_| false), "");

    let manual = include_str!("../../docs/moving-from-kafka/compatibility.md");
    for (api, versions) in &comparison.apis {
        let row = format!("| {api} | {}-{} |", versions.start(), versions.end());
        assert!(manual.contains(&row), "docs/moving-from-kafka/compatibility.md lacks `{row}`");
    }
}
