//! Places in a topic, as people name them.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use spool_client::{Cluster, Position, Topic};
use spool_text::output::note;
use spool_text::units::parse_duration_with_unit;

/// A smaller number is more likely seconds, or a duration without its unit, than milliseconds before 1973.
const MIN_EPOCH_MS: i64 = 100_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Place {
    At(Position),
    Offset(i64),
}

impl Place {
    /// Reads the mutually exclusive options that name a place. With none of them, it is the end.
    pub fn from_options(beginning: bool, offset: Option<i64>, time: Option<i64>) -> Self {
        let position = time.map_or(if beginning { Position::Earliest } else { Position::Latest }, Position::Time);
        offset.map_or(Self::At(position), Self::Offset)
    }

    /// The place's offset in each partition. One that a partition does not have becomes the nearest that it has.
    pub fn resolve(self, cluster: &mut Cluster, topic: &str, partitions: &[i32]) -> Result<BTreeMap<i32, i64>> {
        let mut list = |position| cluster.list_offsets(topic, partitions.iter().copied(), position);
        let wanted = match self {
            Self::At(position) => return Ok(list(position)?),
            Self::Offset(offset) => offset,
        };
        let nearest = |((partition, start), (_, end)): ((i32, i64), (i32, i64))| {
            let offset = wanted.max(start).min(end);
            if offset != wanted {
                let edge = if wanted > end { "ends" } else { "starts" };
                note(format_args!("Partition {partition} of {topic} {edge} at {offset}; using that, not {wanted}."));
            }
            (partition, offset)
        };
        Ok(list(Position::Earliest)?.into_iter().zip(list(Position::Latest)?).map(nearest).collect())
    }
}

/// The partitions that the user named, or all if none.
pub fn choose_partitions(topic: &Topic, named: &[i32]) -> Result<Vec<i32>> {
    let all = topic.partition_numbers();
    if let Some(missing) = named.iter().find(|partition| !all.contains(partition)) {
        bail!("the topic {:?} has no partition {missing}; choose from 0 to {}", topic.name, all.end - 1);
    }
    Ok(all.filter(|partition| named.is_empty() || named.contains(partition)).collect())
}

/// Reads a time as milliseconds since the Unix epoch.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let text = text.trim();
    if let Some(ago) = parse_duration_with_unit(text.trim_end_matches(" ago")) {
        return Ok(Utc::now().timestamp_millis().saturating_sub(ago.as_millis().try_into().unwrap_or(i64::MAX)));
    }
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Ok(time.timestamp_millis());
    }
    let spaced = text.replacen('T', " ", 1);
    let local = NaiveDateTime::parse_from_str(&spaced, "%F %T%.f")
        .or_else(|_| NaiveDateTime::parse_from_str(&spaced, "%F %R"))
        .or_else(|_| NaiveDate::parse_from_str(text, "%F").map(|date| date.and_time(NaiveTime::MIN)));
    if let Ok(local) = local {
        let time = local.and_local_timezone(Local).single();
        return time
            .map(|time| time.timestamp_millis())
            .ok_or("the clocks change then; add a zone such as +01:00".into());
    }
    text.parse().ok().filter(|epoch_ms| *epoch_ms >= MIN_EPOCH_MS).ok_or_else(|| {
        "use an age (90s, 15m, 2h, 7d), a local time (2030-01-31 or '2030-01-31 14:00'), \
         a time with a zone (2030-01-31T14:00:00Z), or milliseconds since 1970"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_absolute_or_an_age() {
        assert_eq!(parse_time("2001-09-09T03:46:40.5+02:00"), Ok(1_000_000_000_500));
        assert_eq!(parse_time(" 1000000000500 "), Ok(1_000_000_000_500));
        assert_eq!(parse_time("2030-01-15 00:01").unwrap() - parse_time("2030-01-15").unwrap(), 60_000);
        assert_eq!(parse_time("2030-01-15T08:00:00"), parse_time("2030-01-15 08:00"));

        let before = Utc::now().timestamp_millis();
        let then = parse_time("1.5h ago").unwrap() + 5_400_000;
        assert!((before..=Utc::now().timestamp_millis()).contains(&then));
    }

    #[test]
    fn an_ambiguous_time_is_refused() {
        for text in ["15", "1700000000", "01/02/2030", "-5m", "soon", ""] {
            assert!(parse_time(text).unwrap_err().contains("15m"), "{text}");
        }
    }
}
