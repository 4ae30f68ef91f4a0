//! One group's offsets that wait for their transactions to end.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::offsets::{Committed, Offsets};
use super::record::Key;
use super::turn::{ENTRY_BYTES, MAP_BYTES, Turn};
use crate::codec::{Value, stored_as};

/// A topic, a partition and a producer's id.
type Place = (String, i32, i64);

pub(super) struct Staged {
    /// The order in which open transactions sent their offsets for one partition. As in Kafka, the offset that was sent
    /// last wins, whichever transaction commits last.
    order: i64,
    offset: Committed,
}

stored_as!(Staged { order, offset });

impl Value for Staged {
    const VERSION: i16 = 0;
}

pub(super) struct Pending {
    group: String,
    staged: BTreeMap<Place, Staged>,
    bytes: usize,
}

impl Pending {
    pub fn new(group: &str) -> Self {
        Self { group: group.to_owned(), staged: BTreeMap::new(), bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.staged.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn holds(&self, topic: &str, partition: i32) -> bool {
        !self.is_empty() && self.on(topic, partition).next().is_some()
    }

    pub fn stage(&mut self, turn: &mut Turn, place: Place, offset: Committed) -> Result<(), ResponseError> {
        let order = self.on(&place.0, place.1).map(|(_, earlier)| earlier.order + 1).max().unwrap_or(0);
        let staged = Staged { order, offset };
        if !turn.reserve(self.cost(self.staged.get(&place)), self.cost(Some(&staged))) {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        turn.store(&self.key(&place), &staged);
        self.apply(place, Some(staged));
        Ok(())
    }

    /// Drops a producer's offsets, after moving them to `offsets` if it has committed.
    ///
    /// The marker is resent if a crash loses any of these records, so each pending offset is erased only after it is
    /// applied.
    pub fn end(&mut self, turn: &mut Turn, producer_id: i64, mut offsets: Option<&mut Offsets>) {
        let ended: Vec<_> = self.staged.keys().filter(|place| place.2 == producer_id).cloned().collect();
        for place in ended {
            if let Some(offsets) = &mut offsets {
                let Staged { order, offset } = &self.staged[&place];
                offsets.store(turn, &place.0, place.1, offset.clone());
                self.drop_before(turn, &place.0, place.1, *order);
            }
            self.erase(turn, place);
        }
    }

    /// Drops what is pending for a partition whose offset has been set or deleted since.
    pub fn supersede(&mut self, turn: &mut Turn, topic: &str, partition: i32) {
        if !self.is_empty() {
            self.drop_before(turn, topic, partition, i64::MAX);
        }
    }

    pub fn drop_where(&mut self, turn: &mut Turn, doomed: impl Fn(&Turn, &str, &Committed) -> bool) {
        let found = self.staged.iter().filter(|(place, staged)| doomed(turn, &place.0, &staged.offset));
        for place in found.map(|(place, _)| place.clone()).collect::<Vec<_>>() {
            self.erase(turn, place);
        }
    }

    /// The one way in which pending offsets change, live or on loading.
    pub fn apply(&mut self, place: Place, staged: Option<Staged>) {
        self.bytes += self.cost(staged.as_ref());
        let old = match staged {
            Some(staged) => self.staged.insert(place, staged),
            None => self.staged.remove(&place),
        };
        self.bytes -= self.cost(old.as_ref());
    }

    fn on(&self, topic: &str, partition: i32) -> impl Iterator<Item = (&Place, &Staged)> + use<'_> {
        self.staged.range((topic.to_owned(), partition, i64::MIN)..=(topic.to_owned(), partition, i64::MAX))
    }

    fn drop_before(&mut self, turn: &mut Turn, topic: &str, partition: i32, order: i64) {
        let earlier = self.on(topic, partition).filter(|(_, staged)| staged.order < order);
        for place in earlier.map(|(place, _)| place.clone()).collect::<Vec<_>>() {
            self.erase(turn, place);
        }
    }

    fn erase(&mut self, turn: &mut Turn, place: Place) {
        turn.erase(&self.key(&place));
        self.apply(place, None);
    }

    /// At least the memory that the offset takes once committed, since a marker cannot be rejected for lack of memory.
    fn cost(&self, staged: Option<&Staged>) -> usize {
        staged.map_or(0, |staged| MAP_BYTES + ENTRY_BYTES + staged.offset.bytes() + self.group.len())
    }

    fn key(&self, (topic, partition, producer_id): &Place) -> Key {
        let (group, topic) = (self.group.clone(), topic.clone());
        Key::PendingOffset { group, topic, partition: *partition, producer_id: *producer_id }
    }
}
