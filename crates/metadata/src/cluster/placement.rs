//! Chooses brokers for new partitions.

use std::cmp::Reverse;

use super::broker::Broker;

/// How many replicas a broker holds, and for how many of them it is the preferred leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub replicas: usize,
    pub leaders: usize,
}

struct Candidate<'a> {
    broker: &'a Broker,
    in_topic: Load,
    in_cluster: Load,
}

/// Spreads one topic evenly. Where that leaves a choice, as for a topic of one partition, it evens out the cluster.
pub(super) struct Placer<'a>(Vec<Candidate<'a>>);

impl<'a> Placer<'a> {
    /// Takes each broker with its load in the cluster, and the replicas that the topic already has.
    pub fn new<'b>(brokers: impl Iterator<Item = (&'a Broker, Load)>, placed: impl Iterator<Item = &'b [i32]>) -> Self {
        let candidates =
            brokers.map(|(broker, in_cluster)| Candidate { broker, in_topic: Load::default(), in_cluster });
        let mut placer = Self(candidates.collect());
        placed.for_each(|replicas| placer.count(replicas, |candidate| &mut candidate.in_topic));
        placer
    }

    /// The replicas of the next partition, preferred leader first. There must be `factor` brokers, and an active one.
    /// Those that are fenced or stopping are taken only when the others are too few.
    pub fn place(&mut self, factor: usize) -> Vec<i32> {
        // If an inactive broker must be used anyway, it also gets its share of preferred leaders, for when it is back.
        let are_enough = self.0.iter().filter(|candidate| candidate.broker.is_active()).count() >= factor;
        let leader = self.0.iter().min_by_key(|Candidate { broker, in_topic, in_cluster }| {
            let is_passed_over = are_enough && !broker.is_active();
            (is_passed_over, in_topic.leaders, in_cluster.leaders, in_topic.replicas, in_cluster.replicas)
        });
        let leader = leader.expect("the caller counted the brokers");
        let (mut chosen, turn) = (vec![leader.broker], leader.in_cluster.leaders);
        while chosen.len() < factor {
            chosen.push(self.follower(&chosen, turn, |_| true).expect("the caller counted the brokers"));
        }
        let mut replicas: Vec<i32> = chosen.iter().map(|broker| broker.id).collect();
        // The second replica takes over from the first, so a broker's partitions should not all have the same one.
        replicas[1..].sort_unstable();
        replicas[1..].rotate_left(turn % (factor - 1).max(1));
        self.count(&replicas, |candidate| &mut candidate.in_topic);
        self.count(&replicas, |candidate| &mut candidate.in_cluster);
        replicas
    }

    /// Returns `replicas` plus further brokers that `is_fit` allows, up to `factor` in all.
    pub fn extend(&mut self, replicas: &[i32], factor: usize, is_fit: impl Fn(&Broker) -> bool) -> Vec<i32> {
        let known = self.0.iter().map(|candidate| candidate.broker);
        let mut chosen: Vec<_> = known.filter(|broker| replicas.contains(&broker.id)).collect();
        let mut extended = replicas.to_vec();
        while extended.len() < factor
            && let Some(next) = self.follower(&chosen, 0, &is_fit)
        {
            chosen.push(next);
            extended.push(next.id);
            for candidate in self.0.iter_mut().filter(|candidate| candidate.broker.id == next.id) {
                candidate.in_topic.replicas += 1;
                candidate.in_cluster.replicas += 1;
            }
        }
        extended
    }

    fn follower(&self, chosen: &[&Broker], turn: usize, is_fit: impl Fn(&Broker) -> bool) -> Option<&'a Broker> {
        let (earlier, later) = self.0.split_at(turn % self.0.len());
        let free = later.iter().chain(earlier).filter(|next| chosen.iter().all(|taken| taken.id != next.broker.id));
        let best = free.filter(|next| is_fit(next.broker)).min_by_key(|Candidate { broker, in_topic, in_cluster }| {
            let in_rack = chosen.iter().filter(|taken| taken.rack.is_some() && taken.rack == broker.rack).count();
            // Prefer brokers with more leaders: one with fewer is about to gain a replica by becoming a leader.
            let (topic, cluster) = (Reverse(in_topic.leaders), Reverse(in_cluster.leaders));
            (!broker.is_active(), in_rack, in_topic.replicas, topic, in_cluster.replicas, cluster)
        });
        best.map(|candidate| candidate.broker)
    }

    fn count(&mut self, replicas: &[i32], load: impl for<'c> Fn(&'c mut Candidate<'a>) -> &'c mut Load) {
        for candidate in self.0.iter_mut().filter(|candidate| replicas.contains(&candidate.broker.id)) {
            let leads = replicas[0] == candidate.broker.id;
            let load = load(candidate);
            load.replicas += 1;
            load.leaders += usize::from(leads);
        }
    }
}
