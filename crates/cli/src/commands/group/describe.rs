//! `spool group describe`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use anyhow::{Context, Result};
use serde::Serialize;
use spool_client::{ClientError, Cluster, GroupDescription, Position};
use spool_text::output::{Table, counted, or_dash, printable};

#[derive(Serialize)]
pub struct Description {
    name: String,
    #[serde(flatten)]
    membership: GroupDescription,
    lag: i64,
    partitions: Vec<Progress>,
}

/// A partition that the group owns or has an offset for.
#[derive(Serialize)]
struct Progress {
    topic: String,
    partition: i32,
    committed_offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
    /// A member's id.
    owner: Option<String>,
}

pub fn describe(cluster: &mut Cluster, group: &str) -> Result<Description> {
    let membership = cluster
        .describe_group(group)?
        .with_context(|| format!("the group {group:?} does not exist\nSee `spool group list`."))?;
    let committed = cluster.committed_offsets(group)?;
    let mut owners = BTreeMap::<&String, BTreeMap<i32, &String>>::new();
    for member in &membership.members {
        for (topic, partitions) in &member.assignment {
            owners.entry(topic).or_default().extend(partitions.iter().map(|partition| (*partition, &member.id)));
        }
    }

    let mut partitions = Vec::new();
    for topic in committed.keys().chain(owners.keys().copied()).collect::<BTreeSet<_>>() {
        let committed = committed.get(topic).cloned().unwrap_or_default();
        let owners = owners.get(topic).cloned().unwrap_or_default();
        let ends = match cluster.topic(topic) {
            Err(ClientError::UnknownTopic(_)) => BTreeMap::new(),
            known => cluster.list_offsets(topic, known?.led_partitions(), Position::Latest)?,
        };
        for partition in committed.keys().chain(owners.keys()).collect::<BTreeSet<_>>() {
            let (committed_offset, end_offset) = (committed.get(partition).copied(), ends.get(partition).copied());
            partitions.push(Progress {
                topic: topic.clone(),
                partition: *partition,
                committed_offset,
                end_offset,
                lag: end_offset.zip(committed_offset).map(|(end, committed)| (end - committed).max(0)),
                owner: owners.get(partition).map(|owner| owner.to_string()),
            });
        }
    }
    let lag = partitions.iter().filter_map(|progress| progress.lag).sum();
    Ok(Description { name: group.to_owned(), membership, lag, partitions })
}

impl Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GroupDescription { state, protocol, members } = &self.membership;
        let (name, size) = (printable(&self.name), counted(members.len(), "member"));
        writeln!(f, "Group {name}: {state}, {protocol} protocol, {size}, lag {}\n", self.lag)?;
        if !members.is_empty() {
            let rows = members.iter().map(|member| {
                let owned: usize = member.assignment.values().map(Vec::len).sum();
                [member.id.clone(), member.client_id.clone(), member.host.clone(), owned.to_string()]
            });
            writeln!(f, "{}", Table::new(["MEMBER", "CLIENT", "HOST", ">PARTITIONS"], rows))?;
        }
        let rows = self.partitions.iter().map(|progress| {
            [
                progress.topic.clone(),
                progress.partition.to_string(),
                or_dash(progress.committed_offset),
                or_dash(progress.end_offset),
                or_dash(progress.lag),
                or_dash(progress.owner.as_ref()),
            ]
        });
        Table::new(["TOPIC", ">PARTITION", ">COMMITTED", ">END", ">LAG", "OWNER"], rows).fmt(f)
    }
}
