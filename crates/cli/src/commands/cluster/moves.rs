//! `spool cluster rebalance` and `spool cluster decommission`.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::json;
use spool_client::{Cluster, ClusterDescription, Reassignment};
use spool_text::output::{Output, Table, counted, listed, note};

use super::placement::{self, Placed, Racks};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MOVES_PER_REQUEST: usize = 1_000;

#[derive(Serialize)]
struct Move {
    topic: String,
    partition: i32,
    from: Vec<i32>,
    to: Vec<i32>,
}

/// Every partition as it will be once the moves under way are done, so that an interrupted command can be repeated.
struct Layout {
    names: Vec<(String, i32)>,
    before: Vec<Placed>,
    after: Vec<Placed>,
}

impl Layout {
    fn of(cluster: &mut Cluster) -> Result<Self> {
        let mut targets = cluster.reassignments()?;
        let (mut names, mut before) = (Vec::new(), Vec::new());
        for (number, topic) in cluster.topics()?.into_iter().enumerate() {
            for partition in topic.partitions {
                let name = (topic.name.clone(), partition.index);
                before.push(Placed { topic: number, replicas: targets.remove(&name).unwrap_or(partition.replicas) });
                names.push(name);
            }
        }
        Ok(Self { names, after: before.clone(), before })
    }

    fn into_moves(self) -> Vec<Move> {
        let all = self.names.into_iter().zip(self.before.into_iter().zip(self.after));
        all.filter(|(_, (before, after))| before != after)
            .map(|((topic, partition), (from, to))| Move { topic, partition, from: from.replicas, to: to.replicas })
            .collect()
    }
}

fn racks_without(members: &ClusterDescription, leaving: Option<i32>) -> Racks {
    let usable = members.brokers.iter().filter(|broker| broker.up && Some(broker.id) != leaving);
    usable.map(|broker| (broker.id, broker.rack.clone())).collect()
}

pub fn rebalance(cluster: &mut Cluster, output: Output, dry_run: bool) -> Result<()> {
    let members = cluster.describe_cluster()?;
    if let Some(down) = members.brokers.iter().find(|broker| !broker.up) {
        bail!("broker {0} is down; start it, or remove it with `spool cluster decommission {0}`", down.id);
    }
    let mut layout = Layout::of(cluster)?;
    placement::rebalance(&racks_without(&members, None), &mut layout.after);
    let moves = layout.into_moves();
    let count = counted(moves.len(), "partition");
    let (elected, outcome) = if dry_run {
        (0, format!("Would move {count}."))
    } else {
        carry_out(cluster, &moves)?;
        let elected = cluster.elect_preferred_leaders().context("cannot bring the preferred leaders back")?;
        (elected, format!("Moved {count} and changed {}.", counted(elected, "leader")))
    };
    output.print(&json!({ "moves": moves, "leaders_changed": elected, "dry_run": dry_run }), table(&moves) + &outcome)
}

pub fn decommission(cluster: &mut Cluster, output: Output, id: i32, dry_run: bool) -> Result<()> {
    let members = cluster.describe_cluster()?;
    let quorum = cluster.retry(Cluster::describe_quorum).context("cannot reach the controller")?;
    let (broker, voter) = (members.broker(id), quorum.voters.iter().find(|voter| voter.id == id));
    let mut layout = Layout::of(cluster)?;
    placement::evacuate(&racks_without(&members, Some(id)), &mut layout.after, id).map_err(|place| {
        let ((topic, _), replicas) = (&layout.names[place], layout.before[place].replicas.len());
        let replicas = counted(replicas, "replica");
        anyhow!("the topic {topic:?} has {replicas}, and no other broker is up to take broker {id}'s; add one first")
    })?;
    let moves = layout.into_moves();
    let is_known = broker.is_some() || voter.is_some() || !moves.is_empty();
    ensure!(is_known, "the cluster has no node {id}\nSee `spool cluster status`.");

    let count = counted(moves.len(), "partition");
    // A running broker would only register again.
    let is_running = broker.is_some_and(|broker| broker.up) || quorum.leader == id;
    if !dry_run {
        carry_out(cluster, &moves)?;
    }
    let outcome = if dry_run {
        format!("Would move {count}.")
    } else if is_running {
        format!("Moved {count}. Node {id} holds nothing now: stop it, then repeat this command to remove it.")
    } else {
        let removed = voter.map_or(Ok(()), |voter| cluster.remove_voter(&members.cluster_id, voter));
        removed.with_context(|| format!("cannot remove node {id} from the quorum"))?;
        broker
            .map_or(Ok(()), |_| cluster.unregister_broker(id))
            .with_context(|| format!("cannot remove broker {id}"))?;
        format!("Moved {count} and removed node {id}.")
    };
    let json = json!({ "id": id, "moves": moves, "removed": !dry_run && !is_running, "dry_run": dry_run });
    output.print(&json, table(&moves) + &outcome)
}

fn table(moves: &[Move]) -> String {
    if moves.is_empty() {
        return String::new();
    }
    let rows =
        moves.iter().map(|one| [one.topic.clone(), one.partition.to_string(), listed(&one.from), listed(&one.to)]);
    format!("{}\n", Table::new(["TOPIC", ">PARTITION", "FROM", "TO"], rows))
}

/// Starts the moves, and waits for as long as they and any earlier ones take.
fn carry_out(cluster: &mut Cluster, moves: &[Move]) -> Result<()> {
    let reassignments: Vec<_> = moves
        .iter()
        .map(|one| Reassignment { topic: &one.topic, partition: one.partition, replicas: &one.to })
        .collect();
    for chunk in reassignments.chunks(MOVES_PER_REQUEST) {
        cluster.start_reassignments(chunk).context("cannot start the moves")?;
    }
    let mut reported = 0;
    loop {
        match cluster.reassignments()?.len() {
            0 => return Ok(()),
            left if left == reported => {}
            left => {
                let hint = if reported == 0 { " They go on if you stop waiting." } else { "" };
                note(format_args!("{} still moving.{hint}", counted(left, "partition")));
                reported = left;
            }
        }
        thread::sleep(POLL_INTERVAL);
    }
}
