//! The stored form of coordinators' records: keyed values, built from a few kinds of field.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use uuid::Uuid;

/// The longest string that a record holds. Requests are checked against it before anything is stored.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// Room for most keys and values, so that encoding one allocates once.
pub const USUAL_BYTES: usize = 96;

/// An encoded record. One without a value is a tombstone.
#[derive(Clone, Debug)]
pub struct Record {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// The newest value of each key: what a partition's log amounts to, however much of it has been compacted.
#[derive(Default)]
pub struct Latest(BTreeMap<Vec<u8>, Vec<u8>>);

impl Latest {
    pub fn apply(&mut self, record: Record) {
        match record.value {
            Some(value) => self.0.insert(record.key, value),
            None => self.0.remove(&record.key),
        };
    }

    /// In order of the keys, which start with their kind.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(key, value)| (key.as_slice(), value.as_slice()))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("a record has a key of kind {0}, which this version of Spool does not know")]
    KeyKind(i16),
    #[error("a record has a value of version {0}, which this version of Spool does not know")]
    ValueVersion(i16),
    #[error("a record is malformed")]
    Malformed,
}

impl Unreadable {
    /// Skips a malformed record, which loses only that record. A record from a newer release stops the load instead,
    /// since skipping all of its kind would lose too much.
    pub fn skip_if_malformed(self, key: &[u8]) -> Result<(), Self> {
        if self != Self::Malformed {
            return Err(self);
        }
        tracing::error!(
            "leaving out a coordinator's record that is malformed, with the key {:.300}",
            key.escape_ascii().to_string()
        );
        Ok(())
    }
}

/// A whole record value, stored behind its version.
pub trait Value: Field {
    const VERSION: i16;
}

pub fn encode<V: Value>(value: &V) -> Vec<u8> {
    let mut out = Vec::with_capacity(USUAL_BYTES);
    V::VERSION.put(&mut out);
    value.put(&mut out);
    out
}

pub fn decode<V: Value>(mut bytes: &[u8]) -> Result<V, Unreadable> {
    match take(&mut bytes)? {
        version if version == V::VERSION => take(&mut bytes),
        version => Err(Unreadable::ValueVersion(version)),
    }
}

/// A key that has been read, with the bytes after it. With any left, two records could pass for one.
pub fn whole_key<K>(key: K, rest: &[u8]) -> Result<K, Unreadable> {
    if rest.is_empty() { Ok(key) } else { Err(Unreadable::Malformed) }
}

/// Something with a stored form.
pub trait Field {
    fn put(&self, out: &mut Vec<u8>);

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable>
    where
        Self: Sized;
}

pub fn take<F: Field>(input: &mut &[u8]) -> Result<F, Unreadable> {
    F::take(input)
}

/// Stores a struct as the listed fields, in that order. Any others are taken from `..REST` on loading.
macro_rules! stored_as {
    ($name:ty { $($field:ident),+ $(,)? } $(..$rest:expr)?) => {
        impl $crate::codec::Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::codec::Field::put(&self.$field, out);)+
            }

            fn take(input: &mut &[u8]) -> Result<Self, $crate::codec::Unreadable> {
                Ok(Self { $($field: $crate::codec::take(input)?,)+ $(..$rest)? })
            }
        }
    };
}
pub(crate) use stored_as;

fn take_bytes<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], Unreadable> {
    input.split_off(..count).ok_or(Unreadable::Malformed)
}

macro_rules! big_endian {
    ($($number:ty),+) => {$(
        impl Field for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }

            fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
                let (head, rest) = input.split_first_chunk().ok_or(Unreadable::Malformed)?;
                *input = rest;
                Ok(Self::from_be_bytes(*head))
            }
        }
    )+};
}
big_endian!(u8, i16, i32, u32, i64, u128);

fn put_count(count: usize, out: &mut Vec<u8>) {
    u32::try_from(count).expect("requests are far smaller than 4 GiB").put(out);
}

impl Field for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        Ok(u8::take(input)? != 0)
    }
}

impl Field for Uuid {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_u128().put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        take(input).map(Self::from_u128)
    }
}

pub fn put_text(text: &str, out: &mut Vec<u8>) {
    i16::try_from(text.len()).expect("strings are checked against MAX_STRING_BYTES").put(out);
    out.extend_from_slice(text.as_bytes());
}

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_text(self, out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        let length = usize::try_from(i16::take(input)?).map_err(|_| Unreadable::Malformed)?;
        str::from_utf8(take_bytes(input, length)?).map(str::to_owned).map_err(|_| Unreadable::Malformed)
    }
}

impl Field for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        out.extend_from_slice(self);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        let length = u32::take(input)? as usize;
        take_bytes(input, length).map(Self::copy_from_slice)
    }
}

impl<F: Field> Field for Option<F> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|field| field.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        bool::take(input)?.then(|| take(input)).transpose()
    }
}

/// The count is not trusted: the collection grows only as items are really found.
fn take_items<F: Field, C: FromIterator<F>>(input: &mut &[u8]) -> Result<C, Unreadable> {
    (0..u32::take(input)?).map(|_| take(input)).collect()
}

macro_rules! counted {
    ($($collection:ident: $($bound:ident)?),+) => {$(
        impl<F: Field $(+ $bound)?> Field for $collection<F> {
            fn put(&self, out: &mut Vec<u8>) {
                put_count(self.len(), out);
                self.iter().for_each(|item| item.put(out));
            }

            fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
                take_items(input)
            }
        }
    )+};
}
counted!(Vec:, BTreeSet: Ord);

impl<K: Field + Ord, V: Field> Field for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        (0..u32::take(input)?).map(|_| Ok((take(input)?, take(input)?))).collect()
    }
}
