//! Records on their way into the bucket, out of it, and to their end.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::*;

use super::*;
use crate::support::{assert_fails, now_ms, wait_until};

#[test]
fn any_offset_and_any_time_is_found_in_the_bucket_also_after_a_crash() {
    let bucket = Bucket::new();
    let mut broker = bucket.broker(&[]);
    let mut connection = broker.connect();
    connection.create_topic_with("orders", 1, &TIERED);
    let time = |offset| if offset == 62 { 9000 } else { 1000 + 10 * offset };
    (0..200).step_by(5).for_each(|first| _ = connection.produce_batch("orders", 0, stamped(first..first + 5, time)));
    wait_until_only_in_bucket(&mut connection, "orders", 0, 200);
    wait_until("no segment is left", || files_below(&broker.data_dir().join("topics")).is_empty());
    broker.shell().run("topic alter orders --config local.retention.ms=-1");
    connection.produce_batch("orders", 0, stamped(200..205, time));

    broker.crash_and_restart();
    let mut connection = broker.connect();
    [0, 3, 117, 199].into_iter().for_each(|start| assert_holds(&mut connection, "orders", start..205));
    assert_eq!(fetch_waiting(&mut connection, "orders", 0).log_start_offset, 0);
    let asked = [EARLIEST, EARLIEST_LOCAL, GREATEST_TIME, 0, 1331, 2500, 9001];
    assert_eq!(asked.map(|timestamp| listed(&mut connection, "orders", 0, timestamp)), [0, 200, 62, 0, 34, 62, -1]);
    assert_eq!(connection.delete_before("orders", 0, 63).unwrap(), 63);
    assert_eq!(
        [EARLIEST, GREATEST_TIME, 0, 2500, 3015].map(|it| listed(&mut connection, "orders", 0, it)),
        [63, 204, 63, 150, 202]
    );
}

#[test]
fn many_partitions_in_the_bucket_all_make_progress_within_the_limit_of_a_response() {
    const PARTITIONS: i32 = 24;
    const LIMIT: usize = 32 << 10;
    let bucket = Bucket::new();
    let broker = bucket.broker(&[]);
    let mut connection = broker.connect();
    connection.create_topic_with("orders", PARTITIONS, &TIERED);
    (0..PARTITIONS).for_each(|partition| fill(&mut connection, "orders", partition, 0..20));
    (0..PARTITIONS).for_each(|partition| wait_until_only_in_bucket(&mut connection, "orders", partition, 20));

    let (mut positions, mut most_served) = (BTreeMap::from_iter((0..PARTITIONS).map(|partition| (partition, 0))), 0);
    wait_until("every partition is read", || {
        let request = fetch_request("orders", positions.clone()).with_max_bytes(LIMIT as i32);
        let response = connection.send_up_to(&request.with_min_bytes(1).with_max_wait_ms(500), WITH_NAMES).unwrap();
        let served = Vec::from_iter(response.responses[0].partitions.iter().map(|data| {
            positions.entry(data.partition_index).and_modify(|offset| *offset = check_records(data, *offset));
            data.records.as_ref().unwrap().len()
        }));
        assert!(served.iter().sum::<usize>() <= LIMIT, "{served:?}");
        most_served = served.iter().filter(|&&bytes| bytes > 0).count().max(most_served);
        positions.values().all(|&offset| offset == 20)
    });
    assert!(most_served > 1);
}

#[test]
fn uploads_go_on_after_a_deletion_inside_a_batch_and_timestamps_in_the_future_do_not_hold_the_disk() {
    let bucket = Bucket::new();
    let mut broker = bucket.broker(&[]);
    let (mut connection, shell) = (broker.connect(), broker.shell());
    connection.create_topic_with("orders", 1, &TIERED);
    fill(&mut connection, "orders", 0, 0..50);
    wait_until_only_in_bucket(&mut connection, "orders", 0, 50);
    shell.run("topic alter orders --config remote.log.copy.disable=true --config local.retention.ms=-2");
    fill(&mut connection, "orders", 0, 50..70);
    assert_eq!(
        (listed(&mut connection, "orders", 0, LAST_TIERED), connection.delete_before("orders", 0, 57).unwrap()),
        (49, 57)
    );
    wait_until("the deleted records have left the bucket", || bucket.objects(".data").is_empty());

    shell.run("topic alter orders --config remote.log.copy.disable=false --config local.retention.ms=1");
    connection.produce_batch("orders", 0, stamped(70..75, |_| now_ms() + 3_000_000));
    wait_until_only_in_bucket(&mut connection, "orders", 0, 75);
    broker.crash_and_restart();
    let mut connection = broker.connect();
    assert_eq!(fetch_waiting(&mut connection, "orders", 56).error_code, OffsetOutOfRange.code());
    assert_holds(&mut connection, "orders", 57..75);
}

#[test]
fn retention_by_age_empties_the_bucket_and_so_does_turning_it_off() {
    let bucket = Bucket::new();
    let broker = bucket.broker(&[]);
    let (mut connection, shell) = (broker.connect(), broker.shell());
    connection.create_topic_with("orders", 1, &TIERED);
    connection.produce_batch("orders", 0, stamped(0..5, |_| now_ms() - 7_200_000));
    wait_until_only_in_bucket(&mut connection, "orders", 0, 5);
    fill(&mut connection, "orders", 0, 5..10);
    wait_until_only_in_bucket(&mut connection, "orders", 0, 10);
    shell.run("topic alter orders --config retention.ms=3600000");
    wait_for((5, 1), || (listed(&mut connection, "orders", 0, EARLIEST), bucket.objects(".data").len()));
    assert_holds(&mut connection, "orders", 5..10);

    shell.fails("topic alter orders --config remote.storage.enable=false", &["remote.log.delete.on.disable=true"]);
    shell.run("topic alter orders --config remote.storage.enable=false --config remote.log.delete.on.disable=true");
    assert_eq!([EARLIEST, LAST_TIERED].map(|it| listed(&mut connection, "orders", 0, it)), [10, -1]);
    wait_until("the bucket is empty", || bucket.objects(".data").is_empty() && bucket.objects(".index").is_empty());
}

#[test]
fn a_missing_or_damaged_object_is_an_error_that_names_it_and_spares_the_others() {
    let bucket = Bucket::new();
    let broker = bucket.broker(&[]);
    let mut connection = broker.connect();
    connection.create_topic_with("orders", 1, &TIERED);
    for end in [5, 10, 15] {
        fill(&mut connection, "orders", 0, end - 5..end);
        wait_until_only_in_bucket(&mut connection, "orders", 0, end);
    }
    wait_until("a backup has the topic", || bucket.said("remote verify").contains("orders"));

    let objects = bucket.objects(".data");
    let names = Vec::from_iter(objects.iter().map(|path| path.file_name().unwrap().to_str().unwrap()));
    let intact = std::fs::read(&objects[0]).unwrap();
    // The base offset, which a batch's own checksum does not cover.
    let at = intact.len() - stamped(0..5, |_| 0).len() + 7;
    std::fs::write(&objects[0], [&intact[..at], &[1], &intact[at + 1..]].concat()).unwrap();
    std::fs::remove_file(&objects[1]).unwrap();
    for offset in [0, 5] {
        assert_eq!(fetch_waiting(&mut connection, "orders", offset).error_code, CorruptMessage.code());
    }
    broker.process().wait_for_log(&format!("{} is damaged", names[0]));
    assert_holds(&mut connection, "orders", 10..15);
    assert_fails(bucket.run("remote verify --quick"), &["1 object cannot be read"]);
    let report = bucket.said("remote verify");
    assert!(
        report.contains(&format!("{} is damaged", names[0])) && report.contains(&format!("{} is missing", names[1])),
        "{report}"
    );

    std::fs::write(&objects[0], intact).unwrap();
    wait_for(0, || fetch_waiting(&mut connection, "orders", 0).error_code);
}
