//! The levels of the broker's loggers, which AlterConfigs may change until the process ends.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Registry, reload};

pub const ROOT: &str = "root";
/// Each takes the level of the nearest one whose name it starts with, or else the root's. They are module paths with
/// dots, since `kafka-configs.sh` refuses a colon in a key.
pub const LOGGERS: [&str; 13] = [
    ROOT,
    "spool.api",
    "spool.api.authorization",
    "spool.coordinator",
    "spool.mirror",
    "spool.network",
    "spool.node",
    "spool.remote",
    "spool.replica",
    "spool_coordinators",
    "spool_engine",
    "spool_metadata",
    "spool_quorum",
];

struct Levels {
    /// The root is always here.
    set: BTreeMap<&'static str, LevelFilter>,
    filter: reload::Handle<Targets, Registry>,
}

static LEVELS: Mutex<Option<Levels>> = Mutex::new(None);

fn levels() -> MutexGuard<'static, Option<Levels>> {
    LEVELS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn targets(set: &BTreeMap<&'static str, LevelFilter>) -> Targets {
    // Libraries narrate their routine work as `info`.
    let for_libraries = if set[ROOT] > LevelFilter::INFO { LevelFilter::INFO } else { LevelFilter::ERROR };
    let own =
        set.iter().map(|(&name, &level)| (if name == ROOT { "spool".into() } else { name.replace('.', "::") }, level));
    Targets::new().with_targets(own).with_default(for_libraries)
}

pub fn filter(root: LevelFilter) -> reload::Layer<Targets, Registry> {
    let set = BTreeMap::from([(ROOT, root)]);
    let (layer, filter) = reload::Layer::new(targets(&set));
    *levels() = Some(Levels { set, filter });
    layer
}

/// Takes Kafka's names too.
pub fn parse(level: &str) -> Option<LevelFilter> {
    let level = level.trim().to_ascii_lowercase().replace("fatal", "error");
    level.parse().ok().filter(|_| level.starts_with(char::is_alphabetic))
}

pub fn in_force(logger: &str) -> LevelFilter {
    let nearest = |it: &Levels| {
        let own = it.set.iter().rfind(|(name, _)| **name == logger || logger.starts_with(&format!("{name}.")));
        own.map_or(it.set[ROOT], |(_, level)| *level)
    };
    levels().as_ref().map_or(LevelFilter::OFF, nearest)
}

/// With `None`, a logger other than the root inherits its level again.
pub fn change(logger: &'static str, level: Option<LevelFilter>) {
    let Some(Levels { set, filter }) = &mut *levels() else { return };
    match level {
        Some(level) => set.insert(logger, level),
        None => set.remove(logger),
    };
    // This fails only if a program that embeds the broker does its own logging.
    let _ = filter.reload(targets(set));
}
