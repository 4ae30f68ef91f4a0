use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use spool_config::Settings;
use uuid::Uuid;

use super::*;

fn topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic { partitions, ..NewTopic::with_defaults(name) }
}

fn create(draft: &mut Draft, new: NewTopic) -> Result<Arc<Topic>, Refusal> {
    draft.create_topic(spool_runtime::random_uuid(), new)
}

fn edit(draft: &mut Draft, owner: ConfigOwner, name: &str, edit: ConfigEdit) -> Result<(), Refusal> {
    draft.alter_configs(owner, ConfigChange { replace_all: false, edits: vec![(name.into(), edit)] })
}

fn set(value: &str) -> ConfigEdit {
    ConfigEdit::Set(value.into())
}

fn config_of(draft: &Draft, name: &str) -> TopicConfig {
    draft.image().topic_config(draft.image().topic(name).unwrap(), draft.settings)
}

#[test]
fn the_log_and_a_snapshot_both_rebuild_the_image() {
    let settings = Settings::with_overrides(&[]);
    let mut draft = Draft::with_brokers(&settings, 1);
    let first = create(&mut draft, topic("a", 3)).unwrap();
    draft.create_partitions("a", 5, None).unwrap();
    draft.delete_topic(first.id).unwrap();
    let second = create(&mut draft, topic("a", 2)).unwrap();
    edit(&mut draft, ConfigOwner::Topic(second.id), "segment.ms", set("5")).unwrap();
    edit(&mut draft, ConfigOwner::Broker(1), "log.roll.ms", set("6")).unwrap();
    edit(&mut draft, ConfigOwner::Cluster, "log.roll.ms", set("7")).unwrap();
    assert_eq!([draft.allocate_producer_ids(), draft.allocate_producer_ids()], [0..1000, 1000..2000]);

    let image = draft.image().clone();
    assert!(image.is_deleted(first.id));
    assert_eq!(Image::from_iter(draft.into_records()), image);
    assert_eq!(Image::from_iter(image.to_records()), image);
}

#[test]
fn the_nearest_setting_wins() {
    let settings = Settings::with_overrides(&["log.retention.hours=1", "log.retention.minutes=2"]);
    let mut draft = Draft::with_brokers(&settings, 1);
    let id = create(&mut draft, topic("a", 1)).unwrap().id;
    assert_eq!(config_of(&draft, "a").retention_ms, Some(120_000));
    for (owner, name, value, expected) in [
        (ConfigOwner::Cluster, "log.retention.ms", set("30"), Some(30)),
        (ConfigOwner::Broker(1), "log.retention.ms", set(" 20 "), Some(20)),
        (ConfigOwner::Topic(id), "retention.ms", set("-1"), None),
        (ConfigOwner::Topic(id), "retention.ms", ConfigEdit::Delete, Some(20)),
    ] {
        edit(&mut draft, owner, name, value).unwrap();
        assert_eq!(config_of(&draft, "a").retention_ms, expected);
    }
}

#[test]
fn retention_is_a_week_unless_set_and_minus_one_hours_is_for_ever() {
    for (overrides, expected) in [(&[][..], Some(7 * 24 * 3_600_000)), (&["log.retention.hours=-1"], None)] {
        let settings = Settings::with_overrides(overrides);
        assert_eq!(Image::default().resolve(&Configs::new(), &settings).retention_ms, expected);
    }
}

#[test]
fn a_list_is_edited_from_the_value_in_force() {
    let settings = Settings::with_overrides(&[]);
    let mut draft = Draft::with_brokers(&settings, 1);
    let owner = ConfigOwner::Topic(create(&mut draft, topic("a", 1)).unwrap().id);
    edit(&mut draft, owner, "cleanup.policy", ConfigEdit::Append("compact, delete".into())).unwrap();
    assert_eq!(draft.image().configs(owner)["cleanup.policy"], "delete,compact");
    edit(&mut draft, owner, "cleanup.policy", ConfigEdit::Subtract("delete".into())).unwrap();
    let config = config_of(&draft, "a");
    assert!(config.compact && !config.delete);
    assert!(edit(&mut draft, owner, "retention.ms", ConfigEdit::Append("1".into())).is_err());
}

#[test]
fn a_refused_or_merely_validated_change_leaves_no_trace() {
    use ResponseError::*;
    let settings = Settings::with_overrides(&["spool.max.partitions=10"]);
    let mut draft = Draft::with_brokers(&settings, 1);
    create(&mut draft, topic("a.b", 4)).unwrap();
    let before = draft.image().clone();
    let with = |configs: &[(&str, &str)]| NewTopic {
        configs: configs.iter().map(|&(name, value)| (name.into(), Some(value.into()))).collect(),
        ..topic("new", 1)
    };
    let assigned = |assignments| NewTopic { assignments, ..topic("new", -1) };
    for (new, expected) in [
        (topic("a.b", 1), TopicAlreadyExists),
        (topic("a_b", 1), InvalidTopicException),
        (topic("../x", 1), InvalidTopicException),
        (topic(&"x".repeat(250), 1), InvalidTopicException),
        (topic("new", 0), InvalidPartitions),
        (topic("new", 7), PolicyViolation),
        (topic("new", i32::MAX), PolicyViolation),
        (NewTopic { replication_factor: 3, ..topic("new", 1) }, InvalidReplicationFactor),
        (assigned(vec![(0, vec![2])]), InvalidReplicaAssignment),
        (assigned(vec![(0, vec![1, 1])]), InvalidReplicaAssignment),
        (assigned(vec![(1, vec![1])]), InvalidReplicaAssignment),
        (with(&[("retention.mss", "1")]), InvalidConfig),
        (with(&[("segment.bytes", "1")]), InvalidConfig),
        (with(&[("min.cleanable.dirty.ratio", "NaN")]), InvalidConfig),
        (with(&[("compression.gzip.level", "0")]), InvalidConfig),
        (with(&[("min.compaction.lag.ms", "9"), ("max.compaction.lag.ms", "8")]), InvalidConfig),
    ] {
        assert_eq!(create(&mut draft, new.clone()).unwrap_err().error, expected, "{new:?}");
    }
    assert_eq!(draft.create_partitions("a.b", 4, None).unwrap_err().error, InvalidPartitions);
    assert_eq!(draft.create_partitions("a.b", 11, None).unwrap_err().error, PolicyViolation);
    assert!(draft.attempt(true, |draft| create(draft, topic("new", 6))).is_ok());
    assert_eq!(*draft.image(), before);
}

#[test]
fn the_topics_that_differ_between_two_images_are_found_among_many() {
    let (settings, mut rng) = (Settings::with_overrides(&[]), fastrand::Rng::with_seed(1));
    let mut draft = Draft::with_brokers(&settings, 1);
    for step in 1..2000 {
        let (before, mut touched) = (draft.image().clone(), BTreeSet::new());
        for nth in 0..rng.u128(1..4) {
            let name = format!("topic{}", rng.u32(..600));
            match draft.image().topic(&name).map(|topic| (topic.id, topic.partitions.len() as i32)) {
                _ if !touched.insert(name.clone()) => {}
                None => {
                    drop(draft.create_topic(Uuid::from_u128(4 * step + nth), NewTopic::with_defaults(&name)).unwrap())
                }
                Some((id, _)) if rng.bool() => drop(draft.delete_topic(id).unwrap()),
                Some((_, count)) => draft.create_partitions(&name, count + 1, None).unwrap(),
            }
        }
        let found = draft.image().topics_touched_since(&before).map(|topic| topic.name.clone());
        assert_eq!(found.collect::<BTreeSet<_>>(), touched);
    }
}

#[test]
fn a_broker_whose_disk_lacks_a_registration_counts_as_restored_only_if_it_served_under_that() {
    for has_served in [false, true] {
        let settings = Settings::with_overrides(&[]);
        let mut draft = Draft::with_brokers(&settings, 1);
        let last_broker_epoch = draft.image().broker(1).map(|broker| broker.epoch);
        draft.register(Registration { last_broker_epoch, ..Registration::sample(1, 1, 0) }).unwrap();
        if has_served {
            draft.unfence_broker(1);
        }
        let epoch = draft.register(Registration { last_broker_epoch, ..Registration::sample(1, 2, 0) }).unwrap();
        assert_eq!(draft.image().broker(1).unwrap().disk_lost_in_epoch == epoch, has_served);
    }
}

#[test]
fn a_copy_of_a_disk_from_before_its_first_registration_counts_as_restored() {
    let settings = Settings::with_overrides(&[]);
    let mut draft = Draft::with_brokers(&settings, 1);
    let last_broker_epoch = Some(Image::default().broker_epoch(1));
    let epoch = draft.register(Registration { last_broker_epoch, ..Registration::sample(1, 1, 0) }).unwrap();
    assert_eq!(draft.image().broker(1).unwrap().disk_lost_in_epoch, epoch);
}
