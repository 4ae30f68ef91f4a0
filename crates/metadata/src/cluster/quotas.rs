//! Client quotas: whom they are set for, and which of them applies to a client.

use std::collections::BTreeMap;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::acls::{MAX_TEXT_BYTES, invalid};
use super::{Draft, Record, Refusal};

pub const USER_ENTITY: &str = "user";
pub const CLIENT_ENTITY: &str = "client-id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaKey {
    Produce,
    Fetch,
}

impl QuotaKey {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// What an entity says about the user, or about the client id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaName {
    /// Not named: all users, or all client ids, share the quota.
    #[default]
    Absent,
    /// Each user, or each client id, gets a quota of its own.
    Default,
    Named(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: QuotaName,
    pub client_id: QuotaName,
}

impl QuotaEntity {
    /// From the wire's pairs of a type and a name, in which no name means the default.
    pub fn from_parts<'a>(parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Result<Self, Refusal> {
        let mut entity = Self::default();
        for (kind, name) in parts {
            let part = match kind {
                USER_ENTITY => &mut entity.user,
                CLIENT_ENTITY => &mut entity.client_id,
                _ => return Err(invalid(format!("Spool has quotas by user and client-id, but not by {kind:.100}"))),
            };
            if *part != QuotaName::Absent {
                return Err(invalid(format!("The entity names {kind} twice")));
            } else if name.is_some_and(|name| !(1..=MAX_TEXT_BYTES).contains(&name.len())) {
                return Err(invalid(format!("The name of a {kind} must have 1 to {MAX_TEXT_BYTES} bytes")));
            }
            *part = name.map_or(QuotaName::Default, |name| QuotaName::Named(name.into()));
        }
        if entity == Self::default() { Err(invalid("Invalid empty client quota entity")) } else { Ok(entity) }
    }

    pub fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        [(USER_ENTITY, &self.user), (CLIENT_ENTITY, &self.client_id)].into_iter().filter_map(
            |(kind, name)| match name {
                QuotaName::Absent => None,
                QuotaName::Default => Some((kind, None)),
                QuotaName::Named(name) => Some((kind, Some(name.as_str()))),
            },
        )
    }
}

/// Bytes per second on each broker. Never zero.
pub type Rates = BTreeMap<QuotaKey, u64>;

/// A quota in force. Clients whose `Quota` values are equal share one rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota<'a> {
    pub key: QuotaKey,
    pub user: Option<&'a str>,
    pub client_id: Option<&'a str>,
    pub bytes_per_second: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(OrdMap<QuotaEntity, Rates>);

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, &Rates)> {
        self.0.iter()
    }

    pub(super) fn of(&self, entity: &QuotaEntity) -> Option<&Rates> {
        self.0.get(entity)
    }

    /// The most specific quota, in Kafka's order: the user counts before the client id, and a name before a default.
    pub fn in_force<'a>(&self, key: QuotaKey, user: &'a str, client_id: &'a str) -> Option<Quota<'a>> {
        let choices = |name: &'a str| {
            [(QuotaName::Named(name.into()), Some(name)), (QuotaName::Default, Some(name)), (QuotaName::Absent, None)]
        };
        choices(user).into_iter().find_map(|(user_part, user)| {
            choices(client_id).into_iter().find_map(|(client_part, client_id)| {
                let rates = self.0.get(&QuotaEntity { user: user_part.clone(), client_id: client_part })?;
                Some(Quota { key, user, client_id, bytes_per_second: *rates.get(&key)? })
            })
        })
    }

    pub(super) fn to_records(&self) -> impl Iterator<Item = Record> {
        self.iter().map(|(entity, rates)| Record::SetQuotas { entity: entity.clone(), rates: rates.clone() })
    }

    pub fn set(&mut self, entity: QuotaEntity, rates: Rates) {
        if rates.is_empty() {
            self.0.remove(&entity);
        } else {
            self.0.insert(entity, rates);
        }
    }
}

impl Draft<'_> {
    /// `None` removes a quota.
    pub fn alter_quotas(
        &mut self,
        entity: QuotaEntity,
        edits: &BTreeMap<QuotaKey, Option<u64>>,
    ) -> Result<(), Refusal> {
        let before = self.image().quotas.of(&entity).cloned().unwrap_or_default();
        let rate = |key| Some((key, *edits.get(&key).unwrap_or(&before.get(&key).copied()).as_ref()?));
        let rates: Rates = QuotaKey::ALL.into_iter().filter_map(rate).collect();
        if rates == before { Ok(()) } else { self.push_if_room(Record::SetQuotas { entity, rates }) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotas_take_over_from_each_other_in_kafkas_order() {
        let (alice, app) = ((USER_ENTITY, Some("alice")), (CLIENT_ENTITY, Some("app")));
        let (any_user, any_client) = ((USER_ENTITY, None), (CLIENT_ENTITY, None));
        let (by_pair, by_user, by_client) = ((Some("alice"), Some("app")), (Some("alice"), None), (None, Some("app")));
        let from_weakest = [
            (vec![any_client], by_client),
            (vec![app], by_client),
            (vec![any_user], by_user),
            (vec![any_user, any_client], by_pair),
            (vec![any_user, app], by_pair),
            (vec![alice], by_user),
            (vec![alice, any_client], by_pair),
            (vec![alice, app], by_pair),
        ];
        let mut quotas = Quotas::default();
        for ((parts, (user, client_id)), bytes_per_second) in from_weakest.into_iter().zip(1..) {
            let key = QuotaKey::Fetch;
            quotas.set(QuotaEntity::from_parts(parts).unwrap(), [(key, bytes_per_second)].into());
            assert_eq!(quotas.in_force(key, "alice", "app"), Some(Quota { key, user, client_id, bytes_per_second }));
        }
        assert_eq!(quotas.in_force(QuotaKey::Fetch, "bob", "other").unwrap().bytes_per_second, 4);
        assert_eq!(quotas.in_force(QuotaKey::Produce, "alice", "app"), None);
    }
}
