//! Says where the damage is, and what its repair costs.

use std::fmt;

use serde::Serialize;
use spool_engine::{Cost, Damage, Verdict};
use spool_quorum::offline::{Flaw, Remedy};
use spool_text::output::{counted, printable};

use super::Node;

#[derive(Serialize)]
pub(super) struct Report {
    intact_batches: u64,
    damage: Vec<Finding>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    file: String,
    position: u64,
    reason: String,
    repair: String,
    #[serde(skip)]
    costs_records: bool,
}

impl Report {
    pub fn new(node: &Node, verdicts: &[Verdict]) -> Self {
        let in_logs = verdicts.iter().flat_map(Verdict::damage).map(|damage| Finding::in_log(node, damage));
        Self {
            intact_batches: verdicts.iter().map(Verdict::intact_batches).sum(),
            damage: node.control.flaws.iter().map(Finding::in_metadata).chain(in_logs).collect(),
        }
    }

    pub fn is_clean(&self) -> bool {
        self.damage.is_empty()
    }

    pub fn costs_records(&self) -> bool {
        self.damage.iter().any(|finding| finding.costs_records)
    }
}

impl Finding {
    pub fn in_log(node: &Node, damage: &Damage) -> Self {
        let partition = damage.partition.map(|id| node.partition_name(id)).unwrap_or_default();
        let loss = match &damage.cost {
            Cost::Nothing => None,
            Cost::Offsets(lost) if lost.is_empty() => None,
            Cost::Offsets(lost) => Some(format!("offsets {} to {} of {partition}", lost.start, lost.end.0 - 1)),
            Cost::OffsetsFrom(first) => Some(format!("any records of {partition} from offset {first} on")),
            Cost::Commits => Some("the records there that had not reached their segments".to_owned()),
            Cost::Checkpoint => Some("the checkpoint, and rebuilds its logs. Removed records may come back".to_owned()),
        };
        let is_of_many = matches!(damage.cost, Cost::Commits | Cost::Checkpoint);
        let which = damage.partition.filter(|_| is_of_many).map(|_| format!(" ({partition})")).unwrap_or_default();
        Self {
            file: damage.path.display().to_string(),
            position: damage.position,
            reason: damage.reason.clone() + &which,
            repair: format!("gives up {}", loss.as_deref().unwrap_or("nothing")),
            costs_records: loss.is_some(),
        }
    }

    fn in_metadata(flaw: &Flaw) -> Self {
        let repair = match flaw.remedy {
            Remedy::Copy => "gives up nothing",
            Remedy::Truncate => "gives up every change of topics, settings, users, ACLs and producer ids from there on",
            Remedy::None => "is not possible",
        };
        Self {
            file: flaw.path.display().to_string(),
            position: flaw.position as u64,
            reason: flaw.reason.clone(),
            repair: repair.to_owned(),
            costs_records: false,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, position, reason, repair, .. } = self;
        write!(f, "{} at byte {position}: {reason}. A repair {repair}.", printable(file))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.damage.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        match self.damage.len() {
            0 => write!(f, "No damage.")?,
            places => write!(f, "Damage in {}.", counted(places, "place"))?,
        }
        write!(f, " Intact batches: {}.", self.intact_batches)
    }
}
