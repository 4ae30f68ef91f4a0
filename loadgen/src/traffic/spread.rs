//! Which producer writes to which topics.

use crate::workload::Workload;

/// Assigns topics to producers round-robin, or producers to topics if there are more producers.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    topics: u32,
    producers: u32,
}

impl Spread {
    pub fn of(workload: &Workload) -> Self {
        Self { topics: workload.topics, producers: workload.producers }
    }

    fn groups(self) -> u32 {
        self.topics.min(self.producers)
    }

    pub fn topics_of(self, producer: u32) -> impl Iterator<Item = u32> {
        (producer % self.groups()..self.topics).step_by(self.groups() as usize)
    }

    /// A producer's number among those that write to the same topics.
    pub fn writer(self, producer: u32) -> u16 {
        (producer / self.groups()) as u16
    }

    /// The most producers that any topic has.
    pub fn writers_per_topic(self) -> usize {
        self.producers.div_ceil(self.groups()) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_topic_is_written_and_its_writers_are_distinct() {
        for (topics, producers) in [(1, 1), (1, 5), (5, 1), (3, 7), (7, 3)] {
            let spread = Spread { topics, producers };
            for topic in 0..topics {
                let writing = (0..producers).filter(|&producer| spread.topics_of(producer).any(|t| t == topic));
                let writers: Vec<_> = writing.map(|producer| spread.writer(producer)).collect();
                assert!((1..=spread.writers_per_topic()).contains(&writers.len()));
                assert!(writers.iter().copied().eq(0..writers.len() as u16));
            }
        }
    }
}
