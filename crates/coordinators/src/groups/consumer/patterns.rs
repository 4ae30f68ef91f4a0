//! Subscriptions by regular expression.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use regex_lite::{Regex, RegexBuilder};

use super::member::NAME_BYTES;
use crate::groups::turn::{Catalog, Refusal};

/// Both limits bound the time that a change of topics takes on the shard.
const MAX_PATTERNS: usize = 64;
const MAX_COMPILED_BYTES: usize = 128 << 10;

/// The topics that match each of a group's patterns. Members mostly share one, so it is matched once.
#[derive(Default)]
pub(super) struct Patterns(BTreeMap<String, BTreeSet<String>>);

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

    /// Looks again at the topics with these names only.
    pub fn rematch(&mut self, changed: &[&str], catalog: &Catalog) {
        for (pattern, matches) in &mut self.0 {
            let regex = whole_name_pattern(pattern).expect("it compiled when it was added");
            for &name in changed {
                if catalog.contains_key(name) && regex.is_match(name) {
                    matches.insert(name.to_owned());
                } else {
                    matches.remove(name);
                }
            }
        }
    }

    pub fn keep_only(&mut self, used: &BTreeSet<&str>) {
        self.0.retain(|pattern, _| used.contains(pattern.as_str()));
    }

    pub fn matches(&self, pattern: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.0.get(pattern).into_iter().flatten()
    }

    pub fn bytes(&self) -> usize {
        self.0.values().flatten().map(|name| NAME_BYTES + name.len()).sum()
    }
}

/// As in Kafka, a pattern must match the whole name.
pub fn whole_name_pattern(pattern: &str) -> Result<Regex, regex_lite::Error> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    // Compile the bare pattern first, because the wrapping would make `a)(b` valid.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}
