//! An ordered map whose copies share what neither has changed, so that a change of metadata does not cost a visit to
//! every topic.

use std::borrow::Borrow;
use std::sync::Arc;

/// A chunk with more entries is split.
const CHUNK_ENTRIES: usize = 128;

#[derive(Clone, Debug)]
pub struct SharedMap<K, V> {
    /// In order of their keys. None is empty.
    chunks: Vec<Arc<Vec<(K, V)>>>,
}

impl<K, V> SharedMap<K, V> {
    pub const fn new() -> Self {
        Self { chunks: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.chunks.iter().flat_map(|chunk| chunk.iter()).map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<K: Ord + Clone, V: Clone> SharedMap<K, V> {
    /// The chunk for `key`, and its place there as a binary search gives it.
    fn locate<Q: Ord + ?Sized>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        K: Borrow<Q>,
    {
        let Some(later) = self.chunks.get(1..) else { return (0, Err(0)) };
        let nth = later.partition_point(|chunk| chunk[0].0.borrow() <= key);
        (nth, self.chunks[nth].binary_search_by(|(found, _)| found.borrow().cmp(key)))
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (nth, place) = self.locate(key);
        place.ok().map(|at| &self.chunks[nth][at].1)
    }

    /// In order, from `first` on.
    pub fn values_from<Q: Ord + ?Sized>(&self, first: &Q) -> impl Iterator<Item = &V> + use<'_, K, V, Q>
    where
        K: Borrow<Q>,
    {
        let (nth, Ok(at) | Err(at)) = self.locate(first);
        self.chunks[nth..].iter().flat_map(|chunk| chunk.iter()).skip(at).map(|(_, value)| value)
    }

    /// The last entry before `end`, or at it if `is_included`.
    pub fn last_until<Q: Ord + ?Sized>(&self, end: &Q, is_included: bool) -> Option<&(K, V)>
    where
        K: Borrow<Q>,
    {
        match self.locate(end) {
            (nth, Ok(at)) if is_included => Some(&self.chunks[nth][at]),
            (nth, Ok(0) | Err(0)) => self.chunks[..nth].last()?.last(),
            (nth, Ok(at) | Err(at)) => Some(&self.chunks[nth][at - 1]),
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if self.is_empty() {
            self.chunks.push(Arc::new(vec![(key, value)]));
            return None;
        }
        let (nth, place) = self.locate(&key);
        let chunk = Arc::make_mut(&mut self.chunks[nth]);
        match place {
            Ok(at) => return Some(std::mem::replace(&mut chunk[at].1, value)),
            Err(at) => chunk.insert(at, (key, value)),
        }
        if chunk.len() > CHUNK_ENTRIES {
            let upper = chunk.split_off(CHUNK_ENTRIES / 2);
            chunk.shrink_to_fit();
            self.chunks.insert(nth + 1, Arc::new(upper));
        }
        None
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (nth, Ok(at)) = self.locate(key) else { return None };
        let (_, value) = Arc::make_mut(&mut self.chunks[nth]).remove(at);
        if self.chunks[nth].is_empty() {
            self.chunks.remove(nth);
        }
        Some(value)
    }

    /// In order, every value that `other` lacks or has changed, among a few more that it has too.
    pub fn values_apart_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a V> {
        let mut theirs = other.chunks.iter().peekable();
        let own = self.chunks.iter().filter(move |chunk| {
            while theirs.next_if(|next| !Arc::ptr_eq(next, chunk) && next[0].0 < chunk[0].0).is_some() {}
            theirs.next_if(|next| Arc::ptr_eq(next, chunk)).is_none()
        });
        own.flat_map(|chunk| chunk.iter()).map(|(_, value)| value)
    }
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: PartialEq, V: PartialEq> PartialEq for SharedMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: Eq, V: Eq> Eq for SharedMap<K, V> {}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_shared_map_acts_as_an_ordered_one_and_finds_a_change_among_few_values() {
        let (mut rng, mut map, mut model) = (fastrand::Rng::with_seed(1), SharedMap::new(), BTreeMap::new());
        for step in 0..12_000 {
            // It grows to many chunks, and then loses them all from the front.
            let (before, grows) = (map.clone(), step < 9000);
            let key = if grows { rng.u32(..3000) } else { step - 9000 };
            if grows && rng.u8(..4) > 0 {
                assert_eq!(map.insert(key, step), model.insert(key, step));
                assert!(map.values_apart_from(&before).any(|&value| value == step));
                assert_ne!(before.get(&key), Some(&step));
            } else {
                let removed = map.remove(&key);
                assert_eq!(removed, model.remove(&key));
                assert!(removed.is_none_or(|old| before.values_apart_from(&map).any(|&value| value == old)));
            }
            assert!(map.values_apart_from(&before).count() <= CHUNK_ENTRIES + 1);
            assert!(map.values_from(&key).take(3).eq(model.range(key..).map(|(_, value)| value).take(3)));
            let below = model.range(..key).next_back().map(|(&key, &value)| (key, value));
            assert_eq!(map.last_until(&key, false).copied(), below);
            assert_eq!(map.last_until(&key, true).copied(), model.get(&key).map(|&value| (key, value)).or(below));
            assert!(step % 500 != 0 || map.iter().eq(&model));
        }
        assert!(map.is_empty());
    }
}
