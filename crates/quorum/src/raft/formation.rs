//! Finds the cluster that this node belongs to, or forms one.
//!
//! There is no format step to tell a new cluster from a wiped disk. So a cluster forms only when every listed voter
//! answers that it is empty: a majority would not do, since the one that is down may be the one with the data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use spool_metadata::new_public_id;
use spool_runtime::ThrottledWarning;
use tokio::time::{sleep, timeout};

use super::uplink;
use crate::Quorum;
use crate::net::Hello;
use crate::node::consensus::Consensus;
use crate::plan::Seed;
use crate::types::{Member, RaftId, node_id};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(100);
const RECHECK: Duration = Duration::from_secs(1);

/// Who answered at a seed's address, or why nobody did.
type Finding<'a> = (&'a Seed, Result<Hello, String>);

#[derive(Debug, PartialEq)]
enum Step {
    Join(String),
    Form(BTreeMap<RaftId, Member>),
    Wait(String),
}

impl Quorum {
    /// Returns the cluster id for a node that has none yet. The caller makes it durable, then calls [`Self::enter`].
    pub async fn find_cluster(&self) -> Result<String> {
        let warning = ThrottledWarning::after_grace();
        // An initialized log means that this node formed the cluster, and stopped before it had told any other.
        while !self.raft.is_initialized().await? {
            let findings = self.survey().await;
            match next_step(&self.peers.hello(), self.plan.is_listed(), &findings) {
                Step::Join(cluster_id) => return Ok(cluster_id),
                Step::Form(voters) => self.raft.initialize(voters).await?,
                Step::Wait(reason) => {
                    warning.log(format_args!("waiting for the metadata quorum: {reason}"));
                    sleep(RETRY).await;
                }
            }
        }
        self.flush().await?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode(new_public_id()))
    }

    /// Takes part in the quorum from now on. Returns when this node has all that the leader had when it admitted the
    /// node.
    pub async fn enter(self: &Arc<Self>, cluster_id: &str) -> Result<()> {
        let voters = self.stored_voters().await?;
        if self.plan.is_alone() && voters != BTreeSet::from([self.plan.id]) {
            bail!(
                "the metadata log was written by another broker, or by a cluster with the voters {:?}. A member of a \
                 cluster needs its controller.quorum.voters",
                voters.into_iter().map(node_id).collect::<Vec<_>>()
            );
        }
        self.peers.enter(cluster_id);
        if !self.is_among_its_own().await? {
            self.spawn(self.clone().keep_checking());
        }
        self.spawn(uplink::run(self.clone()));
        self.catch_up().await;
        Ok(())
    }

    async fn keep_checking(self: Arc<Self>) {
        loop {
            sleep(RECHECK).await;
            match self.is_among_its_own().await {
                Ok(false) => {}
                Ok(true) => return,
                Err(error) => return self.end(Err(error)),
            }
        }
    }

    async fn is_among_its_own(&self) -> Result<bool> {
        let voters = self.stored_voters().await?.into_iter().map(node_id).collect();
        judge_company(&self.peers.hello(), &voters, &self.survey().await)
    }

    /// Unlike [`Self::view`], this is correct from the moment that the log is opened.
    async fn stored_voters(&self) -> Result<BTreeSet<RaftId>> {
        Ok(self.raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect()).await?)
    }

    /// Contacts every seed. Ends early when it finds another node of our own cluster.
    async fn survey(&self) -> Vec<Finding<'_>> {
        let mut visits: FuturesUnordered<_> = self.plan.seeds.iter().map(|seed| self.visit(seed)).collect();
        let (ours, mut findings) = (self.peers.hello(), Vec::new());
        while let Some((seed, found)) = visits.next().await {
            if found.as_ref().is_ok_and(|hello| hello.process == ours.process) {
                continue;
            }
            let is_fellow = found.as_ref().is_ok_and(|hello| hello.is_fellow_of(&ours));
            findings.push((seed, found));
            if is_fellow {
                break;
            }
        }
        findings
    }

    async fn visit<'a>(&self, seed: &'a Seed) -> Finding<'a> {
        let met = timeout(ANSWER_TIMEOUT, self.peers.meet(&seed.address)).await.map_err(|_| "no answer".to_owned());
        (seed, met.and_then(|met| met.map(|met| met.hello).map_err(|unmet| unmet.to_string())))
    }
}

fn next_step(ours: &Hello, is_listed: bool, findings: &[Finding]) -> Step {
    let answers = || findings.iter().filter_map(|(_, found)| found.as_ref().ok());
    let clusters: BTreeSet<&str> = answers().filter_map(|hello| hello.cluster_id.as_deref()).collect();
    match Vec::from_iter(clusters).as_slice() {
        [] => {}
        [cluster_id] => return Step::Join((*cluster_id).to_owned()),
        several => return Step::Wait(format!("the controllers belong to different clusters: {}", several.join(", "))),
    }
    let mut by_node = BTreeMap::from([(ours.node_id(), ours)]);
    for (Seed { node_id, address }, found) in findings {
        let fault = match found {
            Err(reason) => reason.clone(),
            Ok(hello) if node_id.is_some_and(|listed| listed != hello.node_id()) => {
                format!("node {} answers there, which is not the one in controller.quorum.voters", hello.node_id())
            }
            Ok(hello) => match by_node.insert(hello.node_id(), hello) {
                Some(other) if other.process != hello.process => format!("two nodes have node.id={}", hello.node_id()),
                _ => continue,
            },
        };
        return Step::Wait(format!("{address}: {fault}. A new cluster forms once all of its voters are running"));
    }
    if is_listed && by_node.keys().next() == Some(&ours.node_id()) {
        Step::Form(by_node.into_values().map(|hello| (hello.id, hello.member.clone())).collect())
    } else {
        Step::Wait("the controllers have not formed a cluster yet".into())
    }
}

/// Whether a listed controller belongs to our cluster. Fails if the findings show that this node is in the wrong
/// cluster, rather than the controllers that answered.
fn judge_company(ours: &Hello, voters: &BTreeSet<i32>, findings: &[Finding]) -> Result<bool> {
    let answers = || findings.iter().filter_map(|(seed, found)| Some((&seed.address, found.as_ref().ok()?)));
    if findings.is_empty() || answers().any(|(_, hello)| hello.is_fellow_of(ours)) {
        return Ok(true);
    }
    let mut strangers = answers().filter(|(_, hello)| hello.cluster_id.is_some());
    let are_most = strangers.clone().count() * 2 > findings.len();
    match strangers.find(|(_, hello)| are_most || !voters.contains(&hello.node_id())) {
        None => Ok(false),
        Some((address, hello)) => bail!(
            "this node's data belongs to cluster {}, but node {} at {address} belongs to cluster {}. Check \
             controller.quorum.voters and log.dirs. To join that cluster, start with empty data directories",
            ours.cluster_id.as_deref().unwrap_or_default(),
            hello.node_id(),
            hello.cluster_id.as_deref().unwrap_or_default()
        ),
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::types::Address;

    fn node(id: u64, cluster_id: Option<&str>) -> Hello {
        Hello { cluster_id: cluster_id.map(str::to_owned), id, process: Uuid::new_v4(), ..Hello::default() }
    }

    fn seed() -> Seed {
        Seed { node_id: None, address: Address { host: "host".into(), port: 1 } }
    }

    fn found(seed: &Seed, answers: [Option<Hello>; 2]) -> [Finding<'_>; 2] {
        answers.map(|answer| (seed, answer.ok_or_else(|| "down".to_owned())))
    }

    #[test]
    fn only_the_lowest_listed_voter_forms_a_cluster_and_only_when_all_are_empty() {
        let step = |id, is_listed, answers| next_step(&node(id, None), is_listed, &found(&seed(), answers));
        let empty = |id| Some(node(id, None));
        assert!(matches!(step(1, true, [empty(2), empty(3)]), Step::Form(voters) if voters.len() == 3));
        assert_eq!(step(1, true, [None, Some(node(3, Some("a")))]), Step::Join("a".into()));
        for waiting in [
            step(2, true, [empty(1), empty(3)]),
            step(1, false, [empty(2), empty(3)]),
            step(1, true, [empty(2), None]),
            step(1, true, [empty(2), empty(2)]),
            step(1, true, [Some(node(2, Some("a"))), Some(node(3, Some("b")))]),
        ] {
            assert!(matches!(waiting, Step::Wait(_)), "{waiting:?}");
        }
    }

    #[test]
    fn the_stranger_leaves_and_the_cluster_stays() {
        let judge = |voters: &[i32], answers| {
            judge_company(&node(1, Some("a")), &voters.iter().copied().collect(), &found(&seed(), answers)).ok()
        };
        let (fellow, stranger) = (|id| Some(node(id, Some("a"))), |id| Some(node(id, Some("b"))));
        assert_eq!(judge(&[1, 2, 3], [fellow(2), stranger(3)]), Some(true));
        assert_eq!(judge(&[1, 2, 3], [None, stranger(3)]), Some(false));
        assert_eq!(judge(&[1], [None, Some(node(3, None))]), Some(false));
        assert_eq!(judge(&[1], [None, stranger(3)]), None);
        assert_eq!(judge(&[1, 2, 3], [stranger(2), stranger(3)]), None);
    }
}
