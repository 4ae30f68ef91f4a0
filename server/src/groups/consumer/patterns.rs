//! Subscriptions by regular expression.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use regex_lite::{Regex, RegexBuilder};

use crate::groups::turn::{Catalog, Refusal};

/// Both limits bound the time that a change of topics takes on the shard.
const MAX_PATTERNS: usize = 64;
const MAX_COMPILED_BYTES: usize = 128 << 10;

/// The topics that match each of a group's patterns. Members mostly share one, so it is matched once.
#[derive(Default)]
pub(super) struct Patterns(BTreeMap<String, Vec<String>>);

impl Patterns {
    pub fn add(&mut self, pattern: &str, catalog: &Catalog) -> Result<(), Refusal> {
        if self.0.contains_key(pattern) {
            return Ok(());
        }
        if self.0.len() >= MAX_PATTERNS {
            let message = format!("A group may use at most {MAX_PATTERNS} different regular expressions.");
            return Err(Refusal::new(ResponseError::InvalidRegularExpression, message));
        }
        let regex = whole_name_pattern(pattern).map_err(|error| {
            let message = format!("SubscribedTopicRegex `{pattern:.200}` is not a valid regular expression: {error}.");
            Refusal::new(ResponseError::InvalidRegularExpression, message)
        })?;
        self.0.insert(pattern.to_owned(), catalog.keys().filter(|name| regex.is_match(name)).cloned().collect());
        Ok(())
    }

    pub fn keep_only(&mut self, used: &BTreeSet<&str>) {
        self.0.retain(|pattern, _| used.contains(pattern.as_str()));
    }

    pub fn matches(&self, pattern: &str) -> &[String] {
        self.0.get(pattern).map_or(&[], Vec::as_slice)
    }

    pub fn bytes(&self) -> usize {
        self.0.values().flatten().map(|name| size_of::<String>() + name.len()).sum()
    }
}

/// As in Kafka, a pattern must match the whole name.
pub(crate) fn whole_name_pattern(pattern: &str) -> Result<Regex, regex_lite::Error> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first, because the wrapping would make `a)(b` valid.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}
