//! The rules for changing the settings of a topic or a broker.

use kafka_protocol::ResponseError;
use spool_config::{TOPIC_KEYS, TopicKey, list_items, nearest};

use super::draft::{Draft, Refusal};
use super::image::Configs;
use super::record::{ConfigOwner, Record};
use super::topic_config::{MIN_ISR, UNCLEAN_ELECTION};

/// The longest string that old versions of DescribeConfigs can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// What to do to one setting.
#[derive(Clone, Debug)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    /// Adds items to a list.
    Append(String),
    Subtract(String),
}

#[derive(Clone, Debug)]
pub struct ConfigChange {
    /// Whether settings that `edits` leaves out return to their defaults.
    pub replace_all: bool,
    pub edits: Vec<(String, ConfigEdit)>,
}

impl Draft<'_> {
    /// Makes all of the edits or none.
    pub fn alter_configs(&mut self, owner: ConfigOwner, change: ConfigChange) -> Result<(), Refusal> {
        let mut configs = if change.replace_all { Configs::new() } else { self.image().configs(owner).clone() };
        for (name, edit) in change.edits {
            let value = match edit {
                ConfigEdit::Delete => {
                    configs.remove(&name);
                    continue;
                }
                ConfigEdit::Set(value) => value,
                ConfigEdit::Append(added) => {
                    let current = self.current_list(owner, &name, &configs, "APPEND")?;
                    let mut items: Vec<_> = list_items(&current).collect();
                    items.extend(list_items(bounded(&name, &added)?).filter(|item| !has_item(&current, item)));
                    items.join(",")
                }
                ConfigEdit::Subtract(removed) => {
                    let current = self.current_list(owner, &name, &configs, "SUBTRACT")?;
                    let removed = bounded(&name, &removed)?;
                    list_items(&current).filter(|item| !has_item(removed, item)).collect::<Vec<_>>().join(",")
                }
            };
            let value = checked_value(key_for(owner, &name)?, &name, &value, owner)?;
            configs.insert(name, value);
        }
        if matches!(owner, ConfigOwner::Topic(_)) {
            self.check_compaction_lags(&configs)?;
        }
        if configs != *self.image().configs(owner) {
            let differs = |name| configs.get(name) != self.image().configs(owner).get(name);
            let bears_on_leaders = differs(MIN_ISR) || differs(UNCLEAN_ELECTION);
            self.push_if_room(Record::SetConfigs { owner, configs })?;
            if bears_on_leaders {
                self.revise_for_settings(owner);
            }
        }
        Ok(())
    }

    pub(super) fn checked_topic_configs(&self, given: Vec<(String, Option<String>)>) -> Result<Configs, Refusal> {
        let owner = ConfigOwner::Topic(uuid::Uuid::nil());
        let mut configs = Configs::new();
        for (name, value) in given {
            let value =
                value.ok_or_else(|| invalid(format!("Null value not supported for topic configs: {name:.300}")))?;
            let value = checked_value(key_for(owner, &name)?, &name, &value, owner)?;
            configs.insert(name, value);
        }
        self.check_compaction_lags(&configs)?;
        Ok(configs)
    }

    /// The list in force, so that adding to a default keeps the default's items.
    fn current_list(&self, owner: ConfigOwner, name: &str, configs: &Configs, verb: &str) -> Result<String, Refusal> {
        let key = key_for(owner, name)?;
        if !key.kind.is_list() {
            return Err(invalid(format!("Can't {verb} to key {name} because its type is not LIST.")));
        }
        let inherited = || self.image().config_layers(key, &Configs::new(), self.settings)[0].value.to_owned();
        Ok(configs.get(name).cloned().unwrap_or_else(inherited))
    }

    fn check_compaction_lags(&self, configs: &Configs) -> Result<(), Refusal> {
        let config = self.image().resolve(configs, self.settings);
        let (min, max) = (config.min_compaction_lag_ms, config.max_compaction_lag_ms);
        if min > max {
            return Err(invalid(format!(
                "conflict topic config setting min.compaction.lag.ms ({min}) > max.compaction.lag.ms ({max})"
            )));
        }
        Ok(())
    }
}

fn key_for(owner: ConfigOwner, name: &str) -> Result<&'static TopicKey, Refusal> {
    if matches!(owner, ConfigOwner::Topic(_)) {
        return TopicKey::named(name).ok_or_else(|| {
            let meant = nearest(name, TOPIC_KEYS.iter().map(|key| key.name));
            let hint = meant.map(|meant| format!(". Did you mean {meant}?")).unwrap_or_default();
            invalid(format!("Unknown topic config name: {name:.300}{hint}"))
        });
    }
    TopicKey::with_broker_name(name).ok_or_else(|| {
        let message = format!(
            "Cannot update these configs dynamically: [{name:.300}]. Only the defaults for topics, such as \
             log.retention.ms, can change while the broker runs."
        );
        Refusal::new(ResponseError::InvalidRequest, message)
    })
}

fn checked_value(key: &TopicKey, name: &str, value: &str, owner: ConfigOwner) -> Result<String, Refusal> {
    key.check(name, bounded(name, value)?).map_err(|message| match owner {
        ConfigOwner::Topic(_) => invalid(message),
        ConfigOwner::Broker(_) | ConfigOwner::Cluster => Refusal::new(ResponseError::InvalidRequest, message),
    })
}

fn bounded<'a>(name: &str, value: &'a str) -> Result<&'a str, Refusal> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(invalid(format!("The value of {name} is longer than {MAX_VALUE_BYTES} bytes.")));
    }
    Ok(value)
}

fn has_item(list: &str, item: &str) -> bool {
    list_items(list).any(|other| other == item)
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, message)
}
