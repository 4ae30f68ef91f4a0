//! Random histories under the consumer protocol, judged by what the clients believe that they own.

use super::*;

const TOPICS: [&str; 3] = ["orders", "refunds", "returns"];

struct Simulation {
    world: World,
    rng: fastrand::Rng,
    consumers: Vec<Consumer>,
    started: usize,
}

impl Simulation {
    fn subscribe(&mut self, consumer: &mut Consumer) {
        let names = TOPICS.iter().filter(|_| self.rng.bool()).map(|name| text(name));
        consumer.request.subscribed_topic_names = Some(names.collect());
        consumer.request.subscribed_topic_regex = Some(text(if self.rng.u8(..4) == 0 { "re.*" } else { "" }));
        consumer.request.server_assignor = self.rng.choice([None, Some(text("range")), Some(text("uniform"))]).unwrap();
    }

    fn start_consumer(&mut self) {
        self.started += 1;
        let mut consumer = Consumer::new(&format!("m{}", self.started), &[]);
        if self.rng.bool() {
            consumer = consumer.with_instance(&format!("i{}", self.rng.u8(..3)));
        }
        self.subscribe(&mut consumer);
        self.consumers.push(consumer);
    }

    /// A fenced client drops everything and joins again. One whose instance id is taken gives up.
    fn beat(&mut self, mut consumer: Consumer) {
        match consumer.beat(&mut self.world) {
            Ok(()) => {}
            Err(ResponseError::FencedMemberEpoch | ResponseError::UnknownMemberId) => {
                consumer.owned.clear();
                consumer.request.member_epoch = 0;
            }
            Err(ResponseError::FencedInstanceId | ResponseError::UnreleasedInstanceId) => return,
            Err(other) => panic!("unexpected {other}"),
        }
        self.consumers.push(consumer);
    }

    fn step(&mut self) {
        let topic = TOPICS[self.rng.usize(..TOPICS.len())];
        match self.rng.u8(..20) {
            0 | 1 if self.consumers.len() < 8 => self.start_consumer(),
            2 => {
                let partitions = self.world.catalog.get(topic).map_or(0, |topic| topic.partitions);
                self.world.set_topic(topic, partitions + self.rng.i32(1..4));
            }
            3 if self.rng.u8(..4) == 0 => self.world.delete_topic(topic),
            4 if self.rng.u8(..4) == 0 => self.world.restart(),
            5 => self.world.wait(self.rng.u64(1..4)),
            _ if !self.consumers.is_empty() => self.step_consumer(),
            _ => {}
        }
    }

    fn step_consumer(&mut self) {
        let mut consumer = self.consumers.swap_remove(self.rng.usize(..self.consumers.len()));
        match self.rng.u8(..30) {
            0 => {} // It crashes.
            1 => {
                let epoch = if consumer.request.instance_id.is_some() { -2 } else { -1 };
                let _may_be_unknown = consumer.leave(&mut self.world, epoch);
            }
            2 => {
                self.subscribe(&mut consumer);
                self.beat(consumer);
            }
            3..8 => {
                let _lost = consumer.send(&mut self.world);
                self.consumers.push(consumer);
            }
            _ => self.beat(consumer),
        }
    }

    /// A client that timed out reads on until it hears so, but then it may not commit.
    fn check_single_owners(&mut self) {
        let group = self.world.coordinator.describe_consumer(GROUP).unwrap_or_default();
        let mut seen = BTreeSet::new();
        for consumer in &self.consumers {
            let request = &consumer.request;
            if group.members.iter().any(|member| member.member_id == request.member_id) {
                assert!(consumer.owned.iter().all(|partition| seen.insert(*partition)), "a partition has two owners");
            } else if !consumer.owned.is_empty() {
                assert!(self.world.commit_as(&request.member_id, request.member_epoch, 0).is_err());
            }
        }
    }

    fn check_recovery(&mut self) {
        for _ in 0..SESSION_SECONDS + 6 {
            for consumer in std::mem::take(&mut self.consumers) {
                self.beat(consumer);
                self.check_single_owners();
            }
            self.world.wait(1);
        }
        let mut unread = BTreeSet::new();
        for (name, topic) in &self.world.catalog {
            let reads = |Consumer { request, .. }: &Consumer| {
                request.subscribed_topic_names.iter().flatten().any(|other| other.as_str() == name)
                    || request.subscribed_topic_regex.as_deref() == Some("re.*") && name.starts_with("re")
            };
            if self.consumers.iter().any(reads) {
                unread.extend((0..topic.partitions).map(|partition| (topic.id, partition)));
            }
        }
        assert!(self.consumers.iter().flat_map(|consumer| &consumer.owned).all(|owned| unread.remove(owned)));
        assert_eq!(unread, BTreeSet::new());
        assert!(self.consumers.is_empty() || self.world.state() == "Stable");
    }
}

#[test]
fn no_partition_ever_has_two_owners_and_each_has_one_once_the_faults_end() {
    for seed in 0..40 {
        println!("seed {seed}");
        let rng = fastrand::Rng::with_seed(seed);
        let mut simulation = Simulation { world: World::new(), rng, consumers: Vec::new(), started: 0 };
        for _ in 0..400 {
            simulation.step();
            simulation.check_single_owners();
        }
        simulation.check_recovery();
    }
}
