//! The text of `spool group describe`.

use std::fmt::{self, Display};

use spool_client::GroupDescription;
use spool_text::output::{Table, counted, joined, or_dash, printable};
use spool_text::units::format_age;

use super::lag::{Cause, Group};

impl Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GroupDescription { state, protocol, members } = &self.membership;
        let (name, size) = (printable(&self.name), counted(members.len(), "member"));
        let age = |millis: Option<i64>| millis.filter(|&it| it > 0).map(|it| format_age(it as u64));
        let behind = age(self.lag_ms).map(|age| format!(", {age} behind")).unwrap_or_default();
        writeln!(f, "Group {name}: {state}, {protocol} protocol, {size}, lag {}{behind}\n", self.lag)?;
        if !self.causes.is_empty() {
            self.causes.iter().try_for_each(|cause| writeln!(f, "Cause: {cause}. {}", advice(cause)))?;
            writeln!(f)?;
        }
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
                if progress.owners > 1 { counted(progress.owners, "member") } else { or_dash(progress.owner.as_ref()) },
                or_dash(age(progress.lag_ms)),
                joined(&progress.causes, "; "),
            ]
        });
        Table::new(["TOPIC", ">PARTITION", ">COMMITTED", ">END", ">LAG", "OWNER", ">BEHIND", "CAUSE"], rows).fmt(f)
    }
}

pub fn advice(cause: &Cause) -> &'static str {
    match cause {
        Cause::Deleted { .. } => {
            "A consumer group goes on as auto.offset.reset says, and a share group at the log's start."
        }
        Cause::NoLeader => "Nobody can read the partition until one of its in-sync replicas is back.",
        Cause::OpenTransaction { .. } => "A read_committed consumer waits until it commits, aborts or times out.",
        Cause::NoMember => "No consumer in the group owns these partitions.",
    }
}
